// The page's two tabs: the live findings, and the capture that was scanned last.

const tabs = { chosen: "live", capture: null }; // a capture is { name, summary }

function choose(name) {
  tabs.chosen = name;
  if (name === "capture") showScan(tabs.capture.summary);
  else {
    draw(byId("coverage"));
    showSource(liveSource());
  }
  drawTabs();
}

function drawTabs() {
  const unseen = unseenTunnels();
  const tab = (name, ...label) =>
    element("button", { "aria-pressed": tabs.chosen === name, "data-key": name, onclick: () => choose(name) }, label);
  draw(
    byId("sources"),
    live.status && tab("live", "Live", unseen > 0 && span("tunnel", " ", span("badge", counted(unseen, "new tunnel")))),
    tabs.capture && tab("capture", tabs.capture.name),
  );
  byId("save").hidden = tabs.chosen !== "capture";
  drawTitle({ unseen });
}

document.addEventListener("visibilitychange", drawTabs);
