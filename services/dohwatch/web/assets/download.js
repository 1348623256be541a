// Saves the findings that match the filter, whether or not their lines have been drawn yet.

const CSV_FIELDS = [
  "alert_id", "status", "verdict", "protocol", "client_ip", "server_ip", "server_port", "transports", "names", "target",
  "domain", "looked_up", "vlan", "listed", "first_seen", "last_seen", "connections", "bytes_up", "bytes_down", "reason",
  "evidence", "note", "owners", "community_ids",
];

function saveFile(name, type, content) {
  const link = element("a", { href: URL.createObjectURL(new Blob([content], { type })), download: name });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

const matchingFindings = () => matching().map((entry) => entry.finding);

function downloadJson() {
  saveFile("dohwatch-findings.json", "application/json", JSON.stringify({ findings: matchingFindings() }));
}

function downloadCsv() {
  const cells = (finding) => {
    const times = { first_seen: moment(finding.first_ts), last_seen: moment(finding.last_ts) };
    const derived = { ...times, owners: ownerTexts(finding), community_ids: communityIds(finding) };
    return CSV_FIELDS.map((field) => csvCell(derived[field] ?? finding[field]));
  };
  const lines = [CSV_FIELDS, ...matchingFindings().map(cells)].map((row) => `${row.join(",")}\r\n`);
  saveFile("dohwatch-findings.csv", "text/csv", lines.join(""));
}

/** An apostrophe keeps a spreadsheet from running text as a formula. In some countries, a semicolon starts a cell too. */
function csvCell(value) {
  const text = printable([value ?? ""].flat().join("|")).replace(/(^|;)(?=[\s"]*[=+\-@])/g, "$1'");
  return `"${text.replaceAll('"', '""')}"`;
}
