"""Makes what is missing from a tree of credentials and renews what is about to expire, or replaces it all."""

import fcntl
import os
import re
import secrets
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta
from hashlib import sha256
from pathlib import Path

from cryptography import x509

from dohwatch.runtime.security import certificates, roles
from dohwatch.runtime.security.addresses import LOOPBACK, checked_host
from dohwatch.runtime.security.certificates import Authority, Key, pem
from dohwatch.runtime.security.credentials import issued_by, read_certificate, read_key, read_pair
from dohwatch.runtime.security.files import read_secret, write_private
from dohwatch.runtime.security.roles import AUTHORITY_FOLDER, CLIENT_FOLDER, MONITOR_FOLDER, Role
from dohwatch_common.errors import InputError

RENEW_WITHIN = timedelta(days=120)
_AUTHORITY_KEY = "ca.key"
_NAME = re.compile(r"[a-z0-9](?:[a-z0-9.-]{0,61}[a-z0-9])?")
_ALWAYS_HOSTS = ("localhost", LOOPBACK, "::1", roles.AGENT_NAME)
_CONNECTING = "+hello +ping +select"
# A terminal only reads: it could otherwise advertise itself as an edge, or unlist the real ones.
_REDIS_RIGHTS = {Role.TERMINAL: "+@read -@dangerous", Role.EDGE: "+@read +@write -@dangerous"}


def issue(
    root: Path,
    *,
    hosts: Sequence[str] = (),
    terminals: Sequence[str] = (),
    edges: Sequence[str] = (),
    replace: bool = False,
) -> list[Path]:
    """Returns the files that it wrote. `hosts` go to the named terminals, or else to the default one.

    With `replace`, the authority and every key and password are new, and only the names stay.
    """
    web_hosts = {_web_host(host) for host in hosts}
    named = {Role.TERMINAL: set(map(_checked_name, terminals)), Role.EDGE: set(map(_checked_name, edges))}
    if replace and not (root / Role.TERMINAL).is_dir():  # a mistyped folder must not pass for a withdrawal
        raise InputError(f"{root} holds no credentials to replace")
    (root / AUTHORITY_FOLDER).mkdir(0o700, parents=True, exist_ok=True)
    lock = os.open(root / AUTHORITY_FOLDER, os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)  # two runs at once would each make an authority
        tree = _Tree(root, web_hosts, replace)
        for role in Role:
            tree.service(root / role, role, role, () if terminals else web_hosts)
        for role, names in named.items():
            for name in sorted(names | {folder.name for folder in named_folders(root, role)}):
                tree.service(root / f"{role}s" / name, role, name, web_hosts if name in names else ())
        tree.callers()
        return tree.written
    finally:
        os.close(lock)


class _Tree:
    def __init__(self, root: Path, web_hosts: set[str], replace: bool) -> None:
        self.written: list[Path] = []
        self._root, self._replace = root, replace
        own = root / AUTHORITY_FOLDER
        hosts = {roles.DOMAIN, *_ALWAYS_HOSTS, *web_hosts, *_certified_web_hosts(root)}
        if self._lacks(own / roles.AUTHORITY):
            # A new authority would silently cut off every service that holds the old one's certificates.
            if not replace and (issued := next(root.glob(f"*/{roles.CERTIFICATE}"), None)):
                raise InputError(
                    f"{own} has lost the authority that issued {issued}; restore it, or give --replace"
                )
            key = self._key(own / _AUTHORITY_KEY)
            self._put(own / roles.AUTHORITY, pem(certificates.self_signed(key, hosts)))
        certificate, key = read_pair(own / roles.AUTHORITY, own / _AUTHORITY_KEY)
        permitted = certificates.permitted_hosts(certificate)
        if certificate.subject == certificates.AUTHORITY_SUBJECT and not hosts <= permitted:
            # The key and the subject stay, so every copy of the old one goes on working for what it covered.
            certificate = certificates.self_signed(key, hosts | permitted)
            self._put(own / roles.AUTHORITY, pem(certificate))
        self._authority = Authority(certificate, key)
        self._metrics_key = self._secret(own / roles.METRICS_KEY)
        self._passwords = {
            role: self._secret(own / f"{role}-{roles.REDIS_PASSWORD}") for role in _REDIS_RIGHTS
        }

    def service(self, folder: Path, role: Role, name: str, web_hosts: Iterable[str]) -> None:
        self._put(folder / roles.AUTHORITY, pem(self._authority.certificate))
        self._certify(folder / roles.CERTIFICATE, name, {role.server_name}, certificates.USAGES[role])
        if role is Role.REDIS:
            self._put(folder / roles.REDIS_CONFIG, self._redis_accounts())
        else:
            self._put(folder / roles.METRICS_KEY, self._metrics_key)
        if role in self._passwords:
            self._put(folder / roles.REDIS_PASSWORD, self._passwords[role])
        if role is Role.TERMINAL:
            self._secret(folder / roles.API_KEY)  # its own, so that one site's key opens no other's agent
            hosts = {*_ALWAYS_HOSTS, *web_hosts}
            self._certify(folder / roles.WEB_CERTIFICATE, "dohwatch agent", hosts, certificates.SERVING)

    def callers(self) -> None:
        api_key = self._secret(self._root / Role.TERMINAL / roles.API_KEY)
        for folder, name, key in (
            (CLIENT_FOLDER, roles.API_KEY, api_key),
            (MONITOR_FOLDER, roles.METRICS_KEY, self._metrics_key),
        ):
            self._put(self._root / folder / roles.AUTHORITY, pem(self._authority.certificate))
            self._put(self._root / folder / name, key)

    def _certify(
        self, path: Path, name: str, hosts: set[str], usages: Sequence[x509.ObjectIdentifier]
    ) -> None:
        current = read_certificate(path) if path.exists() else None
        if current and not self._is_ours(current):
            return  # the operator's own, such as a public certificate for the page
        # A renewal keeps the key, so that only one file changes and no reader meets half a pair.
        key = self._key(path.with_suffix(".key"))
        if current:
            known = certificates.hosts_of(current)
            lasting = current.not_valid_after_utc > datetime.now(UTC) + RENEW_WITHIN
            if lasting and hosts <= known and current.public_key() == key.public_key():
                return
            hosts = hosts | known
        self._put(path, pem(self._authority.sign(key, name, sorted(hosts), usages)))

    def _is_ours(self, certificate: x509.Certificate) -> bool:
        authority = self._authority.certificate
        # All our authorities have one name, so a replacement that was cut short can be run again.
        return certificate.issuer == authority.subject if self._replace else issued_by(certificate, authority)

    def _lacks(self, path: Path) -> bool:
        return path not in self.written if self._replace else not path.exists()

    def _redis_accounts(self) -> bytes:
        lines = ["user default off"] + [
            f"user {role} on #{sha256(self._passwords[role]).hexdigest()} ~dohwatch:* {_CONNECTING} {rights}"
            for role, rights in _REDIS_RIGHTS.items()
        ]
        return "".join(f"{line}\n" for line in lines).encode()

    def _key(self, path: Path) -> Key:
        if self._lacks(path):
            self._put(path, pem(certificates.new_key()))
        return read_key(path)

    def _secret(self, path: Path) -> bytes:
        if self._lacks(path):
            self._put(path, secrets.token_hex(32).encode())
        return read_secret(path).encode()

    def _put(self, path: Path, content: bytes) -> None:
        if path.exists() and path.read_bytes() == content:
            return
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        write_private(path, content)
        self.written.append(path)


def named_folders(root: Path, role: Role) -> list[Path]:
    return sorted(path.parent for path in root.glob(f"{role}s/*/{roles.CERTIFICATE}"))


def _certified_web_hosts(root: Path) -> set[str]:
    paths = (folder / roles.WEB_CERTIFICATE for folder in (root / Role.TERMINAL, *root.glob("terminals/*")))
    found = (read_certificate(path) for path in paths if path.exists())
    ours = (each for each in found if each.issuer == certificates.AUTHORITY_SUBJECT)
    return {host for each in ours for host in certificates.hosts_of(each)}


def _checked_name(name: str) -> str:
    if not _NAME.fullmatch(name):
        raise InputError(f"{name!r} is no name: use up to 63 small letters, digits, dots and hyphens")
    if name in list(Role):
        raise InputError(f"the name {name!r} is taken by the default folder")
    return name


def _web_host(text: str) -> str:
    host = checked_host(text).rstrip(".")
    if host.endswith(f".{roles.DOMAIN}"):  # an agent's certificate with an edge's name could serve as one
        raise InputError(f"names under {roles.DOMAIN} are reserved for roles")
    return host
