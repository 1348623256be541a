// Requests to the agent. Paths are relative, so that the page works behind a proxy's prefix.

const PATIENCE_MS = 30_000;

/** Resolves to a reply with a status of 2xx or 304. Any other becomes an error with the agent's own words. */
async function ask(path, { signal = AbortSignal.timeout(PATIENCE_MS), ...options } = {}) {
  // Unlike the document's own URL, `location` never holds a name and key, with which a fetch is refused.
  const reply = await fetch(new URL(path, location.href), { cache: "no-store", signal, ...options }).catch(() => {
    throw new Error("the agent does not answer");
  });
  if (reply.ok || reply.status === 304) return reply;
  const { detail = `the agent answered with status ${reply.status}` } = await reply.json().catch(() => ({}));
  throw Object.assign(new Error(detail), { status: reply.status });
}

const askJson = async (path, options) => (await ask(path, options)).json();
