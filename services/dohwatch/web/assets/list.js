// The list of findings: its headline, filters, grouping and keys. Only a page of lines is drawn at a time.

const PAGE_LINES = 100;
const GROUPINGS = { host: "By host", server: "By server" };

const view = { entries: [], incomplete: [], leftOut: 0, kind: null, grouping: "host", lines: PAGE_LINES, open: new Set() };

function entryOf(finding) {
  const server = `${serverName(finding) ?? ""} ${serverAddress(finding)} ${finding.target ?? ""} ${finding.looked_up ?? ""}`;
  const key = `${finding.verdict} ${finding.protocol} ${finding.client_ip} ${server}`;
  const words = `${key} ${finding.reason} ${finding.alert_id ?? ""} ${finding.community_id}`.toLowerCase();
  return { finding, key, words, server, host: finding.client_ip, kind: kindOf(finding) };
}

function bucket(items, keyOf) {
  const buckets = new Map();
  for (const item of items) buckets.get(keyOf(item))?.push(item) ?? buckets.set(keyOf(item), [item]);
  return buckets;
}

const distinct = (entries, field) => new Set(entries.map((entry) => entry[field])).size;

function setHeadline(text, tone, ...subline) {
  const warning = view.incomplete.length > 0 && `Incomplete scan: ${view.incomplete.join("; ")}. `;
  fill(byId("headline"), warning && span("warn", warning), span(tone, text));
  fill(byId("subline"), subline);
  document.title = `${warning || ""}${text} · dohwatch`;
}

const nothingFound = () => (view.incomplete.length ? "Nothing was found in the rest" : "No tunnels or outside DNS to report");

/** In place of findings: why there are none, or what to do first. */
function showMessage(headline, ...children) {
  view.entries = [];
  setHeadline(headline, "");
  byId("controls").hidden = true;
  fill(byId("list"), emptyState(children));
  fill(byId("count"));
}

/** `findings` come ranked. `fresh` is false for an update, which keeps the reader's place. */
function showFindings({ findings, left_out: leftOut }, { fresh, whenEmpty }) {
  if (!findings.length) return showMessage(nothingFound(), whenEmpty);
  const first = fresh || !view.entries.length;
  const kinds = bucket(findings.map(entryOf), (entry) => entry.kind);
  Object.assign(view, { entries: Object.keys(KINDS).flatMap((kind) => kinds.get(kind) ?? []), leftOut });
  if (first) {
    Object.assign(view, { kind: null, lines: PAGE_LINES, open: new Set([view.entries[0].key]) });
    byId("search").value = "";
  }
  byId("controls").hidden = false;
  drawHeadline(kinds);
  keepingFocus(() => drawControls(kinds));
  drawList();
}

function drawHeadline(kinds) {
  const found = view.entries.filter((entry) => entry.kind !== "rest");
  const tunnels = kinds.get("tunnel");
  const hosts = distinct(found, "host");
  const usage = `${counted(hosts, "host")} bypassed the network's DNS`;
  const extent = `${counted(total(found, (entry) => entry.finding.connections), "connection")} to ${counted(distinct(found, "server"), "server")}`;
  if (tunnels) {
    const text = `${counted(tunnels.length, "likely tunnel")}, from ${counted(distinct(tunnels, "host"), "host")}`;
    setHeadline(text, "tunnel", `In all, ${usage}: ${extent}.`);
  } else if (hosts) setHeadline(`No tunnels; ${usage}`, "", `${extent}.`);
  else setHeadline(nothingFound(), "");
}

/** A row of buttons, of which the one that `view[setting]` names is pressed. */
function choices(box, setting, options, choose) {
  const buttons = options.map(({ value, classes = "", label }) => {
    const click = () => {
      view[setting] = choose(value);
      view.lines = PAGE_LINES;
      mark();
      drawList();
    };
    return element("button", { class: classes, "data-key": value, click }, label);
  });
  const mark = () => buttons.forEach((button) => (button.ariaPressed = button.dataset.key === view[setting]));
  mark();
  fill(box, buttons);
}

function drawControls(kinds) {
  const tiles = Object.entries(KINDS)
    .filter(([kind]) => kind !== "rest" || kinds.has(kind))
    .map(([kind, { label }]) => ({
      value: kind,
      classes: kinds.has(kind) ? kind : `${kind} none`,
      label: [element("b", {}, number(kinds.get(kind)?.length ?? 0)), label],
    }));
  choices(byId("kinds"), "kind", tiles, (kind) => (kind === view.kind ? null : kind));
  const groupings = Object.entries(GROUPINGS).map(([value, label]) => ({ value, label }));
  choices(byId("groupings"), "grouping", groupings, (grouping) => grouping);
}

function keepingFocus(redraw) {
  const focused = document.activeElement?.dataset.key;
  redraw();
  if (focused) [...document.querySelectorAll("[data-key]")].find((node) => node.dataset.key === focused)?.focus({ preventScroll: true });
}

function matching() {
  const terms = byId("search").value.toLowerCase().split(/\s+/);
  const wanted = ({ kind, words }) => (!view.kind || kind === view.kind) && terms.every((term) => words.includes(term));
  return view.entries.filter(wanted);
}

function drawList() {
  const matches = matching();
  // Cut before grouping, so that one host's many resolvers never push another's tunnel off the page.
  const shown = matches.slice(0, view.lines);
  const groupOf = (entry) => entry[view.grouping];
  const whole = bucket(matches, groupOf);
  const cards = [...bucket(shown, groupOf)].map(([name, entries]) => groupCard(entries, whole.get(name)));
  const more = element("button", { class: "card more", click: showMore }, "Show more");
  const nothing = emptyState(paragraph("No finding matches the filter."));
  keepingFocus(() => fill(byId("list"), cards, shown.length < matches.length && more, !shown.length && nothing));
  fill(
    byId("count"),
    `Showing ${number(shown.length)} of ${number(matches.length)}`,
    matches.length < view.entries.length && `, filtered from ${number(view.entries.length)}`,
    ".",
    view.leftOut > 0 && [` ${counted(view.leftOut, "less urgent connection")} did not fit; `, code("--format jsonl"), " lists every one."],
  );
}

/** Leaves the focus on the first new line. */
function showMore() {
  const next = matching()[view.lines];
  view.lines += PAGE_LINES;
  drawList();
  lines().find((line) => line.dataset.key === next.key).focus();
}

function groupCard(entries, all) {
  const { finding } = entries[0];
  const byHost = view.grouping === "host";
  const title = byHost ? finding.client_ip : (serverName(finding) ?? serverAddress(finding));
  const peer = byHost ? "server" : "host";
  const notes = [
    !byHost && serverNote(finding),
    all.length > 1 && counted(distinct(all, peer), peer),
    entries.length < all.length && `${number(all.length - entries.length)} not yet shown`,
  ];
  const heading = element("h2", {}, span("mono", title), span("quiet", notes.filter(Boolean).join(" · ")));
  return element("section", { class: "card" }, heading, entries.map((entry) => findingItem(entry, !byHost)));
}

function findingItem({ finding, key, kind }, showClient) {
  const click = () => {
    if (!view.open.delete(key)) view.open.add(key);
    drawDetail();
  };
  const line = element("button", { class: "row", click }, findingLine(finding, showClient));
  line.dataset.key = key;
  const item = element("div", { class: `finding ${kind}` }, line);
  const drawDetail = () => {
    line.ariaExpanded = view.open.has(key);
    line.nextSibling?.remove();
    if (view.open.has(key)) item.append(findingDetail(finding));
  };
  drawDetail();
  return item;
}

const lines = () => [...document.querySelectorAll(".row, .more")];

function move(step) {
  const all = lines();
  all[Math.max(all.indexOf(document.activeElement) + step, 0)]?.focus();
}

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || !view.entries.length) return;
  const down = () => move(1);
  const up = () => move(-1);
  const keys = event.target === byId("search")
    ? { ArrowDown: down, Enter: down }
    : {
      j: down,
      k: up,
      "/": () => byId("search").select(),
      g: () => byId("groupings").querySelector("[aria-pressed=false]").click(),
      // Elsewhere the arrows scroll, as on any page.
      ...(event.target.matches(".row, .more") && { ArrowDown: down, ArrowUp: up }),
    };
  if (Object.hasOwn(keys, event.key)) {
    event.preventDefault();
    keys[event.key]();
  }
}

document.addEventListener("keydown", onKey);
byId("search").addEventListener("input", () => {
  view.lines = PAGE_LINES;
  drawList();
});
