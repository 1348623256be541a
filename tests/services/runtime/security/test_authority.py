"""What a client that trusts `ca.crt` accepts from the holder of its key."""

import asyncio
import shutil
import ssl
from contextlib import suppress

import pytest
from cryptography.hazmat.primitives import hashes

from dohwatch.runtime.security import certificates
from dohwatch.runtime.security.credentials import load_credentials, read_pair
from dohwatch.runtime.security.issuing import issue
from dohwatch.runtime.security.roles import Role
from dohwatch.runtime.security.rpc import Dialer
from tests.services.command import run
from tests.services.runtime.security.helpers import answers


def shake_hands(pair, trusted, host):
    """With OpenSSL on both sides, in memory."""
    serving = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    serving.load_cert_chain(pair.with_suffix(".crt"), pair.with_suffix(".key"))
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    server = serving.wrap_bio(up, down, server_side=True)
    client = ssl.create_default_context(cafile=trusted).wrap_bio(down, up, server_hostname=host)
    for side in (client, server):
        with suppress(ssl.SSLWantReadError):
            side.do_handshake()
    client.do_handshake()


def signed_for(root, host):
    authority = certificates.Authority(*read_pair(root / "authority/ca.crt", root / "authority/ca.key"))
    key = certificates.new_key()
    (root / "extra.crt").write_bytes(certificates.pem(authority.sign(key, "a", [host], certificates.SERVING)))
    (root / "extra.key").write_bytes(certificates.pem(key))
    return root / "extra"


def assert_refused(root, host):
    with pytest.raises(ssl.SSLCertVerificationError, match="permitted subtree"):
        shake_hands(signed_for(root, host), root / "client/ca.crt", host)


def test_the_authority_vouches_only_for_the_names_of_agents(tmp_path):
    issue(tmp_path, hosts=["sensor.example", "192.0.2.1"])
    issue(tmp_path, terminals=["site"], hosts=["site.example"])
    for host in ("sensor.example", "192.0.2.1", "localhost", "::1"):
        shake_hands(tmp_path / "terminal/web", tmp_path / "client/ca.crt", host)
    shake_hands(tmp_path / "terminals/site/web", tmp_path / "client/ca.crt", "site.example")
    for host in ("bank.example", "my-sensor.example", "192.0.2.2", "2001:db8::1"):
        assert_refused(tmp_path, host)
    shutil.rmtree(tmp_path / "terminals/site")
    issue(tmp_path, replace=True)
    assert_refused(tmp_path, "site.example")


def test_an_unlimited_authority_is_limited_and_old_folders_work_with_new_ones(tmp_path, monkeypatch):
    def as_in_0_3_0(key, _):
        draft = certificates._draft(key, "dohwatch authority", certificates.AUTHORITY_LIFE, authority=True)
        return draft.issuer_name(certificates.AUTHORITY_SUBJECT).sign(key, hashes.SHA256())

    old, new = tmp_path / "old", tmp_path / "new"
    with monkeypatch.context() as patch:
        patch.setattr(certificates, "self_signed", as_in_0_3_0)
        issue(old, terminals=["node.example"], hosts=["sensor.example"])
    shake_hands(signed_for(old, "bank.example"), old / "client/ca.crt", "bank.example")
    assert "give browsers" in run("credentials", shutil.copytree(old, new)).stderr
    assert_refused(new, "bank.example")
    for one, other in ((old, new), (new, old)):
        terminal = one / "terminals/node.example"
        shake_hands(terminal / "web", other / "client/ca.crt", "sensor.example")
        dialer = Dialer(Role.EDGE, load_credentials(terminal, Role.TERMINAL))
        assert asyncio.run(answers(load_credentials(other, Role.EDGE), dialer))
