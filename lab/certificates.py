"""A certificate authority that lives for one run, and its servers' certificates."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cache
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from dohwatch_models.simulation.draw import size
from lab.draw import word
from lab.scenario import Visit

_AUTHORITY = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "dohwatch lab")])


@cache
def rsa_key() -> rsa.RSAPrivateKey:
    """One for all runs: making a key costs as much as a whole run."""
    return rsa.generate_private_key(65537, 2048)


@dataclass(frozen=True)
class Identity:
    chain: Path
    key: Path
    both: Path


class Authority:
    def __init__(self, folder: Path) -> None:
        self.key = ec.generate_private_key(ec.SECP256R1())
        self.path = folder / "ca.pem"
        is_authority = x509.BasicConstraints(ca=True, path_length=None)
        signs_certificates = x509.KeyUsage(False, False, False, False, False, True, False, False, False)
        self.path.write_bytes(self._sign(_AUTHORITY, self.key, is_authority, signs_certificates))

    def issue(self, visit: Visit) -> Identity:
        rng = visit.rng("certificate")
        key = rsa_key() if visit.tls.rsa else ec.generate_private_key(ec.SECP256R1())
        names = [visit.name, *(f"{word(rng, 4, 20)}.example" for _ in range(size(rng, 1, 60)))]
        subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, visit.name)])
        serves = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH])
        leaf = self._sign(subject, key, x509.SubjectAlternativeName(map(x509.DNSName, names)), serves)
        chain = leaf + self.path.read_bytes()
        secret = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
        identity = Identity(*(self.path.with_name(f"{visit.name}.{end}") for end in ("crt", "pkcs8", "pem")))
        identity.chain.write_bytes(chain)
        identity.key.write_bytes(secret)
        identity.both.write_bytes(chain + secret)
        return identity

    def _sign(
        self,
        subject: x509.Name,
        key: rsa.RSAPrivateKey | ec.EllipticCurvePrivateKey,
        *extensions: x509.ExtensionType,
    ) -> bytes:
        now, day = datetime.now(UTC), timedelta(days=1)
        builder = x509.CertificateBuilder(
            _AUTHORITY, subject, key.public_key(), x509.random_serial_number(), now - day, now + day
        )
        signer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self.key.public_key())
        for extension in (*extensions, signer, x509.SubjectKeyIdentifier.from_public_key(key.public_key())):
            builder = builder.add_extension(extension, critical=isinstance(extension, x509.BasicConstraints))
        return builder.sign(self.key, hashes.SHA256()).public_bytes(Encoding.PEM)
