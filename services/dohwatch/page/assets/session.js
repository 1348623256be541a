// Requests to the agent. The key lives in this tab alone and never in a cookie, so no other site can use it.

const KEY_ITEM = "dohwatch-key";

class NeedsKey extends Error {
  message = "the agent needs its key";
}

/** Resolves to a 200 or a 304. Paths are relative, so that the page works behind a proxy's prefix. */
async function ask(path, { headers = {}, ...options } = {}) {
  const key = sessionStorage.getItem(KEY_ITEM);
  if (key) headers.Authorization = `Bearer ${key}`;
  const reply = await fetch(path, { cache: "no-store", headers, ...options }).catch(() => {
    throw new Error("the agent does not answer");
  });
  if (reply.status === 401) throw new NeedsKey();
  if (reply.ok || reply.status === 304) return reply;
  const problem = await reply.json().catch(() => ({}));
  throw new Error(problem.detail ?? `the agent answered with status ${reply.status}`);
}

/** Resolves once a key has been entered. */
function askForKey() {
  const refused = sessionStorage.getItem(KEY_ITEM) !== null;
  sessionStorage.removeItem(KEY_ITEM);
  return new Promise((entered) => {
    const field = element("input", { type: "password", "aria-label": "Key", required: "", pattern: " *[!-~]+ *" });
    const submit = (event) => {
      event.preventDefault();
      sessionStorage.setItem(KEY_ITEM, field.value.trim());
      entered();
    };
    showMessage(
      "This agent needs its key",
      refused && element("p", { class: "state bad", role: "alert" }, "That key was refused."),
      paragraph("It was made by ", code("dohwatch credentials"), ". This tab keeps it until it is closed."),
      element("form", { submit }, field, element("button", { class: "primary" }, "Open")),
    );
    field.focus();
  });
}
