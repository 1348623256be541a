// A finding's line in the list.

function findingLine(finding, showClient) {
  const { verdict, protocol, status, allowed } = finding;
  const label = kindOf(finding) === "suspected" ? "Suspected" : VERDICTS[verdict];
  const who = showClient ? span("mono", finding.client_ip) : [span("mono", serverTitle(finding)), small(serverNote(finding))];
  return [
    span("what", span("badge", label, protocol && ` · ${PROTOCOLS[protocol]}`), !isOpen(finding) && small(allowed ? "Allowed" : STATUSES[status])),
    span("who", who, ownerTexts(finding).slice(0, 1).map((text) => small(text))),
    span("why", sentence(finding.reason)),
    sparkline(finding),
    span("amount", `↑ ${volume(finding.bytes_up)} ↓ ${volume(finding.bytes_down)}`, small(clockTime(finding.last_ts))),
  ];
}
