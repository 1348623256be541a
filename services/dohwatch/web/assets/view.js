// Which findings are on the page, and in what order. An update never moves a line that someone may be reading.

const PAGE_LINES = 100;

/** A source has `findings` and `leftOut`, and `whenEmpty`: what to show if there are none. It may also have
 * `actions(finding)`, `onFilter()`, a `status` to filter by at first, and what `drawHeadline` reads. */
const view = {
  source: null,
  entries: new Map(), // by key, the most urgent first
  kind: null,
  grouping: "host",
  pages: 1,
  cards: [], // the entries on the page, in groups
  open: new Set(),
  openedFirst: null, // the key that the page opened by itself
  arrived: new Set(), // since the lines were last put in order
};

function showSource(source) {
  resetFilter({ status: source.status ?? "" });
  Object.assign(view, { entries: new Map(), cards: [], pages: 1, open: new Set(), openedFirst: null });
  updateSource(source);
}

function updateSource(source) {
  const before = view.entries;
  view.source = source;
  view.entries = new Map(rankedEntries(source.findings).map((entry) => [entry.key, entry]));
  const matches = matching();
  if (!before.size && matches.length) view.open.add((view.openedFirst = matches[0].key));
  if (!view.cards.length || !isReading()) return arrange({ pages: view.pages });

  for (const { key, kind } of matches) if (before.get(key)?.kind !== kind) view.arrived.add(key);
  const current = (entry) => view.entries.get(entry.key) ?? (view.open.has(entry.key) ? { ...entry, withdrawn: true } : []);
  view.cards = view.cards.map((card) => ({ ...card, entries: card.entries.flatMap(current) })).filter((card) => card.entries.length);
  append(notShown().slice(0, Math.max(view.pages * PAGE_LINES - shownEntries().length, 0)));
  drawView();
}

function isReading() {
  return scrollY > 0 || byId("list").matches(":hover, :focus-within") || [...view.open].some((key) => key !== view.openedFirst);
}

/** What the filter's fields let through, whatever its kind. */
function filtered() {
  const filter = readFilter();
  return [...view.entries.values()].filter((entry) => passes(entry, filter));
}

const matching = () => filtered().filter(({ kind }) => !view.kind || kind === view.kind);
const shownEntries = () => view.cards.flatMap((card) => card.entries);

function notShown() {
  const shown = new Set(shownEntries().map((entry) => entry.key));
  return matching().filter((entry) => !shown.has(entry.key));
}

/** In groups of their own, below all others. One host's many resolvers so never push another's tunnel off the page. */
function append(entries) {
  const groups = Map.groupBy(entries, (entry) => entry[view.grouping]);
  for (const group of groups.values()) view.cards.push({ key: `card of ${group[0].key}`, entries: group });
}

/** Puts the lines in order again. The one with the focus stays on the page. */
function arrange({ pages = 1 } = {}) {
  const matches = matching();
  const focused = matches.findIndex((entry) => entry.key === focusedKey());
  Object.assign(view, { cards: [], arrived: new Set(), pages: Math.max(pages, Math.ceil((focused + 1) / PAGE_LINES)) });
  for (let page = 0; page < view.pages; page++) append(matches.slice(page * PAGE_LINES, (page + 1) * PAGE_LINES));
  drawView();
}

/** Leaves the focus on the first new line. */
function showMore() {
  const next = notShown().slice(0, PAGE_LINES);
  view.pages += 1;
  append(next);
  drawView();
  lineOf(next[0].key).focus();
}

/** Goes to the most urgent of the findings that have arrived. */
function showArrived() {
  const matches = matching();
  const first = Math.max(matches.findIndex((entry) => view.arrived.has(entry.key)), 0);
  arrange({ pages: Math.max(view.pages, Math.ceil((first + 1) / PAGE_LINES)) });
  lineOf(matches[first]?.key)?.focus();
}

function regroup(grouping) {
  view.grouping = grouping;
  arrange({ pages: view.pages });
}

function toggle(key) {
  if (!view.open.delete(key)) view.open.add(key);
  view.openedFirst = null;
  drawView();
}

function drawView() {
  holdingStill(() => {
    drawHeadline(view.source, [...view.entries.values()]);
    drawControls();
    drawList();
  });
}
