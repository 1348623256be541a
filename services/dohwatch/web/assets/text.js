// Elements and words. Every string becomes a text node here, and the policy forbids any way of parsing HTML.

const byId = (id) => document.getElementById(id);

/** With control and direction characters spelled out, so that one name cannot pass for another. */
const printable = (text) =>
  String(text).replace(/[\p{C}\p{Zl}\p{Zp}]/gu, (mark) => `\\u{${mark.codePointAt(0).toString(16)}}`);

/** Children may be nodes, text or lists of them; null, undefined and false are left out. */
function fill(node, ...children) {
  const kept = children.flat(Infinity).filter((child) => child != null && child !== false);
  node.replaceChildren(...kept.map((child) => (child instanceof Node ? child : printable(child))));
  return node;
}

function dress(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else node.setAttribute(name, printable(value));
  }
  return fill(node, children);
}

const element = (tag, attributes, ...children) => dress(document.createElement(tag), attributes, children);
const shape = (tag, attributes, ...children) =>
  dress(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const span = (classes, ...children) => element("span", { class: classes }, children);
const paragraph = (...children) => element("p", {}, children);
const code = (text) => element("code", {}, text);
const small = (...children) => element("small", {}, children);
const panel = (title, ...children) => element("section", { class: "card" }, element("h3", {}, title), children);
const emptyState = (...children) => element("div", { class: "card empty" }, children);

/** A list of terms and values, without those whose value is null or false. */
function facts(values) {
  const given = Object.entries(values).filter(([, value]) => value != null && value !== false);
  return element("dl", {}, given.map(([term, value]) => [element("dt", {}, term), element("dd", {}, value)]));
}

function gauge(share, tone = "") {
  const filled = element("div", {});
  filled.style.width = `${100 * Math.min(share || 0, 1)}%`;
  return element("div", { class: `gauge ${tone}`, "aria-hidden": true }, filled);
}

const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const ROUGH = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });

const number = (value) => WHOLE.format(value);
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const total = (items, amount) => items.reduce((sum, item) => sum + amount(item), 0);
const percent = (share) => `${(100 * share).toFixed(1)}%`;
const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);
const duration = (ms) => (ms < 1000 ? `${ROUGH.format(ms)} ms` : `${ROUGH.format(ms / 1000)} s`);
const endpoint = (ip, port) => (ip.includes(":") ? `[${ip}]:${port}` : `${ip}:${port}`);

function volume(bytes) {
  const power = Math.min(Math.floor(Math.log10(bytes || 1) / 3), 4);
  return `${ROUGH.format(bytes / 1000 ** power)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

/** In UTC, as logs are, so that a report reads the same wherever it is opened. */
function moment(seconds) {
  const date = new Date(seconds * 1000);
  return Number.isNaN(date.getTime()) ? "unknown" : date.toISOString().replace("T", " ").replace(/\.\d+Z$/, " UTC");
}
