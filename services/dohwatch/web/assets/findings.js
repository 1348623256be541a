// What kinds of finding there are, and how a finding is named.

const PROTOCOLS = { doh: "DoH", dot: "DoT", doq: "DoQ", do53: "Plain", dnscrypt: "DNSCrypt" };
const VERDICTS = { tunnel: "Tunnel", dns: "DNS", other: "Other", undecided: "Undecided" };
const STATUSES = { open: "Open", handled: "Handled", false: "False", sanctioned: "Sanctioned" };
const OUT_OF_SIGHT = "out of sight of the network's DNS controls";

/** Most urgent first. */
const KINDS = {
  tunnel: {
    label: "Tunnels",
    advice: "Data may be travelling inside DNS queries. Check the program on this host that sends them.",
  },
  unlisted: {
    label: "DNS to unlisted servers",
    advice: `This host resolves names through a server that no list of resolvers has, ${OUT_OF_SIGHT}.`,
  },
  listed: { label: "DNS to known resolvers", advice: `This host resolves names through a known resolver, ${OUT_OF_SIGHT}.` },
  unchecked: { label: "DNS, names ignored", advice: `This host resolves names through this server, ${OUT_OF_SIGHT}.` },
  suspected: {
    label: "Suspected",
    advice: "This traffic could be DNS or a small API. A probe asks the server a real query, and an answer settles it.",
  },
  rest: { label: "Everything else" },
};

function kindOf({ verdict, listed, allowed, suspected }) {
  if (verdict === "tunnel") return "tunnel";
  if (verdict === "undecided" && suspected) return "suspected";
  if (verdict !== "dns" || allowed) return "rest";
  return listed === null ? "unchecked" : listed ? "listed" : "unlisted";
}

const isOpen = (finding) => finding.status === "open";
const serverAddress = (finding) => endpoint(finding.server_ip, finding.server_port);
const serverName = (finding) => finding.domain ?? finding.sni ?? finding.target;
const serverTitle = (finding) => serverName(finding) ?? serverAddress(finding);
const communityIds = (finding) => finding.timeline.flatMap((period) => period.community_ids);

/** Who held its connections, on the agent's own machine. */
function ownerTexts({ owners }) {
  return owners.map(({ uid, user, pid, process }) => {
    const account = user ? `user ${user}` : `uid ${uid}`;
    return pid === null ? account : `${process} (pid ${pid}, ${account})`;
  });
}

function serverNote(finding) {
  if (serverName(finding)) return (finding.target || finding.domain ? "via " : "") + serverAddress(finding);
  return finding.looked_up ? `looked up as ${finding.looked_up}` : "no name seen";
}

/** A finding with what the list needs to know of it. `key` stays the same when its verdict or its name changes. */
function entryOf(finding, index) {
  const server = `${serverName(finding) ?? ""} ${serverAddress(finding)} ${finding.target ?? ""}`;
  return { finding, key: finding.alert_id ?? `row ${index}`, kind: kindOf(finding), host: finding.client_ip, server };
}

/** Open ones first, and then by kind. Within a kind, they keep the order in which the findings came. */
function rankedEntries(findings) {
  const kinds = Object.keys(KINDS);
  const rank = ({ finding, kind }) => kinds.indexOf(kind) + (isOpen(finding) ? 0 : kinds.length);
  return findings.map(entryOf).sort((one, other) => rank(one) - rank(other));
}

const distinct = (entries, field) => new Set(entries.map((entry) => entry[field])).size;
