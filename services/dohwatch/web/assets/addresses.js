// IP addresses and ranges, compared as numbers, so that 10.0.0.1 is not found in 10.0.0.17.

/** `{ bits, value }`, or null if the text is no address. */
function parseAddress(text) {
  if (/^\d{1,3}(\.\d{1,3}){3}$/.test(text)) {
    const octets = text.split(".").map(BigInt);
    return octets.every((octet) => octet < 256) ? { bits: 32, value: octets.reduce((sum, octet) => (sum << 8n) + octet) } : null;
  }
  const url = `http://[${text}]`;
  if (!/^[\da-f:.]+$/i.test(text) || !URL.canParse(url)) return null;
  const [head, tail = []] = new URL(url).hostname.slice(1, -1).split("::").map((half) => (half ? half.split(":") : []));
  const groups = [...head, ...Array(8 - head.length - tail.length).fill("0"), ...tail];
  return { bits: 128, value: BigInt(`0x${groups.map((group) => group.padStart(4, "0")).join("")}`) };
}

/** An address or a CIDR range as `{ single, text, holds(address) }`, or null if the text is neither. */
function parseRange(text) {
  const [, written = "", prefix] = text.match(/^\[?([^/\]]+)\]?(?:\/(\d+))?$/) ?? [];
  const base = parseAddress(written);
  if (!base || prefix > base.bits) return null;
  const hostBits = BigInt(base.bits - (prefix ?? base.bits));
  const holds = (address) => address?.bits === base.bits && address.value >> hostBits === base.value >> hostBits;
  return { single: hostBits === 0n, text: prefix ? `${written}/${prefix}` : written, holds };
}
