"""X.509: a private authority, what it signs, and what a certificate says of its holder."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address, ip_network

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from dohwatch.runtime.security.roles import Identity, Role

Key = ec.EllipticCurvePrivateKey

_AUTHORITY_NAME = "dohwatch authority"
AUTHORITY_SUBJECT = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, _AUTHORITY_NAME)])
AUTHORITY_LIFE = timedelta(days=3650)
LIFE = timedelta(days=397)  # the longest that every browser accepts
_CLOCK_SKEW = timedelta(days=1)

SERVING = (ExtendedKeyUsageOID.SERVER_AUTH,)
_CALLING = (ExtendedKeyUsageOID.CLIENT_AUTH,)
# Beside its name, this is what keeps a terminal's certificate from serving as an edge's.
USAGES = {Role.TERMINAL: _CALLING, Role.EDGE: SERVING + _CALLING, Role.CLOUD: SERVING, Role.REDIS: SERVING}


@dataclass(frozen=True)
class Authority:
    certificate: x509.Certificate
    key: Key

    def sign(
        self, key: Key, name: str, hosts: Iterable[str], usages: Iterable[x509.ObjectIdentifier]
    ) -> x509.Certificate:
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self.key.public_key())
        return (
            _draft(key, name, LIFE, authority=False)
            .issuer_name(self.certificate.subject)
            .add_extension(issuer, critical=False)
            .add_extension(x509.SubjectAlternativeName(map(_general_name, hosts)), critical=False)
            .add_extension(x509.ExtendedKeyUsage(usages), critical=False)
            .sign(self.key, hashes.SHA256())
        )


def new_key() -> Key:
    return ec.generate_private_key(ec.SECP256R1())


def self_signed(key: Key, hosts: Iterable[str]) -> x509.Certificate:
    """An authority that can vouch only for these addresses, these names and the names below them.

    Constraints leave a kind of name free if they list none of it, so `hosts` must hold both kinds.
    """
    permitted = [
        x509.IPAddress(ip_network(name.value)) if isinstance(name, x509.IPAddress) else name
        for name in map(_general_name, sorted(hosts))
    ]
    return (
        _draft(key, _AUTHORITY_NAME, AUTHORITY_LIFE, authority=True)
        .issuer_name(AUTHORITY_SUBJECT)
        .add_extension(x509.NameConstraints(permitted, None), critical=True)
        .sign(key, hashes.SHA256())
    )


def permitted_hosts(authority: x509.Certificate) -> set[str]:
    """As `self_signed` was given them. Empty for an authority without constraints."""
    return {
        str(getattr(name.value, "network_address", name.value))
        for extension in authority.extensions
        if isinstance(extension.value, x509.NameConstraints)
        for name in extension.value.permitted_subtrees or ()
    }


def pem(item: Key | x509.Certificate) -> bytes:
    if isinstance(item, x509.Certificate):
        return item.public_bytes(serialization.Encoding.PEM)
    return item.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )


def hosts_of(certificate: x509.Certificate) -> set[str]:
    return {
        str(name.value)
        for extension in certificate.extensions
        if isinstance(extension.value, x509.SubjectAlternativeName)
        for name in extension.value
    }


def identity_of(certificate: x509.Certificate) -> Identity | None:
    """None unless it states exactly one role and one name."""
    roles = [role for role in Role if role.server_name in hosts_of(certificate)]
    names = certificate.subject.get_attributes_for_oid(NameOID.COMMON_NAME)
    return Identity(roles[0], str(names[0].value)) if len(roles) == len(names) == 1 else None


def _general_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _draft(key: Key, name: str, life: timedelta, *, authority: bool) -> x509.CertificateBuilder:
    start = datetime.now(UTC) - _CLOCK_SKEW
    usage = x509.KeyUsage(
        digital_signature=not authority,
        key_cert_sign=authority,
        crl_sign=authority,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    return (
        x509.CertificateBuilder()
        .subject_name(x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)]))
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(start)
        .not_valid_after(start + life)
        .add_extension(x509.BasicConstraints(authority, 0 if authority else None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )
