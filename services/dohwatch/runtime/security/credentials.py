"""One service's folder of credentials, checked before anything depends on it."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from dohwatch.runtime.security import roles
from dohwatch.runtime.security.certificates import Key, identity_of, pem
from dohwatch.runtime.security.files import read, read_secret
from dohwatch.runtime.security.roles import Identity, Role
from dohwatch_common.errors import InputError


@dataclass(frozen=True)
class Credentials:
    folder: Path
    identity: Identity
    expires: datetime
    authority: bytes = field(repr=False)
    certificate: bytes = field(repr=False)
    private_key: bytes = field(repr=False)
    https_on_loopback: bool = False

    def secret(self, name: str) -> str:
        return read_secret(self.folder / name)


def load_credentials(folder: Path | None, role: Role) -> Credentials | None:
    """None without a folder: the service then keeps to loopback."""
    if folder is None:
        return None
    if (folder / role).is_dir():  # the folder that `dohwatch credentials` was given
        folder = folder / role
    authority = read_certificate(folder / roles.AUTHORITY)
    path = folder / roles.CERTIFICATE
    if not path.exists():
        raise InputError(f"{path} is missing: give the `{role}` folder that `dohwatch credentials` makes")
    certificate, key = read_pair(path, folder / roles.PRIVATE_KEY)
    identity = identity_of(certificate)
    if identity is None or identity.role is not role:
        found = identity.role if identity else "none"
        raise InputError(f"{path}: this service needs the role {role}, and the certificate's is {found}")
    if not issued_by(certificate, authority):
        raise InputError(f"{path}: not issued by {folder / roles.AUTHORITY}")
    expires = min(certificate.not_valid_after_utc, authority.not_valid_after_utc)
    return Credentials(folder, identity, expires, pem(authority), pem(certificate), pem(key))


def read_certificate(path: Path) -> x509.Certificate:
    content = read(path)
    try:
        return x509.load_pem_x509_certificate(content)
    except ValueError:
        raise InputError(f"{path}: not a PEM certificate") from None


def read_key(path: Path) -> Key:
    content = read(path)
    try:
        key = load_pem_private_key(content, None)
    except (ValueError, TypeError):
        key = None
    if not isinstance(key, Key):
        raise InputError(f"{path}: not an unencrypted elliptic-curve key in PEM")
    return key


def read_pair(path: Path, key_path: Path) -> tuple[x509.Certificate, Key]:
    certificate, key = read_certificate(path), read_key(key_path)
    if certificate.public_key() != key.public_key():
        raise InputError(f"{key_path}: not the key of {path.name}")
    if (end := certificate.not_valid_after_utc) < datetime.now(UTC):
        raise InputError(f"{path}: expired on {end:%Y-%m-%d}; `dohwatch credentials` renews it")
    return certificate, key


def issued_by(certificate: x509.Certificate, authority: x509.Certificate) -> bool:
    try:
        certificate.verify_directly_issued_by(authority)
    except (ValueError, TypeError, InvalidSignature):
        return False
    return True
