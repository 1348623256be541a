// Which findings the reader asks for: the filter's fields, and what they match.

const COMMUNITY_ID = /^1:[A-Za-z0-9+/]{27}=$/;
const FILTER_FIELDS = ["search", "status-filter", "since", "until"];

function resetFilter({ search = "", status }) {
  view.kind = null;
  for (const id of FILTER_FIELDS) byId(id).value = { search, "status-filter": status }[id] ?? "";
}

/** Times are seconds since 1970, or null. The fields are in UTC, and `until` includes its whole minute. */
function readFilter() {
  const terms = byId("search").value.split(/\s+/).filter(Boolean);
  const seconds = (id, extra) => (byId(id).value ? byId(id).valueAsNumber / 1000 + extra : null);
  return {
    ranges: terms.map(parseRange).filter(Boolean),
    communityIds: terms.filter((term) => COMMUNITY_ID.test(term)),
    words: terms.filter((term) => !parseRange(term) && !COMMUNITY_ID.test(term)).map((term) => term.toLowerCase()),
    status: byId("status-filter").value,
    since: seconds("since", 0),
    until: seconds("until", 59.999),
  };
}

function passes(entry, filter) {
  const { status, timeline } = entry.finding;
  return (
    (!filter.status || status === filter.status) &&
    (filter.since === null || timeline.some((period) => period.last_ts >= filter.since)) &&
    (filter.until === null || timeline.some((period) => period.first_ts <= filter.until)) &&
    filter.communityIds.every((id) => communityIds(entry.finding).includes(id)) &&
    filter.ranges.every((range) => addressesOf(entry).some(range.holds)) &&
    filter.words.every((word) => wordsOf(entry).includes(word))
  );
}

/** The client, the server, and the address that was asked of a proxy. */
function addressesOf(entry) {
  const { client_ip: client, server_ip: server, target } = entry.finding;
  const behindProxy = target?.replace(/:\d+$/, "").replace(/[[\]]/g, "") ?? "";
  return (entry.addresses ??= [client, server, behindProxy].map(parseAddress));
}

function wordsOf(entry) {
  const { verdict, protocol, names, looked_up: lookedUp, reason, evidence, note, alert_id: id } = entry.finding;
  const parts = [verdict, protocol, entry.host, entry.server, names, lookedUp, reason, evidence, note, id, ownerTexts(entry.finding)];
  return (entry.words ??= parts.flat().join(" ").toLowerCase());
}
