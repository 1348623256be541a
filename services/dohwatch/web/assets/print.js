// Paper has no "Show more", so every finding that matches the filter is drawn for it.

let onScreen = null;

addEventListener("beforeprint", () => {
  if (!view.source || onScreen) return;
  onScreen = { cards: view.cards, pages: view.pages, arrived: view.arrived };
  arrange({ pages: Math.ceil(view.entries.size / PAGE_LINES) });
});

addEventListener("afterprint", () => {
  if (!onScreen) return;
  Object.assign(view, onScreen);
  onScreen = null;
  updateSource(view.source);
});
