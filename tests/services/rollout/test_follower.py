"""A follower, and a source that may say anything."""

import asyncio
import hashlib

import grpc
import pytest

from dohwatch.rollout import follower as following
from dohwatch.rollout.follower import MAX_AHEAD_MS, Follower
from dohwatch.rollout.signing import sign
from dohwatch.rollout.store import BundleStore, Release, serial_now
from dohwatch.runtime.process import background
from dohwatch.runtime.security.credentials import load_credentials
from dohwatch.runtime.security.issuing import issue
from dohwatch.runtime.security.roles import Role
from dohwatch.runtime.security.rpc import Dialer
from dohwatch_proto import rollout_pb2, rollout_pb2_grpc
from tests.services.rollout.bundles import COMPACT, files_of, variant, with_other_answers


class Source(rollout_pb2_grpc.BundlesServicer):
    def __init__(self, files, serial=None, signer=None):
        self.files = files
        release = Release(serial or serial_now(), hashlib.sha256(files["manifest.json"]).hexdigest())
        self.said = rollout_pb2.Release(**release._asdict())
        if signer:
            proof = sign(release, signer)
            self.said.certificate, self.said.signature = proof.certificate, proof.signature
        self.asked = self.fetched = 0

    async def Current(self, request, context):
        self.asked += 1
        return self.said

    async def Fetch(self, request, context):
        self.fetched += 1
        for name, content in self.files.items():
            yield rollout_pb2.FilePart(name=name, content=content)


@pytest.fixture(autouse=True)
def eager(monkeypatch):
    monkeypatch.setattr(following, "ASK_S", 0.01)
    monkeypatch.setattr(following, "ANSWER_S", 60)


@pytest.fixture
def bundles(tmp_path):
    return BundleStore(tmp_path / "state" / "bundles")


def follow(bundles, *sources, credentials=None):
    """The names of the models put to use, and the count of refusals, once each source was asked thrice."""
    used = []

    async def run():
        servers, channels = [], {}
        for source in sources:
            servers.append(server := grpc.aio.server())
            rollout_pb2_grpc.add_BundlesServicer_to_server(source, server)
            address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
            await server.start()
            channels[address] = Dialer(Role.EDGE).channel(address)
        follower = Follower(
            bundles, lambda: channels, lambda models: used.append(models[0].name), credentials, both=False
        )
        async with asyncio.timeout(60), background(follower.run()):
            while any(source.asked < 3 for source in sources):  # noqa: ASYNC110
                await asyncio.sleep(0.01)
        for server, channel in zip(servers, channels.values(), strict=True):
            await channel.close()
            await server.stop(None)
        return follower.refusals

    return used, asyncio.run(run())


def altered(source, name, content):
    source.files = source.files | {name: content}
    return source


FAULTS = {
    "a changed file": lambda _: altered(Source(files_of(COMPACT)), "tail.onnx", b"changed"),
    "another manifest": lambda tmp: altered(
        Source(files_of(COMPACT)), "manifest.json", files_of(variant(tmp, name="other"))["manifest.json"]
    ),
    "a missing file": lambda _: Source({n: c for n, c in files_of(COMPACT).items() if n != "head.onnx"}),
    "a path for a name": lambda _: altered(Source(files_of(COMPACT)), "../../../escaped", b""),
    "too many files": lambda _: Source(files_of(COMPACT) | {f"f{n}": b"" for n in range(100)}),
    "other answers": lambda tmp: Source(files_of(with_other_answers(tmp))),
    "a date far ahead": lambda _: Source(files_of(COMPACT), serial_now() + 2 * MAX_AHEAD_MS),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_faulty_release_is_refused_once_and_leaves_nothing_behind(bundles, tmp_path, fault):
    assert follow(bundles, FAULTS[fault](tmp_path / "made")) == ([], 1)
    assert [path for path in tmp_path.rglob("*") if path.is_file() and path.parent.name != "made"] == []


def test_a_release_that_one_edge_spoils_is_taken_from_another(bundles):
    sound = Source(files_of(COMPACT))
    spoilt = altered(Source(files_of(COMPACT), sound.said.serial), "tail.onnx", b"changed")
    assert follow(bundles, spoilt, sound) == (["compact"], 1)


def test_the_latest_release_wins_and_a_stale_edge_does_not_undo_it(bundles, tmp_path):
    old, new = (Source(files_of(variant(tmp_path / "v", name=f"v{n}")), n) for n in (1, 2))
    assert follow(bundles, new, old) == (["v2"], 0)
    assert (old.fetched, new.fetched) == (0, 1)


def test_a_rollback_needs_no_download(bundles, tmp_path):
    bundles.publish(COMPACT)
    latest = bundles.publish(variant(tmp_path / "v2", name="v2"))
    source = Source(files_of(COMPACT), latest.serial + 1)
    assert follow(bundles, source) == (["v2", "compact"], 0)
    assert source.fetched == 0


def test_a_copy_damaged_on_disk_is_not_used_but_fetched_again(bundles):
    release = bundles.publish(COMPACT)
    (bundles.folder_of(release) / "tail.onnx").write_bytes(b"rotten")
    assert follow(bundles) == ([], 0)
    assert follow(bundles, Source(files_of(COMPACT), release.serial)) == (["compact"], 0)


def test_with_credentials_only_the_clouds_own_signature_will_do(bundles, tmp_path):
    ours, theirs, files = tmp_path / "ours", tmp_path / "theirs", files_of(COMPACT)
    for folder in (ours, theirs):
        issue(folder)
    cloud, terminal = load_credentials(ours, Role.CLOUD), load_credentials(ours, Role.TERMINAL)
    redated = Source(files, signer=cloud)
    redated.said.serial += 1
    signers = None, load_credentials(ours, Role.EDGE), load_credentials(theirs, Role.CLOUD)
    forged = [redated, *(Source(files, signer=signer) for signer in signers)]
    assert follow(bundles, *forged, credentials=terminal) == ([], 4)
    assert follow(bundles, Source(files, signer=cloud), credentials=terminal) == (["compact"], 0)


def test_a_new_authority_undoes_what_a_stolen_certificate_released(bundles, tmp_path):
    root = tmp_path / "credentials"
    issue(root)
    stolen, later = load_credentials(root, Role.CLOUD), serial_now() + MAX_AHEAD_MS // 2
    forged = Source(files_of(variant(tmp_path / "v", name="forged")), later, stolen)
    assert follow(bundles, forged, credentials=load_credentials(root, Role.EDGE)) == (["forged"], 0)
    issue(root, replace=True)
    edge, true = (
        load_credentials(root, Role.EDGE),
        Source(files_of(COMPACT), 1, load_credentials(root, Role.CLOUD)),
    )
    forged.asked = 0
    assert follow(bundles, true, forged, credentials=edge) == (["forged", "compact"], 1)
    assert bundles.index.proof.certificate == true.said.certificate  # which agents will ask for
