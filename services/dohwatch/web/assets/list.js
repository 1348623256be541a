// Draws the list of findings.

function drawList() {
  const matches = matching();
  const groups = Map.groupBy(matches, (entry) => entry[view.grouping]);
  const [shown, waiting] = [shownEntries().length, notShown().length];
  const nothing = view.entries.size ? paragraph("No finding matches the filter.") : view.source.whenEmpty();
  draw(
    byId("list"),
    view.cards.map((card) => groupCard(card, groups)),
    waiting > 0 && button("Show more", showMore, "card more"),
    !shown && !waiting && block("card empty", nothing),
  );
  draw(byId("count"), view.entries.size > 0 && countLine(matches.length - waiting, matches.length));
  draw(byId("arrived"), arrivalsButton());
}

function countLine(shown, matches) {
  const { leftOut } = view.source;
  return [
    `Showing ${number(shown)} of ${number(matches)}`,
    matches < view.entries.size && `, filtered from ${number(view.entries.size)}`,
    ".",
    leftOut > 0 && ` ${counted(leftOut, "less urgent connection")} did not fit. ${view.source.howToSeeAll}`,
  ];
}

function arrivalsButton() {
  const arrived = [...view.arrived].flatMap((key) => view.entries.get(key) ?? []);
  const tunnels = arrived.filter((entry) => entry.kind === "tunnel").length;
  const label = `Show ${counted(arrived.length, "new finding")}${tunnels ? `, with ${counted(tunnels, "tunnel")}` : ""}`;
  return arrived.length > 0 && element("button", { class: tunnels ? "tunnel" : "listed", "data-key": "arrived", onclick: showArrived }, label);
}

/** `groups` has all the entries that match, of which a card may hold only some. */
function groupCard({ key, entries }, groups) {
  const [{ finding, [view.grouping]: name }] = entries;
  const all = groups.get(name) ?? [];
  const byHost = view.grouping === "host";
  const peer = byHost ? "server" : "host";
  const notes = [
    !byHost && serverNote(finding),
    all.length > 1 && counted(distinct(all, peer), peer),
    entries.length < all.length && `${number(entries.length)} here`,
  ];
  const title = span("mono", byHost ? finding.client_ip : serverTitle(finding));
  const heading = element("h2", {}, title, span("quiet", notes.filter(Boolean).join(" · ")));
  return element("section", { class: "card", "data-key": key }, heading, entries.map((entry) => findingItem(entry, !byHost)));
}

function findingItem({ finding, key, kind, withdrawn }, showClient) {
  const opened = view.open.has(key);
  const actions = () => (withdrawn ? span("state warn", "The agent no longer lists this finding.") : view.source.actions?.(finding));
  return element(
    "div",
    { class: `finding ${isOpen(finding) && !withdrawn ? kind : "marked"}`, "data-key": key },
    element("button", { class: "row", "aria-expanded": opened, onclick: () => toggle(key) }, findingLine(finding, showClient)),
    opened && findingDetail(finding, actions()),
  );
}
