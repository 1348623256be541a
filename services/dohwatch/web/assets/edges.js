// The agent's edges. One that was found through Redis leaves the metrics when it dies, so the page remembers it.

const NEARLY_FULL = 0.8;
const LOST_EDGE_KEPT_MS = 600_000;

const edgesSeen = new Map(); // when each was last in the metrics

function noteEdges(now) {
  for (const edge of now.values("edge_usable", "edge")) edgesSeen.set(edge, now.at);
  for (const [edge, at] of edgesSeen) if (now.at - at > LOST_EDGE_KEPT_MS) edgesSeen.delete(edge);
}

function edgesPanel(now) {
  const none = now.has("usable_edges") ? "None has been found." : "None: this agent does all its own work.";
  return panel("Edges", edgesSeen.size ? [...edgesSeen.keys()].map((edge) => edgeLine(now, edge)) : small(none));
}

function edgeLine(now, edge) {
  const read = (name) => now.sum(`edge_${name}`, { edge });
  if (!read("usable")) return block("", stateLine(edge, "not in use", "bad"), small("It does not answer, or holds another model."));
  const [load, limit] = [read("load_windows"), read("limit_windows")];
  const [state, tone] = load >= NEARLY_FULL * limit ? ["busy", "warn"] : ["in use", "good"];
  const figures = ["L", element("sub", {}, "edge"), ` ${number(load)} of γ·C`, element("sub", {}, "edge"), ` ${number(limit)}`];
  const roundTrip = `Round trip ${duration(1000 * read("delay_seconds"))}`;
  return block("", stateLine(edge, state, tone), gauge(load / limit, tone), small(figures, element("br", {}), roundTrip));
}

function edgeTroubles(now) {
  const lost = [...edgesSeen.keys()].filter((edge) => !now.sum("edge_usable", { edge }));
  const alone = now.has("usable_edges") && !now.sum("usable_edges");
  const texts = [
    alone && "No edge is in use, so the agent does all its own work.",
    !alone && lost.length > 0 && `These edges are not in use: ${lost.join(", ")}.`,
    now.has("redis_up") && !now.sum("redis_up") && "Redis does not answer, so no new edge can be found.",
  ];
  return texts.filter(Boolean).map((text) => ({ tone: "warn", text }));
}
