// The headline, and what a reader must know before believing it.

/** How many live tunnels have arrived out of the reader's sight. The browser's tab shows them. */
const tabTitle = { text: "", unseen: 0 };

function drawTitle(change) {
  const { text, unseen } = Object.assign(tabTitle, change);
  document.title = `${unseen ? `(${counted(unseen, "new tunnel")}) ` : ""}${text} · dohwatch`;
}

function drawHeadline(source, entries) {
  const { incomplete = [], notices = [], names = true, model } = source;
  const warning = incomplete.length > 0 && `Incomplete scan: ${incomplete.join("; ")}. `;
  const { text, tone = "", subline } = outcome(source, entries);
  const marked = entries.filter(({ finding }) => !isOpen(finding)).length;
  draw(byId("headline"), warning && span("warn", warning), span(tone, text));
  draw(
    byId("subline"),
    subline,
    marked > 0 && ` Not counted: ${counted(marked, "marked or allowed finding")}.`,
    model && ` Judged by the model ${model}.`,
  );
  const ignored = !names && "Names were ignored: no server was checked against the lists of resolvers, and behaviour alone decided.";
  draw(byId("notices"), [ignored, ...notices].filter(Boolean).map((notice) => element("p", { class: "note" }, sentence(notice))));
  drawTitle({ text: `${warning || ""}${text}` });
}

/** What the open findings come to. */
function outcome(source, entries) {
  const kinds = Map.groupBy(entries.filter(({ finding }) => isOpen(finding)), (entry) => entry.kind);
  const found = ["tunnel", "unlisted", "listed", "unchecked"].flatMap((kind) => kinds.get(kind) ?? []);
  const [tunnels, suspected] = [kinds.get("tunnel"), kinds.get("suspected")];
  const doubt = suspected && `${counted(distinct(suspected, "server"), "server")} may be answering DNS`;
  if (!found.length) {
    if (doubt) return { text: `Nothing certain; ${doubt}`, tone: "warn" };
    if (entries.some(({ finding }) => finding.alert_id)) return { text: "No open findings" };
    const clear = source.incomplete?.length ? "Nothing was found in the rest" : "No tunnels or outside DNS to report";
    return { text: source.whyEmpty ?? clear };
  }
  const usage = `${counted(distinct(found, "host"), "host")} bypassed the network's DNS controls`;
  const connections = counted(total(found, (entry) => entry.finding.connections), "connection");
  const extent = `${connections} to ${counted(distinct(found, "server"), "server")}.${doubt ? ` Another ${doubt}.` : ""}`;
  if (!tunnels) return { text: `No tunnels; ${usage}`, subline: extent };
  const text = `${counted(tunnels.length, "likely tunnel")}, from ${counted(distinct(tunnels, "host"), "host")}`;
  return { text, tone: "tunnel", subline: `In all, ${usage}: ${extent}` };
}
