// The agent's metrics of the last minute, read as Prometheus reads them.

const RECENT_MS = 60_000;

const scrapes = []; // of one run of the agent, oldest first

function parseMetrics(text) {
  const samples = [...text.matchAll(/^(?:dohwatch_)?(\w+)(?:\{(.*)\})? (\S+)$/gm)].map(([, name, labels = "", value]) => ({
    name,
    value: Number(value),
    labels: Object.fromEntries([...labels.matchAll(/(\w+)="((?:[^"\\]|\\.)*)"/g)].map((match) => match.slice(1))),
  }));
  const named = Map.groupBy(samples, (sample) => sample.name);
  const of = (name) => named.get(name) ?? [];
  const fits = (sample, labels) => Object.entries(labels).every(([label, value]) => sample.labels[label] === value);
  return {
    at: performance.now(),
    has: (name) => named.has(name),
    values: (name, label) => [...new Set(of(name).map((sample) => sample.labels[label]))],
    sum: (name, labels = {}) => total(of(name), (sample) => (fits(sample, labels) ? sample.value : 0)),
  };
}

/** Counters start again with the agent, so those of an earlier run must not be subtracted. */
function hasRestarted(before, now) {
  const started = "process_start_time_seconds"; // only Linux has it
  return now.sum(started) !== before.sum(started) || ["requests_total", "windows_total"].some((name) => now.sum(name) < before.sum(name));
}

function recordScrape(text) {
  const now = parseMetrics(text);
  if (scrapes.length && hasRestarted(scrapes.at(-1), now)) scrapes.length = 0;
  scrapes.push(now);
  while (now.at - scrapes[0].at > RECENT_MS) scrapes.shift();
  return now;
}

const growth = (name, labels) => scrapes.at(-1).sum(name, labels) - scrapes[0].sum(name, labels);

/** Counts of the last minute if `name` moved in it, else those since the agent started. */
function period(name) {
  return growth(name) > 0 ? { sum: growth, words: "in the last minute" } : { sum: scrapes.at(-1).sum, words: "since the start" };
}
