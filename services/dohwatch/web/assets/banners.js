// Banners: what has gone wrong, above everything else and wherever the page is scrolled to.

const banners = new Map(); // by topic
const dismissed = new Set();

/** A banner is `{ tone, text, action }`. Its action is a label and a function, or null for none. By default it
 * dismisses the banner until the text changes. */
function setBanners(topic, ...given) {
  const current = given.flat().filter(Boolean);
  for (const { text } of banners.get(topic) ?? []) if (!current.some((banner) => banner.text === text)) dismissed.delete(text);
  banners.set(topic, current);
  drawBanners();
}

function dismiss(text) {
  dismissed.add(text);
  drawBanners();
}

function drawBanners() {
  const node = ({ tone, text, action = ["Dismiss", () => dismiss(text)] }) =>
    !dismissed.has(text) && element("p", { class: `banner ${tone}` }, span("", text), action && button(...action));
  holdingStill(() => draw(byId("banners"), [...banners.values()].flat().map(node)));
}
