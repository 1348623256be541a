"""gRPC's own stack as a client and a front: each request is a unary call."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import grpc

from lab.draw import word
from lab.messages import Request, Send
from lab.site import Site


def _method(site: Site) -> tuple[str, str]:
    rng = site.visit.rng("grpc method")
    return f"{word(rng, 4, 20)}.v1.{word(rng, 4, 14)}", word(rng, 3, 16)


async def front(site: Site) -> None:
    async def answer(body: bytes, _: object) -> bytes:
        return (await site.origin.respond(Request(body))).body

    service, method = _method(site)
    handlers: dict[str, Any] = {method: grpc.unary_unary_rpc_method_handler(answer)}
    # gRPC starts its threads here, and they will open the client's sockets too.
    with site.stage.client.entered():
        server = site.stage.keep(
            grpc.aio.server(handlers=[grpc.method_handlers_generic_handler(service, handlers)])
        )
    pair = (site.identity.key.read_bytes(), site.identity.chain.read_bytes())
    server.add_secure_port(site.endpoint, grpc.ssl_server_credentials([pair]))
    await server.start()


@asynccontextmanager
async def client(site: Site) -> AsyncIterator[Send]:
    credentials = grpc.ssl_channel_credentials(site.stage.authority.path.read_bytes())
    options = [("grpc.ssl_target_name_override", site.visit.name), ("grpc.use_local_subchannel_pool", 1)]
    async with grpc.aio.secure_channel(site.endpoint, credentials, options) as channel:
        call: grpc.aio.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(
            "/{}/{}".format(*_method(site))
        )

        async def send(request: Request) -> bytes:
            own = [(name, text) for name, text in request.headers.items() if name.startswith(("x-", "auth"))]
            return await call(request.body, metadata=grpc.aio.Metadata(*own))

        yield send
