// Has the agent scan a capture: one that is chosen or dropped, or the demo.

const MAX_CAPTURE_BYTES = 256 * 2 ** 20;
const DEMO = "demo.pcap.gz";

let cancelScan = null; // while there is one

async function upload(file) {
  if (!file || cancelScan) return;
  const id = crypto.getRandomValues(new BigUint64Array(1))[0].toString(16);
  const request = new AbortController();
  cancelScan = () => {
    request.abort();
    // The agent cannot tell a closed connection from one that only waits for its answer.
    ask(`scans/${id}`, { method: "DELETE", keepalive: true }).catch(() => {});
  };
  chooser.disabled = true;
  setBanners("upload", { tone: "listed", text: `Scanning ${file.name} (${volume(file.size)})…`, action: ["Cancel", cancelScan] });
  try {
    tabs.capture = { name: file.name, summary: await scan(file, id, request.signal) };
    setBanners("upload");
    choose("capture");
  } catch (error) {
    const text = `${file.name} was not scanned: ${error.message.replace(/^the capture:/, "it")}.`;
    setBanners("upload", !request.signal.aborted && { tone: "bad", text });
  } finally {
    cancelScan = null;
    chooser.disabled = false;
    picker.value = "";
  }
}

async function scan(file, id, signal) {
  // A browser that is refused while it sends reports only a broken connection.
  if (file.size > MAX_CAPTURE_BYTES) throw new Error("it is over 256 MiB. dohwatch scan --report takes any size");
  const query = new URLSearchParams({ grouped: true, all: everything.checked, names: !nameless.checked });
  const headers = { "Content-Type": "application/vnd.tcpdump.pcap", "Scan-Id": id };
  return askJson(`classify?${query}`, { method: "POST", headers, body: file, signal });
}

async function scanDemo() {
  try {
    await upload(new File([await (await ask(DEMO)).blob()], DEMO));
  } catch (error) {
    setBanners("upload", { tone: "bad", text: `The demo could not be fetched: ${error.message}.` });
  }
}

const demoButton = () => button("Try the demo capture", scanDemo, "plain");

const picker = element("input", { type: "file", hidden: "", onchange: () => upload(picker.files[0]) });
const chooser = button("Scan a capture", () => picker.click(), "primary");
const everything = element("input", { type: "checkbox" });
const nameless = element("input", { type: "checkbox" });
const scanControls = [
  element("label", { title: "In the next capture, also list what is not DNS" }, everything, "List everything"),
  element("label", { title: "In the next capture, let behaviour alone decide" }, nameless, "Ignore names"),
  chooser,
  picker,
];

for (const type of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(type, (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    document.body.classList.toggle("dropping", type === "dragover");
    if (event.dataTransfer.files.length > 1) setBanners("drop", { tone: "bad", text: "Drop one capture at a time." });
    else if (type === "drop") {
      setBanners("drop");
      upload(event.dataTransfer.files[0]);
    }
  });
}

addEventListener("pagehide", () => cancelScan?.());
