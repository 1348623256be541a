// How the agent is doing: where its work runs, and how it answers requests.

const REFUSALS = { 429: "Refused as too busy", 500: "Failed", 503: "Cut off by a stop" };
const NOTABLE_SHARE = 0.05;

function placementPanel(now) {
  const { sum, words } = period("windows_total");
  const [all, edge] = [sum("windows_total"), sum("windows_total", { placement: "edge" })];
  if (!all) return panel("Where the model ran", small("No work yet."));
  const reasons = now.values("windows_total", "reason").map((reason) => [reason, sum("windows_total", { reason })]);
  const why = reasons.filter(([, count]) => count).map(([reason, count]) => `${reason} ${percent(count / all)}`);
  const shares = spread(span("", `Edge ${percent(edge / all)}`), span("", `Local ${percent(1 - edge / all)}`));
  return panel("Where the model ran", block("", shares, gauge(edge / all), small(`${counted(all, "window")} ${words}: ${why.join(", ")}`)));
}

/** The latency is that of the answered requests alone, so the others are shown beside it. */
function requestsPanel(now) {
  const { sum, words } = period("requests_total");
  const [all, answered] = [sum("requests_total"), sum("requests_total", { status: "200" })];
  const turnedAway = now.sum("http_refused_total");
  const unanswered = now.values("requests_total", "status").filter((status) => status !== "200").map((status) => {
    const count = sum("requests_total", { status });
    return [REFUSALS[status] ?? `Status ${status}`, count > 0 && span("state bad", percent(count / all))];
  });
  return all + turnedAway > 0 && panel(
    "Requests",
    all > 0 && facts({ Answered: percent(answered / all), ...Object.fromEntries(unanswered), ...(answered && latencies(now, sum)) }),
    all > 0 && small(`Of ${number(all)} ${words}`),
    turnedAway > 0 && small(`${counted(turnedAway, "request")} since the start had no key, or came from another site`),
  );
}

/** A histogram gives only the bucket that a quantile falls in. */
function latencies(now, sum) {
  const count = sum("request_seconds_count");
  const bounds = now.values("request_seconds_bucket", "le").filter((bound) => bound !== "+Inf");
  const quantile = (share) => {
    const bound = bounds.find((le) => sum("request_seconds_bucket", { le }) >= share * count);
    return bound ? `under ${duration(1000 * bound)}` : `over ${duration(1000 * bounds.at(-1))}`;
  };
  return { "Mean": duration((1000 * sum("request_seconds_sum")) / count), "Median": quantile(0.5), "99th percentile": quantile(0.99) };
}

function requestsTrouble() {
  const { sum, words } = period("requests_total");
  const share = total(Object.keys(REFUSALS), (status) => sum("requests_total", { status })) / sum("requests_total");
  return share >= NOTABLE_SHARE && { tone: "bad", text: `The agent refused or failed ${percent(share)} of its requests ${words}.` };
}
