// Numbers, amounts and times as people read them.

const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const ROUGH = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const TIME_UNITS = [["days", 86_400_000, 2], ["h", 3_600_000, 2], ["min", 60_000, 2], ["s", 1000, 1]]; // name, ms, from how many

const total = (items, amount) => items.reduce((sum, item) => sum + amount(item), 0);
const number = (value) => WHOLE.format(value);
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const percent = (share) => `${(100 * share).toFixed(1)}%`;
const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);
const endpoint = (ip, port) => (ip.includes(":") ? `[${ip}]:${port}` : `${ip}:${port}`);

function duration(ms) {
  const [unit, size] = TIME_UNITS.find(([, size, fewest]) => ms >= fewest * size) ?? ["ms", 1];
  return `${ROUGH.format(ms / size)} ${unit}`;
}

function volume(bytes) {
  const power = Math.min(Math.floor(Math.log10(bytes || 1) / 3), 4);
  return `${ROUGH.format(bytes / 1000 ** power)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

/** In UTC, as logs are, so that a report reads the same wherever it is opened. A damaged capture can hold any time. */
const clockTime = (seconds) => new Date(seconds * 1000).toJSON()?.replace("T", " ").replace(/\.\d+Z$/, "") ?? "unknown";
const moment = (seconds) => `${clockTime(seconds)} UTC`;
