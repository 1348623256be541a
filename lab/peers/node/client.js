// Node's https and http2 clients. The line protocol is described in lab/clients/peers.py.
const http2 = require("node:http2");
const https = require("node:https");
const readline = require("node:readline");

function overHttp1() {
  const agent = new https.Agent({ keepAlive: true, maxSockets: 4 });
  return {
    close: () => agent.destroy(),
    send: (method, url, headers, body) =>
      new Promise((resolve, reject) => {
        const request = https.request(url, { method, headers, agent }, (response) =>
          resolve([response.statusCode, response]),
        );
        request.on("error", reject).end(body);
      }),
  };
}

function overHttp2(origin, pingSeconds) {
  const session = http2.connect(origin).on("error", console.error);
  const pings = pingSeconds && setInterval(() => session.destroyed || session.ping(() => {}), pingSeconds * 1000);
  return {
    close: () => {
      clearInterval(pings);
      session.close();
    },
    send: (method, url, headers, body) =>
      new Promise((resolve, reject) => {
        const stream = session.request({ ":method": method, ":path": url.pathname + url.search, ...headers });
        stream.on("response", (head) => resolve([head[":status"], stream]));
        stream.on("error", reject).on("close", () => reject(new Error("closed")));
        if (body) stream.end(body);
      }),
  };
}

const connections = new Map();

readline.createInterface({ input: process.stdin }).on("line", async (line) => {
  const [id, key, alpn, ping, method, address, encoded, ...rest] = line.split("\t");
  if (method === "CLOSE") return connections.get(key)?.close();
  const url = new URL(address);
  if (!connections.has(key)) connections.set(key, alpn === "http/1.1" ? overHttp1() : overHttp2(url.origin, +ping));
  const headers = {};
  for (let i = 0; i < rest.length; i += 2) headers[rest[i]] = rest[i + 1];
  const answer = (status, body) => console.log(`${id}\t${status}\t${body.toString("base64")}`);
  try {
    const body = encoded ? Buffer.from(encoded, "base64") : undefined;
    const [status, stream] = await connections.get(key).send(method, url, headers, body);
    answer(status, Buffer.concat(await stream.toArray()));
  } catch (error) {
    answer(0, Buffer.from(String(error)));
  }
});
