// One finding: its line in the list, and what opens under it.

const PROTOCOLS = { doh: "DoH", dot: "DoT", doq: "DoQ", do53: "Plain", dnscrypt: "DNSCrypt" };
const VERDICTS = { tunnel: "Tunnel", dns: "DNS", other: "Other", undecided: "Undecided" };
const BRIEF = new Intl.DateTimeFormat("en", {
  month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", hourCycle: "h23", timeZone: "UTC",
});

/** Most urgent first. */
const KINDS = {
  tunnel: {
    label: "Tunnels",
    advice: "Data may be travelling inside DNS queries. Find the program on this host that holds the connection.",
  },
  unlisted: {
    label: "DNS to unlisted servers",
    advice: "This host resolves names through a server that no list of resolvers has, out of sight of the network's DNS controls.",
  },
  listed: {
    label: "Other outside DNS",
    advice: "This host resolves names through an outside resolver, out of sight of the network's DNS controls.",
  },
  rest: { label: "Everything else", advice: "" },
};

function kindOf({ verdict, listed, allowed }) {
  if (verdict === "tunnel") return "tunnel";
  if (verdict !== "dns" || allowed) return "rest";
  return listed === false ? "unlisted" : "listed";
}

const serverAddress = (finding) => endpoint(finding.server_ip, finding.server_port);
const serverName = (finding) => finding.domain ?? finding.sni ?? finding.target;

function serverNote(finding) {
  const address = serverName(finding) && (finding.target || finding.domain ? "via " : "") + serverAddress(finding);
  return address ?? (finding.looked_up ? `looked up as ${finding.looked_up}` : "no name seen");
}

function findingLine(finding, showClient) {
  const { verdict, protocol, allowed } = finding;
  const who = showClient
    ? span("mono", finding.client_ip)
    : [span("mono", serverName(finding) ?? serverAddress(finding)), small(serverNote(finding))];
  return [
    span("badge", allowed ? "Allowed" : VERDICTS[verdict], protocol && ` · ${PROTOCOLS[protocol]}`),
    span("who", who),
    span("why", sentence(finding.reason)),
    sparkline(finding),
    span("amount", counted(finding.connections, "conn"), small(finding.bytes === null ? BRIEF.format(finding.last_ts * 1000) : volume(finding.bytes))),
  ];
}

function displayFilter({ client_ip: client, server_ip: server, server_port: port, transport }) {
  const ip = server.includes(":") ? "ipv6" : "ip";
  return `${ip}.addr==${client} && ${ip}.addr==${server} && ${transport === "tcp" ? "tcp" : "udp"}.port==${port}`;
}

function findingDetail(finding) {
  const kind = kindOf(finding);
  const odds = Object.entries({ DNS: finding.p_dns, tunnel: finding.p_tunnel }).filter(([, p]) => p !== null);
  const mayAllow = (kind === "unlisted" || kind === "listed") && !finding.target;
  return element(
    "div",
    { class: "detail" },
    kind !== "rest" && element("p", { class: "advice" }, KINDS[kind].advice),
    recordPlot(finding),
    facts({
      "Why": sentence(finding.reason),
      "Evidence": finding.evidence.length > 0 && finding.evidence.map((text) => paragraph(text)),
      "Domain": finding.domain && span("mono", finding.domain),
      "Looked up as": finding.looked_up && span("mono", finding.looked_up),
      "Model": odds.length > 0 && odds.map(([what, p]) => `${what} ${percent(p)}`).join(", "),
      "Server name": finding.sni && span("mono", finding.sni),
      "Asked of a proxy": finding.target && span("mono", finding.target),
      "First seen": moment(finding.first_ts),
      "Latest": finding.last_ts > finding.first_ts && moment(finding.last_ts),
      "Alert": finding.alert_id && code(finding.alert_id),
      "Community ID": code(finding.community_id),
      "Wireshark filter": code(displayFilter(finding)),
      "Line for --allow": mayAllow && code(`${finding.client_ip},${finding.server_ip}`),
    }),
  );
}
