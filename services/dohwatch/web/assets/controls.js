// What stands above the list: the counts of each kind, the filter, the grouping and the downloads.

const GROUPINGS = { host: "By host", server: "By server" };

function drawControls() {
  byId("controls").hidden = !view.entries.size;
  const { ranges } = readFilter();
  const entries = filtered();
  const choice = ([grouping, label]) =>
    element("button", { "aria-pressed": grouping === view.grouping, onclick: () => regroup(grouping) }, label);
  draw(byId("kinds"), kindTiles(Map.groupBy(entries, (entry) => entry.kind)));
  draw(byId("groupings"), Object.entries(GROUPINGS).map(choice));
  draw(byId("history"), ranges.length === 1 && ranges[0].single && historyPanel(ranges[0], entries));
  draw(byId("filter-in-print"), filterInWords());
}

/** A count of none is shown only for what was looked for. */
function kindTiles(kinds) {
  const sought = view.source.names === false ? ["tunnel", "unchecked"] : ["tunnel", "unlisted", "listed"];
  const tile = (kind) => {
    const entries = kinds.get(kind) ?? [];
    const onclick = () => {
      view.kind = view.kind === kind ? null : kind;
      arrange();
    };
    const classes = entries.some(({ finding }) => isOpen(finding)) ? kind : `${kind} none`;
    const count = element("b", {}, number(entries.length));
    return element("button", { class: classes, "data-key": kind, "aria-pressed": view.kind === kind, onclick }, count, KINDS[kind].label);
  };
  return Object.keys(KINDS).filter((kind) => sought.includes(kind) || kinds.has(kind) || kind === view.kind).map(tile);
}

/** Paper shows no fields, and must not pass a part off as the whole. */
function filterInWords() {
  const parts = FILTER_FIELDS.map(byId).filter((field) => field.value).map((field) => `${field.ariaLabel}: ${field.value}.`);
  return [...parts, view.kind && `Only: ${KINDS[view.kind].label}.`].filter(Boolean).join(" ");
}

for (const id of FILTER_FIELDS) {
  byId(id).addEventListener("input", () => {
    arrange();
    view.source.onFilter?.();
  });
}

draw(byId("downloads"), "Download", button("JSON", downloadJson), button("CSV", downloadCsv));
