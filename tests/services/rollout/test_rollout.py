"""A real cloud, edge and agents, under load. `Traffic` fails on any refused request or mixed answer."""

from contextlib import ExitStack

import pytest

from dohwatch.rollout.store import FOLDER, BundleStore
from dohwatch.runtime.security.issuing import issue
from harness.processes import dohwatch, free_port, metrics, wait_for
from tests.services.agent.helpers import Traffic, get
from tests.services.command import run
from tests.services.rollout.bundles import COMPACT, PAPER, variant


@pytest.fixture
def start():
    with ExitStack() as stack:
        yield lambda *arguments: stack.enter_context(dohwatch(*arguments))


def test_a_bundle_reaches_agents_under_load_survives_restarts_and_is_rolled_back(start, tmp_path):
    issue(keys := tmp_path / "keys")
    cloud_port, edge_port = free_port(), free_port()

    def service(name, *options):
        return start(name, "--credentials", keys, "--state", tmp_path / name, *options)

    def start_edge():
        return service("edge", "--port", edge_port, "--cloud", f"127.0.0.1:{cloud_port}")

    offloading = ("--port", 0, "--policy", "edge", "--edge", f"127.0.0.1:{edge_port}")
    cloud, edge = service("cloud", "--port", cloud_port), start_edge()
    taker, other = (
        service("agent", *offloading, "--take-bundles"),
        start("agent", *offloading, "--credentials", keys),
    )
    assert cloud.address
    with Traffic(taker.address, 2, later=["paper"]) as traffic, Traffic(other.address, 1) as untold:
        traffic.until("edge", model="compact")
        assert run("rollout", "publish", "paper", "--state", tmp_path / "cloud").returncode == 0
        traffic.until("edge", model="paper")
        untold.until("edge", model="compact")
    assert get(f"{taker.address}/readyz").json()["model"] == "paper"

    for process in (cloud, edge, taker):
        process.kill()
    taker = service("agent", *offloading, "--take-bundles")
    with Traffic(taker.address, 2, "paper") as traffic:
        traffic.until("no edge available")
        edge = start_edge()
        traffic.until("edge")

    with Traffic(taker.address, 2, "paper", later=["compact"]) as traffic:
        assert run("rollout", "back", "--state", tmp_path / "cloud").returncode == 0
        service("cloud", "--port", cloud_port)
        traffic.until("edge", model="compact")
    assert (
        metrics(taker.address)["dohwatch_release"] == BundleStore(tmp_path / "cloud" / FOLDER).current.serial
    )
    assert "Traceback" not in taker.log + edge.log


def test_an_edge_serves_the_replaced_bundle_and_its_own_beside_the_new_one(start, tmp_path):
    bundles = BundleStore(tmp_path / FOLDER)
    bundles.publish(PAPER)
    edge = start("edge", "--port", 0, "--state", tmp_path)
    slow = start("agent", "--port", 0, "--policy", "edge", "--edge", edge.address, "--model", "paper")
    with Traffic(slow.address, 2, "paper") as traffic:
        traffic.until("edge")
        second = bundles.publish(variant(tmp_path / "second", {"notes.txt": b"another hash"}))
        wait_for(lambda: f"release {second.serial} is in force" in edge.log, "the edge to swap")
        traffic.until("edge")
        assert "edge refused" not in traffic.reasons()
        bundles.publish(COMPACT)
        traffic.until("no edge available")


@pytest.mark.parametrize("command", [("agent", "--take-bundles"), ("edge", "--cloud", "127.0.0.1:1")])
def test_taking_bundles_needs_somewhere_to_keep_them(command, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", "/dev/null")
    done = run(*command, "--port", 0)
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)
    assert "--state" in done.stderr
