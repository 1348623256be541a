"""gRPC between roles: mutual TLS with credentials, and plain text on loopback without."""

from dataclasses import dataclass
from typing import Any

import grpc
from cryptography import x509

from dohwatch.runtime.security.addresses import LOOPBACK, checked_host, is_loopback, joined
from dohwatch.runtime.security.certificates import identity_of
from dohwatch.runtime.security.credentials import Credentials
from dohwatch.runtime.security.listening import NEEDS_CREDENTIALS, listen
from dohwatch.runtime.security.roles import Identity, Role
from dohwatch_common.errors import InputError

MAX_MESSAGE_BYTES = 16 << 20
_SIZES = (
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.max_send_message_length", MAX_MESSAGE_BYTES),
)
# By default a second edge on the same port would start without complaint and take half the connections.
SERVER_OPTIONS = (
    *_SIZES,
    ("grpc.so_reuseport", 0),
    # By default, the stream of a peer that vanished without a word would stay open for two hours.
    ("grpc.keepalive_time_ms", 30_000),
)
CHANNEL_OPTIONS = (
    *_SIZES,
    ("grpc.enable_http_proxy", 0),
    ("grpc.enable_retries", 0),
    # A new channel then starts afresh, without the last one's back-off of up to two minutes.
    ("grpc.use_local_subchannel_pool", 1),
)


def open_port(server: grpc.aio.Server, host: str, port: int, credentials: Credentials | None) -> str:
    """Returns `HOST:PORT` as bound. Each handler must still `require` its caller's role."""
    # gRPC would report a taken port in many words, and without the cause.
    with listen(host, port, credentials) as trial:
        host = trial.getsockname()[0]
    if credentials is None:
        return joined(host, server.add_insecure_port(joined(host, port)))
    tls = grpc.ssl_server_credentials(
        [(credentials.private_key, credentials.certificate)], credentials.authority, require_client_auth=True
    )
    return joined(host, server.add_secure_port(joined(host, port), tls))


async def require(context: grpc.aio.ServicerContext[Any, Any], *allowed: Role) -> Identity | None:
    """The caller, or None on a plain loopback port. Ends the call if the caller has another role."""
    proof = context.auth_context()
    if b"ssl" not in proof.get("transport_security_type", ()):
        return None
    (certificate,) = proof["x509_pem_cert"]
    identity = identity_of(x509.load_pem_x509_certificate(certificate))
    if identity is None or identity.role not in allowed:
        await context.abort(grpc.StatusCode.PERMISSION_DENIED, f"this needs the role {' or '.join(allowed)}")
    return identity


@dataclass(frozen=True)
class Dialer:
    """Reaches the servers of one role, and accepts no other's certificate."""

    peer: Role
    credentials: Credentials | None = None

    def address(self, text: str) -> str:
        """`HOST:PORT` in one spelling, if this process may talk to it."""
        host, _, port = text.rpartition(":")
        if not host or not (port.isascii() and port.isdigit() and len(port) <= 5 and 0 < int(port) < 65536):
            raise InputError(f"{self.peer} {text!r} is not HOST:PORT")
        host = checked_host(host)
        if self.credentials is None and not is_loopback(host):
            raise InputError(f"{self.peer} {text!r} {NEEDS_CREDENTIALS}")
        return joined(LOOPBACK if host == "localhost" else host, int(port))

    def channel(self, address: str) -> grpc.aio.Channel:
        target = f"dns:///{self.address(address)}"  # or gRPC would read a host called `unix` as a scheme
        if (own := self.credentials) is None:
            return grpc.aio.insecure_channel(target, CHANNEL_OPTIONS)
        tls = grpc.ssl_channel_credentials(own.authority, own.private_key, own.certificate)
        fixed_name = ("grpc.ssl_target_name_override", self.peer.server_name)
        return grpc.aio.secure_channel(target, tls, (*CHANNEL_OPTIONS, fixed_name))
