// The agent's page: keeps the live findings and the agent's own state up to date.

const POLL_MS = 2000;
const FROZEN_MS = 5000; // a frozen agent still accepts connections, so only a time limit shows it
const REST_FACTOR = 20; // a slow answer is followed by a longer pause, so the page never takes much of the agent's time

const findingsPoll = { dueAt: 0, wanted: false };
let wake = () => {};

/** After the reader has changed something. */
function refreshNow() {
  findingsPoll.wanted = true;
  wake();
}

async function refreshStatus() {
  const signal = AbortSignal.timeout(FROZEN_MS);
  const [metrics, status] = await Promise.all([ask("metrics", { signal }).then((reply) => reply.text()), askJson("watching", { signal })]);
  const now = recordScrape(metrics);
  noteEdges(now);
  draw(byId("status"), status && watchingPanel(status), placementPanel(now), requestsPanel(now), edgesPanel(now));
  setBanners("health", status && watchingTroubles(status), requestsTrouble(), edgeTroubles(now));
  return status;
}

async function refresh() {
  const status = await refreshStatus();
  const fresh = !live.summary || !live.status !== !status;
  if (!fresh && !findingsPoll.wanted && performance.now() < findingsPoll.dueAt) return;
  findingsPoll.wanted = false;
  const started = performance.now();
  const changed = await fetchFindings();
  const judgedOtherwise = live.status?.model !== status?.model || live.status?.names !== status?.names;
  live.status = status;
  if (tabs.chosen === "live" && fresh) choose("live");
  else if (tabs.chosen === "live" && (changed || judgedOtherwise)) updateSource(liveSource());
  drawTabs();
  findingsPoll.dueAt = started + Math.min(REST_FACTOR * (performance.now() - started), 10 * POLL_MS);
}

function setStale(banner) {
  document.body.classList.toggle("stale", Boolean(banner));
  setBanners("agent", banner);
}

async function keepRefreshing() {
  for (;;) {
    try {
      await refresh();
      setStale(null);
    } catch (error) {
      const signIn = ["Sign in", () => location.reload()];
      if (error.status === 401) return setStale({ tone: "bad", text: "You are signed out, so what is shown is out of date.", action: signIn });
      const cause = error.name === "TimeoutError" ? "the agent does not answer" : error.message;
      setStale({ tone: "bad", text: `${sentence(cause)}, so what is shown may be out of date. Trying again.`, action: null });
      findingsPoll.wanted = false;
    }
    await new Promise((woken) => setTimeout((wake = woken), findingsPoll.wanted ? 0 : POLL_MS));
  }
}

async function signOut() {
  try {
    await ask("session", { method: "DELETE" });
  } catch (error) {
    if (error.status !== 401) return setBanners("session", { tone: "bad", text: `You are still signed in: ${error.message}.` });
  }
  location.reload();
}

const saver = element("button", { id: "save", class: "plain", hidden: "", onclick: saveReport }, "Save as a report");
draw(byId("actions"), saver, scanControls);
askJson("session").then(({ signed_in: signedIn }) => signedIn && byId("actions").append(button("Sign out", signOut)), () => {});
keepRefreshing();
