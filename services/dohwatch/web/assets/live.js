// The findings on the watched interfaces.

const live = {
  status: null, // of the watch; null if no interface is watched
  summary: null,
  tag: "",
  query: "", // that `beyond` answers
  beyond: [], // findings that match the filter and did not fit into the summary
  seenTunnels: null,
};

/** Whether anything has changed. */
async function fetchFindings() {
  const reply = await ask("findings", { headers: { "If-None-Match": live.tag } });
  const changed = reply.status !== 304;
  const summary = changed ? await reply.json() : live.summary;
  const query = summary.left_out && tabs.chosen === "live" ? storeQuery(readFilter()) : "";
  if (!changed && query === live.query) return false;
  const known = new Set(summary.findings.map((finding) => finding.alert_id));
  const matches = query ? (await askJson(`findings?${query}`)).findings : [];
  const { marks } = await askJson("marks");
  const beyond = matches.filter((finding) => !known.has(finding.alert_id));
  Object.assign(live, { summary, query, beyond, tag: reply.headers.get("ETag") });
  draw(byId("marks"), marksPanel(marks));
  return true;
}

/** The parts of the filter that the agent can search all its stored findings for. */
function storeQuery({ ranges, communityIds: ids, status, since, until }) {
  const parts = { host: ranges[0]?.text, community_id: ids[0], since, until };
  const given = Object.entries(parts).filter(([, value]) => isGiven(value));
  // The summary has the open findings first, so asking for those alone would bring no others.
  return given.length || (status && status !== "open") ? String(new URLSearchParams([...given, ["status", status]])) : "";
}

function liveSource() {
  if (!live.status) return { findings: [], whyEmpty: "No interface is being watched", whenEmpty: startHints };
  const { interfaces, names, model } = live.status;
  const watched = interfaces.map(({ name }) => name).join(", ");
  return {
    findings: [...live.summary.findings, ...live.beyond],
    leftOut: live.summary.left_out,
    howToSeeAll: "A filter by address, time, status or Community ID searches them too.",
    status: "open",
    names,
    model,
    whenEmpty: () => [paragraph(`Watching ${watched}. Findings appear here as they are made.`), demoButton()],
    actions: markActions,
    onFilter: () => live.summary.left_out && refreshNow(),
  };
}

function startHints() {
  return [
    paragraph("Drop a pcap or pcapng file here to see who bypasses the network's DNS, and who tunnels through it."),
    demoButton(),
    paragraph("To watch a link, start the agent with ", code("--interface eth0"), "."),
  ];
}

/** How many open tunnels have come since the live findings were last in sight. */
function unseenTunnels() {
  const open = live.summary?.findings.filter((finding) => finding.verdict === "tunnel" && isOpen(finding)) ?? [];
  const ids = open.map((finding) => finding.alert_id);
  if (live.summary && (!live.seenTunnels || (tabs.chosen === "live" && !document.hidden))) live.seenTunnels = new Set(ids);
  return ids.filter((id) => !live.seenTunnels.has(id)).length;
}
