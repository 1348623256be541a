// Node's TLS, HTTP/1.1 and HTTP/2 servers, relaying to the origin.
const fs = require("node:fs");
const http = require("node:http");
const http2 = require("node:http2");
const https = require("node:https");
const net = require("node:net");
const tls = require("node:tls");

const [alpn, address, port, originPort, pemFile, version, tickets, ciphers] = process.argv.slice(2);
const pem = fs.readFileSync(pemFile);
const origin = { host: "127.0.0.1", port: +originPort };
const options = {
  key: pem,
  cert: pem,
  maxVersion: `TLSv${version}`,
  ciphers: `TLS_AES_128_GCM_SHA256:TLS_AES_256_GCM_SHA384:${ciphers}`,
  secureOptions: +tickets ? 0 : require("node:crypto").constants.SSL_OP_NO_TICKET,
  noDelay: true,
};

function relayRequest(request, response) {
  const inner = http.request({ ...origin, method: request.method, path: request.url }, (answer) => {
    const { connection, "keep-alive": keepAlive, "transfer-encoding": encoding, ...headers } = answer.headers;
    answer.pipe(response.writeHead(answer.statusCode, headers));
  });
  request.pipe(inner.on("error", console.error));
}

function relayStream(outer) {
  const inner = net.connect({ ...origin, noDelay: true }).on("error", console.error);
  outer.on("error", console.error).pipe(inner).pipe(outer);
}

const createWebServer = { "http/1.1": https.createServer, h2: http2.createSecureServer }[alpn];
const server = createWebServer ? createWebServer(options, relayRequest) : tls.createServer(options, relayStream);
server.listen(+port, address);
