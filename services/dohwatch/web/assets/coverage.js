// What a scan looked at, so that finding nothing can be told from seeing nothing.

function judgedIn({ verdicts }) {
  return total(Object.entries(verdicts), ([verdict, count]) => (verdict === "undecided" ? 0 : count));
}

function coveragePanel(coverage) {
  const { traffic, verdicts, allowed, notices, flawed, unexamined } = coverage;
  const packets = total(traffic, (kind) => kind.packets);
  const share = (title, wanted) => {
    const kinds = traffic.filter((kind) => kind.packets && wanted(kind));
    const line = element("div", { class: "line" }, span("", title), span("", percent(total(kinds, (kind) => kind.packets) / packets)));
    return kinds.length > 0 && element("div", {}, line, small(kinds.map((kind) => `${kind.kind} ${number(kind.packets)}`).join(", ")));
  };
  return panel(
    "Coverage",
    facts({
      "Connections judged": number(judgedIn(coverage)),
      "Undecided": number(verdicts.undecided ?? 0),
      "Met mid-stream": flawed.mid_stream > 0 && number(flawed.mid_stream),
      "Allowed": allowed > 0 && number(allowed),
      "Packets": number(packets),
    }),
    gauge(total(traffic, (kind) => kind.examined * kind.packets) / packets),
    share("Examined", (kind) => kind.examined),
    share("Not examined", (kind) => !kind.examined && !kind.undecodable),
    share("Could not be decoded", (kind) => kind.undecodable),
    unexamined && small(`Largest part not examined: ${unexamined.label} (${counted(unexamined.packets, "packet")})`),
    notices.map((notice) => element("p", { class: "note" }, sentence(notice))),
  );
}

function plainResolversPanel(resolvers) {
  const line = ({ address, queries, clients }) =>
    element("div", {}, element("div", { class: "mono" }, address), small(`Queries: ${number(queries)}, from ${counted(clients, "host")}`));
  return resolvers.length > 0 && panel("Plain DNS went to", resolvers.map(line));
}

function showScan(summary) {
  view.incomplete = summary.coverage.incomplete;
  const judged = judgedIn(summary.coverage);
  if (judged || summary.coverage.plain_resolvers.length || summary.findings.length) {
    const whenEmpty = paragraph(`Of ${counted(judged, "connection")} judged, none is to be reported. Coverage says what was not examined.`);
    showFindings(summary, { fresh: true, whenEmpty });
  } else {
    const why = "No TLS or QUIC connection was long and whole enough to judge, so this is no all-clear. Coverage says what the packets were.";
    showMessage("Nothing could be judged", paragraph(why));
  }
  fill(byId("coverage"), coveragePanel(summary.coverage), plainResolversPanel(summary.coverage.plain_resolvers));
}
