// Timelines: what one finding was at different times, and everything that one host has done.

const HISTORY_LINES = 50;
const PERIOD_HEADINGS = ["From (UTC)", "To", "Verdict", "Connections", "Sent", "Received"];

const periodCells = (period) => [
  clockTime(period.first_ts),
  clockTime(period.last_ts),
  span(period.verdict === "tunnel" ? "state tunnel" : "", VERDICTS[period.verdict]),
  number(period.connections),
  volume(period.bytes_up),
  volume(period.bytes_down),
];

const timelineTable = (finding) => table(PERIOD_HEADINGS, finding.timeline.map(periodCells));

/** The latest periods of the findings in which `host` is the client, in the order of time. */
function historyPanel(host, entries) {
  const own = entries.filter((entry) => host.holds(parseAddress(entry.host)));
  const periods = own
    .flatMap(({ finding }) => finding.timeline.map((period) => ({ finding, period })))
    .sort((one, other) => one.period.first_ts - other.period.first_ts);
  const cells = ({ finding, period }) => [...periodCells(period), span("mono", serverTitle(finding)), STATUSES[finding.status]];
  const older = periods.length - HISTORY_LINES;
  return periods.length > 0 && panel(
    `History of ${host.text}`,
    table([...PERIOD_HEADINGS, "Server or domain", "Status"], periods.slice(-HISTORY_LINES).map(cells)),
    older > 0 && small(`${number(older)} earlier lines are left out here. The list below has every finding.`),
  );
}

function showHistory(host) {
  resetFilter({ search: host, status: "" });
  arrange();
  byId("search").focus();
}
