// The lines that a reader copies into other programs. A name from traffic enters one only if it is a plain host name.

const HOST_NAME = /^\w[\w-]*(\.[\w-]+)*$/;
const HOST_AND_PORT = /^(\w[\w.-]*|\[[\da-f:.]+\]):\d+$/i;

/** Selects all of the finding's connections, over each transport that it used. */
function displayFilter({ client_ip: client, server_ip: server, server_port: port, transports, domain }) {
  const ip = client.includes(":") ? "ipv6" : "ip";
  const protocols = [...new Set(transports.map((transport) => (transport === "tcp" ? "tcp" : "udp")))].sort();
  const ports = protocols.map((protocol) => `${protocol}.port==${port}`).join(" || ");
  const terms = [`${ip}.addr==${client}`, !domain && `${ip}.addr==${server}`, protocols.length > 1 ? `(${ports})` : ports];
  // A tunnel in plain DNS can pass through several resolvers, and some of its answers repeat no question.
  if (domain && HOST_NAME.test(domain)) terms.push(`(lower(dns.qry.name) contains "${domain}" || !dns.qry.name)`);
  return terms.filter(Boolean).join(" && ");
}

/** Null if the allow-list would not silence it: a tunnel, or a connection through a proxy. */
function allowLine({ verdict, allowed, target, client_ip: client, server_ip: server }) {
  return verdict === "dns" && !allowed && !target ? `${client},${server}` : null;
}

/** Null unless a probe could settle something. It asks under the name that the client used. */
function probeCommand(finding) {
  const { target, transport, server_ip: address, server_port: port } = finding;
  if (!["suspected", "unlisted"].includes(kindOf(finding)) || transport === "udp" || finding.basis === "content") return null;
  if (target) return HOST_AND_PORT.test(target) ? `dohwatch probe '${target}'` : null;
  const name = finding.sni ?? finding.looked_up;
  const named = name && HOST_NAME.test(name) && name.includes(".");
  return `dohwatch probe '${named ? `${name}:${port} at ${address}` : serverAddress(finding)}'`;
}
