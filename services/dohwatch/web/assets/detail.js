// What opens under a finding's line.

/** `actions` are what the source of the findings lets a reader do about one. */
function findingDetail(finding, actions) {
  const { advice } = KINDS[kindOf(finding)];
  return block(
    "detail",
    advice && isOpen(finding) && element("p", { class: "wide" }, advice),
    element("ul", { "class": "wide", "aria-label": "Evidence" }, evidenceOf(finding).map((text) => element("li", {}, text))),
    recordPlot(finding),
    findingFacts(finding),
    finding.timeline.length > 1 && block("wide", timelineTable(finding)),
    block("wide actions", button("History of this host", () => showHistory(finding.client_ip)), actions),
  );
}

/** As whole sentences. The reason comes first, and may already hold one of the others. */
function evidenceOf({ reason, evidence }) {
  const [first, ...others] = [reason, ...evidence].map((text) => sentence(text).replace(/\.?$/, "."));
  return [first, ...others.filter((text) => !first.toLowerCase().endsWith(text.toLowerCase()))];
}

function findingFacts(finding) {
  const { names, target, domain, looked_up: lookedUp, vlan } = finding;
  const odds = Object.entries({ DNS: finding.p_dns, tunnel: finding.p_tunnel }).filter(([, p]) => p !== null);
  const transports = finding.transports.map((transport) => transport.toUpperCase());
  const lasted = duration(1000 * (finding.last_ts - finding.first_ts));
  const others = communityIds(finding).filter((id) => id !== finding.community_id);
  const copied = {
    "Alert": finding.alert_id,
    "Community ID": finding.community_id,
    "Wireshark filter": displayFilter(finding),
    "Line for --allow": allowLine(finding),
    "Probe": probeCommand(finding),
  };
  const owners = ownerTexts(finding).map((text, at) => block("", text, block("mono quiet", finding.owners[at].executable)));
  return facts({
    "Held by": owners.length > 0 && owners,
    "Domain": domain && span("mono", domain),
    [names.length > 1 ? "Server names" : "Server name"]: names.length > 0 && names.map((name) => block("mono", name)),
    "Looked up as": lookedUp && [span("mono", lookedUp), small(" in plain DNS; the connection showed no name")],
    "Asked of a proxy": target && span("mono", target),
    "VLAN": vlan,
    "First seen": moment(finding.first_ts),
    "Last seen": moment(finding.last_ts),
    "Traffic": `${finding.basis === "content" ? "Queries" : counted(finding.connections, "connection")} over ${transports.join(" and ")}, in ${lasted}`,
    "Volume": `${volume(finding.bytes_up)} sent, ${volume(finding.bytes_down)} received`,
    "Model": odds.length > 0 && odds.map(([what, p]) => `${what} ${percent(p)}`).join(", "),
    ...Object.fromEntries(Object.entries(copied).map(([term, text]) => [term, text && copyable(text, term)])),
    "Other IDs": others.length > 0 && block("ids", copyable(others.join(" "), "the other Community IDs")),
  });
}
