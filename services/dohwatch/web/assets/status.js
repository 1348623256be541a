// How the agent is doing, from the same metrics that Prometheus reads.

const RECENT_MS = 60_000;
const NEARLY_FULL = 0.8;

const scrapes = []; // of the last minute, oldest first

/** Prometheus's text format, as a map from each name to its samples. */
function parseMetrics(text) {
  const samples = [...text.matchAll(/^dohwatch_(\w+)(?:\{(.*)\})? (\S+)$/gm)].map(([, name, labels = "", value]) => ({
    name,
    value: Number(value),
    labels: Object.fromEntries([...labels.matchAll(/(\w+)="((?:[^"\\]|\\.)*)"/g)].map((match) => match.slice(1))),
  }));
  const named = bucket(samples, (sample) => sample.name);
  const of = (name) => named.get(name) ?? [];
  const has = (sample, labels) => Object.entries(labels).every(([label, value]) => sample.labels[label] === value);
  return {
    at: performance.now(),
    values: (name, label) => [...new Set(of(name).map((sample) => sample.labels[label]))],
    sum: (name, labels = {}) => total(of(name), (sample) => (has(sample, labels) ? sample.value : 0)),
  };
}

/** How much a counter has grown in the last minute. It may have been reset by a restart. */
const growth = (name, labels) => Math.max(scrapes.at(-1).sum(name, labels) - scrapes[0].sum(name, labels), 0);

/** Counts of the last minute if `name` moved in it, else those since the agent started. */
function period(name) {
  return growth(name) > 0 ? { sum: growth, words: "in the last minute" } : { sum: scrapes.at(-1).sum, words: "since the start" };
}

function placementPanel(now) {
  const { sum, words } = period("windows_total");
  const [all, edge] = [sum("windows_total"), sum("windows_total", { placement: "edge" })];
  if (!all) return panel("Where the model ran", small("No work yet."));
  const reasons = now.values("windows_total", "reason").map((reason) => [reason, sum("windows_total", { reason })]);
  const why = reasons.filter(([, count]) => count).map(([reason, count]) => `${reason} ${percent(count / all)}`);
  const shares = element("div", { class: "line" }, span("", `Edge ${percent(edge / all)}`), span("", `Local ${percent(1 - edge / all)}`));
  return panel("Where the model ran", element("div", {}, shares, gauge(edge / all), small(`${counted(all, "window")} ${words}: ${why.join(", ")}`)));
}

/** A histogram gives only the bucket that a quantile falls in. */
function latencyPanel(now, title, name) {
  const { sum, words } = period(`${name}_count`);
  const count = sum(`${name}_count`);
  const bounds = now.values(`${name}_bucket`, "le").filter((bound) => bound !== "+Inf");
  const quantile = (share) => {
    const bound = bounds.find((le) => sum(`${name}_bucket`, { le }) >= share * count);
    return bound ? `under ${duration(1000 * bound)}` : `over ${duration(1000 * bounds.at(-1))}`;
  };
  if (!count) return null;
  const figures = { "Mean": duration((1000 * sum(`${name}_sum`)) / count), "Median": quantile(0.5), "99th percentile": quantile(0.99) };
  return panel(title, facts(figures), small(`Of ${number(count)} ${words}`));
}

const titled = (name, state, tone) => element("div", { class: "line" }, span("mono", name), span(`state ${tone}`, state));

function edgesPanel(now) {
  const edges = now.values("edge_usable", "edge").map((edge) => {
    const read = (name) => now.sum(`edge_${name}`, { edge });
    if (!read("usable")) return element("div", {}, titled(edge, "not in use", "bad"), small("It does not answer, or holds another model."));
    const [load, limit] = [read("load_windows"), read("limit_windows")];
    const busy = load >= NEARLY_FULL * limit;
    const figures = ["L", element("sub", {}, "edge"), ` ${number(load)} of γ·C`, element("sub", {}, "edge"), ` ${number(limit)}`];
    return element(
      "div",
      {},
      titled(edge, busy ? "busy" : "in use", busy ? "warn" : "good"),
      gauge(load / limit, busy ? "warn" : "good"),
      small(figures, element("br", {}), `Round trip ${duration(1000 * read("delay_seconds"))}`),
    );
  });
  return panel("Edges", edges.length ? edges : small("None: this agent does all its own work."));
}

function showStatus(text, watching) {
  const now = parseMetrics(text);
  scrapes.push(now);
  while (now.at - scrapes[0].at > RECENT_MS) scrapes.shift();
  fill(byId("status"), watching, placementPanel(now), latencyPanel(now, "Time to answer", "request_seconds"), edgesPanel(now));
}
