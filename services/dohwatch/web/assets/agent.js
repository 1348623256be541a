// The agent's page: live findings, an uploaded capture, and the agent's own state.

const POLL_MS = 2000;
const REST_FACTOR = 20; // a slow answer is followed by a longer pause, so the page never takes much of the agent's time
const COPYING_MS = 15_000;
const MAX_CAPTURE_BYTES = 256 * 2 ** 20;

const live = { status: null, summary: null, tag: "" };
const banners = new Map();
let capture = null; // the last one scanned: { name, summary }
let source = "live";
let selectedAt = 0;

/** Resolves to a 200 or a 304. Paths are relative, so that the page works behind a proxy's prefix. */
async function ask(path, options) {
  // Unlike the document's own URL, `location` never holds a name and key, with which a fetch is refused.
  const reply = await fetch(new URL(path, location.href), { cache: "no-store", ...options }).catch(() => {
    throw new Error("the agent does not answer");
  });
  if (reply.ok || reply.status === 304) return reply;
  const { detail = `the agent answered with status ${reply.status}` } = await reply.json().catch(() => ({}));
  throw Object.assign(new Error(detail), { status: reply.status });
}

function setBanner(topic, tone, text, dismissible = false) {
  if (text === banners.get(topic)?.text) return;
  banners.get(topic)?.node.remove();
  banners.delete(topic);
  if (!text) return;
  const dismiss = dismissible && element("button", { click: () => setBanner(topic) }, "Dismiss");
  const node = element("p", { class: `banner ${tone}` }, span("", text), dismiss);
  banners.set(topic, { text, node });
  byId("banners").append(node);
}

function showLive(fresh) {
  view.incomplete = [];
  if (!live.status) {
    return showMessage(
      "No interface is being watched",
      paragraph("Drop a pcap or pcapng file here to see who bypasses the network's DNS, and who tunnels through it."),
      paragraph("To watch a link, start the agent with ", code("--interface eth0"), "."),
    );
  }
  const names = live.status.interfaces.map(({ name }) => name).join(", ");
  showFindings(live.summary, { fresh, whenEmpty: paragraph(`Watching ${names}. Findings appear here as they are made.`) });
}

function show(chosen) {
  source = chosen;
  const tab = (name, label) =>
    element("button", { "aria-pressed": source === name, "data-key": name, click: () => show(name) }, label);
  keepingFocus(() => fill(byId("sources"), live.status && tab("live", "Live"), capture && tab("capture", capture.name)));
  if (source === "capture") return showScan(capture.summary);
  fill(byId("coverage"));
  showLive(true);
}

async function refresh() {
  const [metrics, status] = await Promise.all([
    ask("metrics").then((reply) => reply.text()),
    ask("watching").then((reply) => reply.json()),
  ]);
  const first = !live.summary || !live.status !== !status;
  live.status = status;
  showStatus(metrics, status && watchingPanel(status));
  setBanner("capture", "warn", (status && troubles(status).join(" ")) || undefined);
  // Redrawing would take away the text that someone is about to copy.
  const copying = !getSelection().isCollapsed && performance.now() - selectedAt < COPYING_MS;
  if (!first && (source !== "live" || copying)) return;
  const reply = await ask("findings", { headers: { "If-None-Match": live.tag } });
  if (reply.status === 304) return first && show(source);
  Object.assign(live, { summary: await reply.json(), tag: reply.headers.get("ETag") });
  if (first) show(source);
  else if (source === "live") showLive(false);
}

async function keepRefreshing() {
  for (;;) {
    const started = performance.now();
    try {
      if (!document.hidden || !live.summary) await refresh();
      setBanner("agent");
    } catch (error) {
      if (error.status === 401) return setBanner("agent", "bad", "The agent refused the key. Reload the page to enter it again.");
      setBanner("agent", "bad", `${sentence(error.message)}, so what is shown may be out of date. Trying again.`);
    }
    const rest = Math.min(REST_FACTOR * (performance.now() - started), 10 * POLL_MS);
    await new Promise((woken) => setTimeout(woken, Math.max(POLL_MS, rest)));
  }
}

async function upload(file) {
  if (!file || chooser.disabled) return;
  chooser.disabled = true;
  setBanner("upload", "listed", `Scanning ${file.name} (${volume(file.size)})…`);
  try {
    // A browser that is refused while it sends reports only a broken connection.
    if (file.size > MAX_CAPTURE_BYTES) throw new Error("it is over 256 MiB. dohwatch scan --report takes any size");
    const query = new URLSearchParams({ grouped: true, all: everything.checked, names: !nameless.checked });
    const headers = { "Content-Type": "application/vnd.tcpdump.pcap" };
    const reply = await ask(`classify?${query}`, { method: "POST", headers, body: file });
    capture = { name: file.name, summary: await reply.json() };
    setBanner("upload");
    show("capture");
  } catch (error) {
    setBanner("upload", "bad", `${file.name} was not scanned: ${error.message.replace(/^the capture:/, "it")}.`, true);
  } finally {
    chooser.disabled = false;
    picker.value = "";
  }
}

const picker = element("input", { type: "file", hidden: "", change: () => upload(picker.files[0]) });
const chooser = element("button", { class: "primary", click: () => picker.click() }, "Scan a capture");
const everything = element("input", { type: "checkbox" });
const nameless = element("input", { type: "checkbox" });
fill(
  byId("actions"),
  element("label", { title: "In the next capture, also list what is not DNS" }, everything, "List everything"),
  element("label", { title: "In the next capture, let behaviour alone decide" }, nameless, "Ignore names"),
  chooser,
  picker,
);

for (const type of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(type, (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    document.body.classList.toggle("dropping", type === "dragover");
    if (event.dataTransfer.files.length > 1) setBanner("upload", "bad", "Drop one capture at a time.", true);
    else if (type === "drop") upload(event.dataTransfer.files[0]);
  });
}

document.addEventListener("selectionchange", () => (selectedAt = performance.now()));

keepRefreshing();
