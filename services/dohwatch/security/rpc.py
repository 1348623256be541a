"""gRPC between roles: mutual TLS with credentials, and plain text on loopback without."""

from dataclasses import dataclass
from typing import Any

import grpc
from cryptography import x509

from dohwatch.security.addresses import LOOPBACK, checked_host, is_loopback, joined
from dohwatch.security.certificates import identity_of
from dohwatch.security.credentials import Credentials
from dohwatch.security.listening import NEEDS_CREDENTIALS, listen
from dohwatch.security.roles import Identity, Role
from dohwatch.serving.wire import CHANNEL_OPTIONS
from dohwatch_common.errors import InputError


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
