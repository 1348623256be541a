// Live capture: what is watched, and whatever keeps it from seeing or telling everything.

const LINK_STATES = {
  up: { tone: "good" },
  silent: { tone: "warn", trouble: "carries no packets. Check the mirror port and the filter." },
  down: { tone: "bad", trouble: "is down. Capture resumes when it comes up." },
  missing: { tone: "bad", trouble: "is gone. Capture resumes when it returns." },
};
const FLAWS = { gaps: "With gaps", one_way: "Seen one way", snapped: "Cut short", evicted: "Evicted" };
const STRAINS = {
  queued_slices: "Slices waiting",
  skipped_slices: "Slices skipped",
  forgotten: "Forgotten for room",
  restarts: "Capture restarts",
  capped_alerts: "Alerts held by the cap",
  save_failures: "Failed saves of state",
};

function watchingPanel(status) {
  const links = status.interfaces.map(({ name, state, packets, dropped }) =>
    element("div", {}, titled(name, state, LINK_STATES[state].tone), small(`${counted(packets, "packet")}, ${number(dropped)} dropped`)));
  const losses = [
    ...Object.entries(FLAWS).map(([flaw, label]) => [label, status.flawed[flaw]]),
    ...Object.entries(STRAINS).map(([field, label]) => [label, status[field]]),
  ].filter(([, count]) => count > 0);
  const counts = Object.fromEntries([["Connections", status.connections], ...losses].map(([label, count]) => [label, number(count)]));
  const sinks = status.sinks.map(({ name, sent, waiting, dropped }) =>
    small(`Alerts to ${name}: ${number(sent)} sent`, waiting > 0 && `, ${number(waiting)} waiting`, dropped > 0 && `, ${number(dropped)} dropped`));
  return [panel("Watching", links, facts(counts), sinks), plainResolversPanel(status.plain_resolvers)];
}

/** What an analyst must know before trusting an empty list. */
function troubles(status) {
  const links = status.interfaces.filter(({ state }) => state !== "up");
  return [
    ...links.map(({ name, state }) => `${name} ${LINK_STATES[state].trouble}`),
    ...Object.entries(status.broken_lists).map(([list, why]) => `The last good --${list} list is in use: ${why}`),
  ];
}
