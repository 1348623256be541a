// Pictures of a finding's records: the client's above the line and the server's below, in order.

const FEWEST_SLOTS = 24; // so that a short connection does not get absurdly wide bars
const BAR_WIDTH = 0.72;
const TICK_SLOTS = 300;

const sender = (size) => (size > 0 ? "client" : "server");
const largest = (sizes) => Math.max(1, ...sizes.map(Math.abs));

function canvas(classes, width, ...children) {
  return shape("svg", { class: classes, viewBox: `0 -1 ${width} 2`, preserveAspectRatio: "none" }, children);
}

/** Heights go by the square root, or one large object would flatten every query beside it. */
function bars(sizes) {
  const top = largest(sizes);
  return sizes.map((size, x) => {
    const height = Math.sqrt(Math.abs(size) / top);
    return { class: `from-${sender(size)}`, x, y: size > 0 ? -height : 0, width: BAR_WIDTH, height };
  });
}

function sparkline({ sizes }) {
  const all = bars(sizes);
  const paths = ["from-client", "from-server"].map((side) => {
    const own = all.filter((bar) => bar.class === side);
    return shape("path", { class: side, d: own.map((bar) => `M${bar.x} ${bar.y}h1v${bar.height}h-1z`).join("") });
  });
  return canvas("spark", Math.max(sizes.length, FEWEST_SLOTS), paths);
}

/** Null for plain DNS, which has no records. A long connection's `sizes` are runs from its whole course. */
function recordPlot({ sizes, times_ms: times, records }) {
  if (!sizes.length) return null;
  const top = largest(sizes);
  const lasted = Math.max(...times);
  const tip = (at) => `${number(Math.abs(sizes[at]))} bytes from the ${sender(sizes[at])} at ${duration(times[at])}`;
  const columns = bars(sizes).map((bar, at) => shape("rect", bar, shape("title", {}, tip(at))));
  const ticks = sizes.map((size, at) => {
    const x = (TICK_SLOTS * times[at]) / (lasted || 1);
    return shape("rect", { class: `from-${sender(size)}`, x, y: size > 0 ? -1 : 0, width: 1, height: 1 });
  });
  const shown = records > sizes.length ? `${sizes.length} of ${number(records)} records` : counted(sizes.length, "record");
  const axis = (kind, ...labels) => block(`axis ${kind}`, labels.map((label) => span("", label)));
  const legend = (side) => span("", element("i", { class: `from-${side}` }), side);
  return element(
    "figure",
    {},
    element("figcaption", {}, span("", `One connection: ${shown} over ${duration(lasted)}`), legend("client"), legend("server")),
    axis("size", `${number(top)} B`, number(top / 4), "0", number(top / 4), `${number(top)} B`),
    canvas("bars", Math.max(sizes.length, FEWEST_SLOTS), columns),
    axis("size", "when"),
    canvas("ticks", TICK_SLOTS + 1, ticks),
    axis("time", "0", duration(lasted)),
  );
}
