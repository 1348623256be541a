// The reader's place: the line with the focus, and where on the screen it is.

const lineOf = (key) => byId("list").querySelector(`.finding[data-key="${key}"] > .row`);
const keyOf = (node) => node?.closest(".finding")?.dataset.key;
const focusedKey = () => keyOf(document.activeElement);

function isOnScreen(node) {
  const { top, bottom } = node.getBoundingClientRect();
  return bottom > 0 && top < innerHeight;
}

/** The finding that the reader is most likely at. There is none while they are at the top, or use the filter. */
function anchorKey() {
  if (!isReading() || byId("controls").matches(":focus-within") && isOnScreen(byId("controls"))) return undefined;
  const likely = [".finding:focus-within", ".finding:hover", ".finding:has(.detail)", ".finding"];
  for (const selector of likely) {
    const visible = [...byId("list").querySelectorAll(selector)].find(isOnScreen);
    if (visible) return visible.dataset.key;
  }
}

/** Makes a change, and then scrolls so that the reader's line is where it was. It also keeps the focus. */
function holdingStill(change) {
  const [anchor, focused] = [anchorKey(), focusedKey()];
  const top = () => lineOf(anchor)?.getBoundingClientRect().top;
  const before = top();
  change();
  if (focused && !focusedKey()) lineOf(focused)?.focus({ preventScroll: true });
  const shift = top() - before;
  if (shift) scrollBy(0, shift);
}
