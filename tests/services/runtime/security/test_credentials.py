"""`dohwatch credentials`, and what services make of its folders."""

import asyncio
import json
import shutil
from base64 import b64decode
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import timedelta

import pytest

from dohwatch.client import Client, caller_access
from dohwatch.runtime.security import certificates
from dohwatch.runtime.security.credentials import load_credentials, read_certificate
from dohwatch.runtime.security.issuing import RENEW_WITHIN, issue
from dohwatch.runtime.security.kubernetes import kubernetes_objects
from dohwatch.runtime.security.listening import listen
from dohwatch.runtime.security.redis import connect_redis
from dohwatch.runtime.security.roles import Identity, Role
from dohwatch.runtime.security.rpc import Dialer
from dohwatch.runtime.state import claimed
from dohwatch_common.errors import InputError
from tests.services.command import run
from tests.services.runtime.security.helpers import answers


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def hosts(folder):
    return certificates.hosts_of(read_certificate(folder / "web.crt"))


def test_the_command_makes_private_files_and_secrets_without_the_authority(tmp_path):
    done = run("credentials", tmp_path / "c", "--terminal", "node-1", "--kubernetes")
    assert done.returncode == 0, done.stderr
    assert all(path.stat().st_mode & 0o077 == 0 for path in (tmp_path / "c").glob("*/*"))
    secrets = {
        item["metadata"]["name"]: item["data"]
        for item in json.loads(done.stdout)["items"]
        if item["kind"] == "Secret"
    }
    files = contents(tmp_path / "c")
    assert b64decode(secrets["dohwatch-edge"]["tls.key"]) == files["edge/tls.key"]
    assert b64decode(secrets["dohwatch-terminal-node-1"]["tls.crt"]) == files["terminals/node-1/tls.crt"]
    assert files["authority/ca.key"] not in [b64decode(v) for data in secrets.values() for v in data.values()]
    assert files["edge/redis-password"] not in files["redis/redis.conf"]
    assert files["client/api-key"].decode() not in done.stderr


def test_a_nodes_secret_holds_no_key_of_another_agent_and_a_change_makes_a_new_job(tmp_path):
    def objects(kind):
        items = kubernetes_objects(tmp_path, "registry.example/dohwatch")["items"]
        return {item["metadata"]["name"]: item for item in items if item["kind"] == kind}

    issue(tmp_path, terminals=["a", "b"])
    secrets, jobs = objects("Secret"), objects("Job")
    held = {b64decode(value) for value in secrets["dohwatch-terminal-a"]["data"].values()}
    private = {
        name: content for name, content in contents(tmp_path).items() if name.endswith((".key", "api-key"))
    }
    assert {name for name in private if private[name] in held} == {
        f"terminals/a/{name}" for name in ("tls.key", "web.key", "api-key")
    }
    pods = [job["spec"]["template"]["spec"] for job in jobs.values()]
    assert [(pod["nodeName"], pod["volumes"][0]["secret"]["secretName"]) for pod in pods] == [
        ("a", "dohwatch-terminal-a"),
        ("b", "dohwatch-terminal-b"),
    ]
    (tmp_path / "terminals/b/api-key").unlink()
    issue(tmp_path)
    assert [name in jobs for name in objects("Job")] == [True, False]


def test_another_run_changes_only_what_is_asked_for_or_missing(tmp_path):
    issue(tmp_path, hosts=["one.example"])
    before = {name: content for name, content in contents(tmp_path).items() if "ca.crt" not in name}
    assert issue(tmp_path) == []
    written = issue(tmp_path, hosts=["2001:db8::1"])
    assert [path for path in written if path.name != "ca.crt"] == [tmp_path / "terminal/web.crt"]
    issue(tmp_path, terminals=["site"], edges=["site"], hosts=["site.example"])
    assert {"one.example", "2001:db8::1"} <= hosts(tmp_path / "terminal")
    assert "site.example" in hosts(tmp_path / "terminals/site") - hosts(tmp_path / "terminal")
    assert load_credentials(tmp_path / "edges/site", Role.EDGE).identity == Identity(Role.EDGE, "site")
    (tmp_path / "terminal/api-key").unlink()
    (tmp_path / "cloud/tls.key").unlink()
    issue(tmp_path)
    after = contents(tmp_path)
    changed = {name for name in before if before[name] != after[name]}
    assert changed == {
        "terminal/web.crt",
        "terminal/api-key",
        "client/api-key",
        "cloud/tls.key",
        "cloud/tls.crt",
    }


def test_runs_at_the_same_time_agree(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        assert sum(map(bool, pool.map(issue, [tmp_path] * 4))) == 1


@pytest.mark.parametrize("life", [timedelta(hours=1), RENEW_WITHIN])
def test_an_old_certificate_is_renewed_with_its_key_and_names(tmp_path, monkeypatch, life):
    with monkeypatch.context() as patch:
        patch.setattr(certificates, "LIFE", life)  # counted from yesterday
        issue(tmp_path, terminals=["site"], hosts=["site.example"])
    if life < timedelta(days=1):
        with pytest.raises(InputError, match="expired"):
            load_credentials(tmp_path, Role.EDGE)
    assert {path.name for path in issue(tmp_path)} == {"tls.crt", "web.crt"}
    assert load_credentials(tmp_path / "terminals/site", Role.TERMINAL).identity.name == "site"
    assert "site.example" in hosts(tmp_path / "terminals/site")


def test_an_operators_own_web_certificate_is_left_alone(tmp_path, foreign):
    issue(tmp_path)
    for name in ("web.crt", "web.key"):
        shutil.copy(foreign / "terminal" / name, tmp_path / "terminal")
    assert {path.name for path in issue(tmp_path, hosts=["new.example"])} <= {"ca.crt"}


def test_replacing_keeps_the_names_and_no_secret(tmp_path):
    issue(tmp_path, terminals=["site"], edges=["far"], hosts=["site.example"])
    before = contents(tmp_path)
    assert run("credentials", tmp_path, "--replace").returncode == 0
    after = contents(tmp_path)
    assert after.keys() == before.keys()
    assert set(after.values()).isdisjoint(before.values())
    assert after["client/api-key"] == after["terminal/api-key"]
    assert "site.example" in hosts(tmp_path / "terminals/site")
    assert load_credentials(tmp_path / "edges/far", Role.EDGE).identity == Identity(Role.EDGE, "far")
    assert issue(tmp_path) == []
    with pytest.raises(InputError, match="no credentials to replace"):
        issue(tmp_path / "mistyped", replace=True)


def test_replacing_mends_a_tree_of_two_authorities_and_spares_a_public_certificate(tmp_path, foreign):
    issue(tmp_path)
    shutil.copytree(foreign / "edge", tmp_path / "edge", dirs_exist_ok=True)
    key = certificates.new_key()
    public = certificates.Authority(read_certificate(tmp_path / "cloud/tls.crt"), key)
    own = certificates.pem(public.sign(key, "ours", ["a.example"], certificates.SERVING))
    (tmp_path / "terminal/web.crt").write_bytes(own)
    issue(tmp_path, replace=True)
    assert load_credentials(tmp_path, Role.EDGE).authority == (tmp_path / "authority/ca.crt").read_bytes()
    assert (tmp_path / "terminal/web.crt").read_bytes() == own


def test_a_leaked_certificate_is_turned_away_once_the_authority_is_replaced(tmp_path):
    issue(tmp_path)
    leaked = load_credentials(tmp_path, Role.TERMINAL)
    assert asyncio.run(answers(load_credentials(tmp_path, Role.EDGE), Dialer(Role.EDGE, leaked)))
    issue(tmp_path, replace=True)
    edge, renewed = load_credentials(tmp_path, Role.EDGE), load_credentials(tmp_path, Role.TERMINAL)
    assert not asyncio.run(answers(edge, Dialer(Role.EDGE, replace(leaked, authority=edge.authority))))
    assert asyncio.run(answers(edge, Dialer(Role.EDGE, renewed)))


def test_a_lost_authority_is_not_silently_replaced(tmp_path):
    issue(tmp_path)
    shutil.rmtree(tmp_path / "authority")
    with pytest.raises(InputError, match="lost the authority"):
        issue(tmp_path)


@pytest.mark.parametrize(
    "options",
    [
        {"hosts": ["Edge.dohwatch.internal."]},
        {"hosts": ["*.dohwatch.internal"]},
        {"hosts": ["https://a.example"]},
        {"hosts": ["fe80::1%eth0"]},
        {"terminals": ["../edge"]},
        {"terminals": ["terminal"]},
        {"edges": [""]},
    ],
)
def test_a_bad_name_is_refused_before_anything_is_written(tmp_path, options):
    with pytest.raises(InputError):
        issue(tmp_path, **options)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("replaced", "named"),
    [
        ({"tls.crt": "terminal/tls.crt", "tls.key": "terminal/tls.key"}, "needs the role edge"),
        ({"tls.key": "cloud/tls.key"}, "not the key"),
        ({"tls.key": "client/api-key"}, "key in PEM"),
        ({"tls.crt": "client/api-key"}, "not a PEM certificate"),
        ({"ca.crt": "cloud/tls.crt"}, "not issued by"),
    ],
)
def test_a_wrong_file_is_named_at_the_start(root, tmp_path, replaced, named):
    folder = shutil.copytree(root / "edge", tmp_path / "own")
    for name, source in replaced.items():
        shutil.copy(root / source, folder / name)
    with pytest.raises(InputError, match=named):
        load_credentials(folder, Role.EDGE)


def test_a_wrong_folder_is_refused_with_the_name_of_the_right_one(root):
    with pytest.raises(InputError, match="give the `terminal` folder"):
        load_credentials(root / "client", Role.TERMINAL)
    with pytest.raises(InputError, match="give the `client` folder"):
        caller_access(root / "monitor")


@pytest.mark.parametrize(("caller", "peer"), [(Role.TERMINAL, Role.EDGE), (Role.EDGE, Role.CLOUD)])
def test_only_the_certificate_of_a_role_can_serve_as_it(root, foreign, caller, peer):
    async def reached(pair):
        own = replace(
            load_credentials(root, peer),
            certificate=pair.with_suffix(".crt").read_bytes(),
            private_key=pair.with_suffix(".key").read_bytes(),
        )
        return await answers(own, Dialer(peer, load_credentials(root, caller)))

    async def accepted():
        return [
            pair
            for pair in [*root.glob("*/tls.key"), root / "terminal/web.key", foreign / peer / "tls.key"]
            if await reached(pair)
        ]

    assert asyncio.run(accepted()) == [root / peer / "tls.key"]


@pytest.mark.parametrize(
    "attempt",
    [
        lambda: listen("0.0.0.0", 0, None),
        lambda: listen("::", 0, None),
        lambda: Dialer(Role.EDGE).address("192.0.2.1:50051"),
        lambda: Dialer(Role.CLOUD).address("localhost.example:50052"),
        lambda: connect_redis("redis://192.0.2.1", None),
        lambda: connect_redis("rediss://user:@redis.example", None),
    ],
)
def test_nothing_leaves_loopback_without_credentials(attempt):
    with pytest.raises(InputError, match="--credentials"):
        attempt()


@pytest.mark.parametrize(
    ("given", "spelled"),
    [("localhost:1", "127.0.0.1:1"), ("[0::1]:050", "[::1]:50"), ("Edge_1.Example:5", "edge_1.example:5")],
)
def test_an_address_has_one_spelling(root, given, spelled):
    assert Dialer(Role.EDGE, load_credentials(root, Role.TERMINAL)).address(given) == spelled


@pytest.mark.parametrize("given", ["edge", "edge:0", "edge:65536", "edge:²", "unix:/run/a:1", "a,b:1", ":1"])
def test_a_malformed_address_is_refused(root, given):
    with pytest.raises(InputError):
        Dialer(Role.EDGE, load_credentials(root, Role.TERMINAL)).address(given)


@pytest.mark.parametrize(
    "attempt",
    [
        lambda: connect_redis("redis://:hidden/x@127.0.0.1:port", None),
        lambda: connect_redis("redis://127.0.0.1?hidden=1", None),
        lambda: Client("http://me:hidden"),
        lambda: Client("https://agent.example", key="hidden\nand long enough"),
        lambda: Client("http://agent.example", key="hidden-and-long-enough"),
    ],
)
def test_a_refusal_does_not_quote_a_secret(attempt):
    with pytest.raises(InputError) as refusal:
        attempt()
    assert "hidden" not in str(refusal.value)


def test_a_state_is_private_and_has_one_user_of_each_kind(tmp_path):
    state = tmp_path / "new/state"
    with claimed(state, "agent"), claimed(state, "trainer"):
        assert state.stat().st_mode & 0o077 == 0
        with pytest.raises(InputError, match="another agent"), claimed(state, "agent"):
            pass
    with claimed(state, "agent"):
        pass
