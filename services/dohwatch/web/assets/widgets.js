// The small parts that the page is made of.

const COPIED_MS = 1500;

const panel = (title, ...children) =>
  element("section", { class: "card", "data-key": title }, element("h3", {}, title), children);
const button = (label, onclick, classes = "link") =>
  element("button", { type: "button", class: classes, "data-key": label, onclick }, label);
const spread = (...children) => block("line", children);
const stateLine = (name, state, tone) => spread(span("mono", name), span(`state ${tone}`, state));

/** A list of terms and values, without those whose value is null or false. */
function facts(values) {
  const pair = ([term, value]) => [element("dt", { "data-key": term }, term), element("dd", { "data-key": term }, value)];
  return element("dl", {}, Object.entries(values).filter(([, value]) => isGiven(value)).map(pair));
}

function table(headings, rows) {
  const row = (tag, cells) => element("tr", {}, cells.map((cell) => element(tag, {}, cell)));
  const body = element("tbody", {}, rows.map((cells) => row("td", cells)));
  return block("table", element("table", {}, element("thead", {}, row("th", headings)), body));
}

function gauge(share, tone = "") {
  const filled = shape("rect", { width: `${100 * Math.min(share || 0, 1)}%`, height: "100%" });
  return shape("svg", { class: `gauge ${tone}`, "aria-hidden": true }, filled);
}

/** A value with a button that copies it. Where the browser gives no clipboard, the value is left selected. */
function copyable(text, what) {
  async function onclick({ currentTarget: copier }) {
    getSelection().selectAllChildren(copier.previousSibling);
    const copied = await navigator.clipboard?.writeText(printable(text)).then(() => true, () => false);
    draw(copier, copied ? "Copied" : "Selected");
    setTimeout(() => draw(copier, "Copy"), COPIED_MS);
  }
  return [code(text), element("button", { type: "button", class: "link copy", "aria-label": `Copy ${what}`, onclick }, "Copy")];
}
