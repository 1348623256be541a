"""The cloud signs each release, so that an edge can pass one on to agents but cannot make one up."""

from contextlib import suppress

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from dohwatch.rollout.store import Proof, Release
from dohwatch.runtime.security.certificates import Key, identity_of
from dohwatch.runtime.security.credentials import Credentials, issued_by
from dohwatch.runtime.security.roles import Role
from dohwatch_common.errors import InputError

_SCHEME = ec.ECDSA(SHA256())


def sign(release: Release, credentials: Credentials) -> Proof:
    key = load_pem_private_key(credentials.private_key, None)
    assert isinstance(key, Key)
    return Proof(credentials.certificate, key.sign(_statement(release), _SCHEME))


def is_ours(proof: Proof, credentials: Credentials) -> bool:
    """Whether the authority that this service trusts issued the proof's certificate."""
    try:
        return issued_by(*map(x509.load_pem_x509_certificate, (proof.certificate, credentials.authority)))
    except ValueError:
        return False


def verify(release: Release, proof: Proof, credentials: Credentials) -> None:
    if is_ours(proof, credentials):
        certificate = x509.load_pem_x509_certificate(proof.certificate)
        identity, key = identity_of(certificate), certificate.public_key()
        # Not against the clock: a release stays good for as long as it is the latest.
        in_time = release.serial <= certificate.not_valid_after_utc.timestamp() * 1000
        if (
            identity
            and identity.role is Role.CLOUD
            and in_time
            and isinstance(key, ec.EllipticCurvePublicKey)
        ):
            with suppress(InvalidSignature):
                key.verify(proof.signature, _statement(release), _SCHEME)
                return
    raise InputError("the cloud has not signed it")


def _statement(release: Release) -> bytes:
    return f"dohwatch release {release.serial} {release.digest}".encode()
