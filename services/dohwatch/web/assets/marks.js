// Marks: closing a live finding, and undoing that.

const MAX_NOTE = 2000;

/** Runs a request that changes marks, and then shows its result or why it failed. */
async function changeMarks(path, method, body) {
  try {
    await ask(path, { method, headers: { "Content-Type": "application/json" }, body: body && JSON.stringify(body) });
    setBanners("marks");
  } catch (error) {
    setBanners("marks", { tone: "bad", text: `The mark was not changed: ${error.message}.` });
  }
  refreshNow();
}

const markFinding = (finding, marking) => changeMarks(`findings/${finding.alert_id}`, "POST", marking);
const removeMark = (id) => changeMarks(`marks/${id}`, "DELETE");
const markActions = (finding) => finding.alert_id && (isOpen(finding) ? markForm(finding) : markSummary(finding));

/** Only those scopes that the finding has. Its address is not the server's if it is a proxy's or a resolver's. */
function scopesOf({ domain, target, sni, looked_up: lookedUp, server_ip: server }) {
  const name = !domain && (sni ?? lookedUp);
  return Object.entries({
    pair: "This finding",
    server: !domain && !target && `Every host, to ${server}`,
    name: name && `Every host, to ${name}`,
    domain: domain && `Every host, under ${domain}`,
  }).filter(([, label]) => label);
}

function markForm(finding) {
  function onsubmit(event) {
    event.preventDefault();
    const { note, until, scope, tunnels } = Object.fromEntries(new FormData(event.target));
    // Only tunnels have a domain.
    markFinding(finding, { status: event.submitter.value, note, until: until || null, scope, tunnels: scope === "domain" || !!tunnels });
  }
  const labelled = (label, field, classes = "") => element("label", { class: classes }, label, field);
  const scopes = scopesOf(finding).map(([value, label]) => element("option", { value }, label));
  const submit = (status) => element("button", { class: "plain", value: status }, STATUSES[status]);
  return element(
    "form",
    { class: "mark", onsubmit },
    labelled("Note", element("input", { name: "note", maxlength: MAX_NOTE, autocomplete: "off" }), "grow"),
    labelled("Until", element("input", { name: "until", type: "date" })),
    labelled("For", element("select", { name: "scope" }, scopes)),
    labelled("Tunnels too", element("input", { name: "tunnels", type: "checkbox" }), "if-wide"),
    span("buttons", "Mark as", ["handled", "false", "sanctioned"].map(submit)),
  );
}

const markTerms = ({ until, note }) => [until && ` until ${moment(until)}`, note ? `: ${note}` : "."];

function markSummary(finding) {
  const { status, mark_id: mark, alert_id: id } = finding;
  if (!mark) return block("mark", "The allow-list or --own-resolvers sanctions this.");
  return block(
    "mark",
    span("grow", `Marked ${status}`, mark !== id && " by a wider mark", markTerms(finding)),
    button("Reopen", () => markFinding(finding, { status: "open" }), "plain"),
    mark !== id && button("Remove the wider mark", () => removeMark(mark), "plain"),
  );
}

/** The marks for servers, names and domains. */
function marksPanel(marks) {
  const line = (mark) => element(
    "div",
    { "data-key": mark.id },
    spread(span("mono", mark[mark.scope]), button("Undo", () => removeMark(mark.id))),
    small(STATUSES[mark.status], mark.client && ` for ${mark.client}`, mark.tunnels && ", tunnels too", markTerms(mark)),
  );
  return marks.length > 0 && panel("Wider marks", marks.map(line));
}
