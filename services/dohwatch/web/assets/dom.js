// Elements. Every string becomes a text node here, and the policy forbids any way of parsing HTML.

const EVENTS = ["onclick", "onsubmit", "onchange"];

const byId = (id) => document.getElementById(id);

/** With control and direction characters spelled out, so that one name cannot pass for another. */
const printable = (text) =>
  String(text).replace(/[\p{C}\p{Zl}\p{Zp}]/gu, (mark) => `\\u{${mark.codePointAt(0).toString(16)}}`);

const isGiven = (value) => value != null && value !== false;

/** Children may be nodes, text or lists of them; null, undefined and false are left out. */
function nodesOf(children) {
  return children
    .flat(Infinity)
    .filter(isGiven)
    .map((child) => (child instanceof Node ? child : new Text(printable(child))));
}

function build(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (EVENTS.includes(name)) node[name] = value;
    else if (value != null) node.setAttribute(name, printable(value));
  }
  for (const child of nodesOf(children)) node.append(child);
  return node;
}

const element = (tag, attributes, ...children) => build(document.createElement(tag), attributes, children);
const shape = (tag, attributes, ...children) =>
  build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const span = (classes, ...children) => element("span", { class: classes }, children);
const block = (classes, ...children) => element("div", { class: classes }, children);
const paragraph = (...children) => element("p", {}, children);
const code = (text) => element("code", {}, text);
const small = (...children) => element("small", {}, children);

/** Brings `parent` to show these children, and keeps the nodes that it has. A click that has begun, the focus,
 * selected text and what was typed into a form therefore all outlast an update. */
function draw(parent, ...children) {
  const identity = (node) => `${node.nodeName} ${node.dataset?.key ?? node.getAttribute?.("class")}`;
  const spare = Map.groupBy(parent.childNodes, identity);
  const nodes = nodesOf(children).map((wanted) => {
    const existing = spare.get(identity(wanted))?.shift();
    return existing ? makeLike(existing, wanted) : wanted;
  });
  for (const unused of [...spare.values()].flat()) unused.remove();
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

function makeLike(node, wanted) {
  if (node instanceof Text) {
    if (node.data !== wanted.data) node.data = wanted.data;
    return node;
  }
  for (const name of node.getAttributeNames()) if (!wanted.hasAttribute(name)) node.removeAttribute(name);
  for (const { name, value } of wanted.attributes) if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  for (const event of EVENTS) node[event] = wanted[event];
  draw(node, [...wanted.childNodes]);
  return node;
}
