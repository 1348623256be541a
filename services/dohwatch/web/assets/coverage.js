// What a scan looked at, so that finding nothing can be told from seeing nothing.

function judgedIn({ verdicts }) {
  return total(Object.entries(verdicts), ([verdict, count]) => (verdict === "undecided" ? 0 : count));
}

function coveragePanel(coverage) {
  const { traffic, verdicts, allowed, flawed, unexamined } = coverage;
  const packets = total(traffic, (kind) => kind.packets);
  const share = (title, wanted) => {
    const kinds = traffic.filter((kind) => kind.packets && wanted(kind));
    const line = spread(span("", title), span("", percent(total(kinds, (kind) => kind.packets) / packets)));
    return kinds.length > 0 && block("", line, small(kinds.map((kind) => `${kind.kind} ${number(kind.packets)}`).join(", ")));
  };
  return panel(
    "Coverage",
    facts({
      "Connections judged": number(judgedIn(coverage)),
      "Undecided": number(verdicts.undecided ?? 0),
      "Of those, like DNS": coverage.suspected > 0 && number(coverage.suspected),
      "Met mid-stream": flawed.mid_stream > 0 && number(flawed.mid_stream),
      "Allowed": allowed > 0 && number(allowed),
      "Packets": number(packets),
    }),
    gauge(total(traffic, (kind) => kind.examined * kind.packets) / packets),
    share("Examined", (kind) => kind.examined),
    share("Not examined", (kind) => !kind.examined && !kind.undecodable),
    share("Could not be decoded", (kind) => kind.undecodable),
    unexamined && small(`Largest part not examined: ${unexamined.label} (${counted(unexamined.packets, "packet")})`),
  );
}

function plainResolversPanel(resolvers) {
  const line = ({ address, queries, clients }) =>
    block("", block("mono", address), small(`${number(queries)} ${queries === 1 ? "query" : "queries"} from ${counted(clients, "host")}`));
  return resolvers.length > 0 && panel("Plain DNS went to", resolvers.map(line));
}

function showScan({ findings, left_out: leftOut, coverage }) {
  const { incomplete, notices, names, model, plain_resolvers: resolvers } = coverage;
  const judged = judgedIn(coverage);
  const blind = !judged && !resolvers.length && !coverage.suspected;
  const queries = resolvers.length > 0 ? " and the plain DNS" : "";
  const explanation = blind
    ? "There was no plain DNS, and no TLS or QUIC connection was long and whole enough to judge, so this is no all-clear."
    : `Of ${counted(judged, "connection")} judged${queries}, nothing is to be reported.`;
  const unlisted = findings.some((finding) => finding.suspected) ? 0 : coverage.suspected;
  const doubt = unlisted > 0 && `${counted(unlisted, "connection")} may be DNS`;
  const howToSettle = doubt && `${doubt}. To see which, and how to probe the servers, scan with "List everything" or --all.`;
  showSource({
    ...{ findings, leftOut, incomplete, names, model },
    notices: [...notices, howToSettle],
    whyEmpty: doubt ? `Nothing certain; ${doubt}` : blind ? "Nothing could be judged" : null,
    whenEmpty: () => paragraph(`${explanation} Coverage says what was not examined.`),
    howToSeeAll: "dohwatch scan --format jsonl lists every one.",
  });
  draw(byId("coverage"), coveragePanel(coverage), plainResolversPanel(resolvers));
}
