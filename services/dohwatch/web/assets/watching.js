// Live capture: what is watched, and whatever keeps it from seeing or telling everything.

const LINK_STATES = {
  up: { tone: "good" },
  silent: { tone: "warn", trouble: "carries no packets. Check the mirror port and the filter." },
  down: { tone: "bad", trouble: "is down. Capture resumes when it comes up." },
  missing: { tone: "bad", trouble: "is gone. Capture resumes when it returns." },
};
const STUCK_MS = 10_000;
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
    block("", stateLine(name, state, LINK_STATES[state].tone), small(`${counted(packets, "packet")}, ${number(dropped)} dropped`)));
  const losses = [
    ...Object.entries(FLAWS).map(([flaw, label]) => [label, status.flawed[flaw]]),
    ...Object.entries(STRAINS).map(([field, label]) => [label, status[field]]),
  ].filter(([, count]) => count > 0);
  const counts = Object.fromEntries([["Connections", status.connections], ...losses].map(([label, count]) => [label, number(count)]));
  const sinks = status.sinks.map(({ name, sent, waiting, dropped }) =>
    small(`Alerts to ${name}: ${number(sent)} sent`, waiting > 0 && `, ${number(waiting)} waiting`, dropped > 0 && span("state bad", `, ${number(dropped)} dropped`)));
  return [panel("Watching", links, facts(counts), sinks), plainResolversPanel(status.plain_resolvers)];
}

/** What an analyst must know before trusting an empty list, or a quiet alert channel. */
function watchingTroubles(status) {
  const links = status.interfaces.filter(({ state }) => state !== "up");
  const dropping = status.sinks.filter(({ dropped }) => dropped > 0);
  const [droppedPackets, skipped] = [growth("capture_dropped_packets_total"), growth("live_skipped_slices_total")];
  const stuck = ({ name }) => scrapes.at(-1).at - scrapes[0].at > STUCK_MS && !growth("alerts_total", { sink: name });
  const blocked = status.sinks.filter((sink) => sink.waiting > 0 && scrapes[0].sum("alerts_waiting") > 0 && stuck(sink));
  const lasting = (tone, text) => ({ tone, text, action: null });
  return [
    ...links.map(({ name, state }) => lasting(LINK_STATES[state].tone, `${name} ${LINK_STATES[state].trouble}`)),
    ...Object.entries(status.broken_lists).map(([list, why]) => lasting("warn", `The last good --${list} list is in use: ${why}`)),
    ...dropping.map(({ name, dropped }) => ({ tone: "bad", text: `Alerts to ${name} were dropped: ${number(dropped)} so far.` })),
    ...blocked.map(({ name, waiting }) => lasting("warn", `Alerts to ${name} are not getting through: ${number(waiting)} waiting.`)),
    droppedPackets > 0 && lasting("warn", `The kernel dropped ${counted(droppedPackets, "packet")} in the last minute.`),
    skipped > 0 && lasting("warn", `The agent could not keep up, and skipped ${counted(skipped, "slice")} in the last minute.`),
    status.save_failures > 0 && { tone: "bad", text: `Saving the findings has failed ${counted(status.save_failures, "time")}.` },
  ];
}
