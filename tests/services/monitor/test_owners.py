"""Real sockets, in a network namespace of the test's own."""

import asyncio
import os
import shutil
import socket
import subprocess
import threading
from contextlib import ExitStack
from pathlib import Path

import pytest
from msgspec.json import decode, encode

from dohwatch.detect.finding import MAX_OWNERS, Finding, Owner
from dohwatch.monitor import owners
from dohwatch.monitor.alerts.bodies import SHIPPED, Template, default_body
from dohwatch.monitor.alerts.records import alert_of, eve_line
from dohwatch.monitor.alerts.tracker import PendingAlert
from dohwatch.monitor.owners import OwnerFinder
from dohwatch_flows.addresses import community_id, packed
from harness.live_link import WATCHED, ip
from harness.processes import wait_for
from tests.services.monitor.alerts.samples import NOW, row

PORT = 853


@pytest.fixture
def stack(network):
    ip(f"address add 10.0.0.1/24 dev {WATCHED}")
    with ExitStack() as stack:
        stack.enter_context(socket.create_server(("", PORT), family=socket.AF_INET6, dualstack_ipv6=True))
        yield stack


def finding_of(sock, client="10.0.0.1", server="10.0.0.1", finding=None, verdict="dns"):
    finding, port = finding or Finding("1"), sock.getsockname()[1]
    id_ = community_id(packed(client), port, packed(server), PORT, sock.type == socket.SOCK_DGRAM)
    finding.add(
        row(verdict, port=port, client_ip=client, server_ip=server, server_port=PORT, community_id=id_)
    )
    return finding


def named(*findings, finder=None):
    asyncio.run((finder or OwnerFinder()).name(findings))
    return [finding.row().owners for finding in findings]


def handed_to(stack, sock, program="sleep"):
    """The process that then holds the socket alone."""
    child = stack.enter_context(subprocess.Popen([program, "600"], pass_fds=[sock.fileno()]))
    stack.callback(child.kill)
    sock.close()
    name = Path(f"/proc/{child.pid}/comm")  # which changes a moment after `Popen` returns
    wait_for(lambda: name.read_bytes()[:-1] == os.fsencode(Path(program).name), "its name")
    return child


@pytest.mark.parametrize(
    ("family", "address", "kind", "connects"),
    [
        (socket.AF_INET, "10.0.0.1", socket.SOCK_STREAM, "10.0.0.1"),
        (socket.AF_INET6, "::1", socket.SOCK_STREAM, "::1"),
        (socket.AF_INET6, "10.0.0.1", socket.SOCK_STREAM, "::ffff:10.0.0.1"),
        (socket.AF_INET, "10.0.0.1", socket.SOCK_DGRAM, "10.0.0.1"),
        (socket.AF_INET, "10.0.0.1", socket.SOCK_DGRAM, None),
        (socket.AF_INET6, "::1", socket.SOCK_DGRAM, None),
    ],
)
def test_the_clients_process_is_named_and_neither_the_server_nor_a_neighbour(
    stack, family, address, kind, connects
):
    sock, neighbour = (stack.enter_context(socket.socket(family, kind)) for _ in range(2))
    for each in (sock, neighbour):
        each.connect((connects, PORT)) if connects else each.bind(("", 0))
    finding, child = finding_of(sock, address, address), handed_to(stack, sock)
    assert named(finding) == [[Owner(0, "root", child.pid, "sleep", os.path.realpath(shutil.which("sleep")))]]


def test_a_closed_connection_and_another_hosts_with_the_same_port_have_no_owner(stack):
    with socket.create_connection(("10.0.0.1", PORT)) as sock:
        closed = finding_of(sock)
    unconnected = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
    unconnected.bind(("", 0))
    assert named(closed, finding_of(unconnected, client="10.0.0.2")) == [[], []]


def test_a_tunnel_has_its_own_owner_which_outlasts_the_connection(stack):
    finder, (ordinary, tunnel) = OwnerFinder(), (socket.create_connection(("10.0.0.1", PORT)) for _ in "12")
    finding = finding_of(tunnel, finding=finding_of(stack.enter_context(ordinary)), verdict="tunnel")
    child = handed_to(stack, tunnel)
    (before,) = named(finding, finder=finder)
    child.kill(), child.wait()
    assert named(finding, finder=finder) == [before]
    assert {each.verdict: each.owners[0].pid for each in finding.row().timeline} == {
        "dns": os.getpid(),
        "tunnel": child.pid,
    }


def test_a_hostile_process_name_stays_text_in_the_store_and_in_every_alert(stack, tmp_path):
    program = shutil.copy(shutil.which("sleep"), tmp_path / os.fsdecode(b'<@all>\n\x1b\xff"`'))
    finding = finding_of(sock := socket.create_connection(("10.0.0.1", PORT)))
    child = handed_to(stack, sock, program)
    ((owner,),) = named(finding)
    assert (owner.process, owner.executable) == (name := r'<@all>\n\x1b\xff"`', f"{tmp_path}/{name}")
    assert decode(encode(finding), type=Finding).period.owners == [owner]

    alert = alert_of(finding, PendingAlert("new", "medium", finding.example), NOW, "sensor")
    metadata = decode(eve_line(alert))["alert"]["metadata"]
    assert metadata["dohwatch_owners"] == [f"{name} (pid {child.pid}, user root)"]
    chats = (Template(path.stem)(alert).decode() for path in SHIPPED.glob("*.json"))
    for text in (decode(default_body(alert))["text"], *chats):
        assert "held by %3C%40all%3E%5Cn" in text


def test_a_search_that_hangs_holds_up_no_alert_and_one_without_cpu_time_is_made_later(stack, monkeypatch):
    finding = finding_of(stack.enter_context(socket.create_connection(("10.0.0.1", PORT))))
    finder, answered = OwnerFinder(), threading.Event()
    with monkeypatch.context() as patch:
        patch.setattr(owners, "SEARCH_CPU_S", 0)
        assert named(finding, finder=finder) == [[]]
    monkeypatch.setattr(owners, "CPU_SHARE", 1000)
    monkeypatch.setattr(owners, "PATIENCE_S", 0.05)
    monkeypatch.setattr(owners, "user_name", lambda _: answered.wait(60) and "late")
    assert [named(finding, finder=finder) for _ in range(2)] == [[[]]] * 2
    answered.set()
    assert wait_for(lambda: named(finding, finder=finder)[0], "the owner")[0].user == "late"


def test_a_program_that_restarts_keeps_one_entry_and_the_list_is_bounded():
    (finding := Finding("1")).add(row())
    for pid, name in enumerate(["dig", "dig", *map(str, range(2 * MAX_OWNERS)), "dig"]):
        finding.period.add_owner(Owner(1000, None, pid, name))
    assert len(finding.period.owners) == MAX_OWNERS
    assert str(finding.period.owners[0]) == f"dig (pid {pid}, uid 1000)"


@pytest.mark.parametrize("turns", range(2))
def test_a_cancel_that_comes_with_the_result_is_not_lost(turns):
    (finding := Finding("1")).add(row())

    async def cancelled():
        finder = OwnerFinder()
        task = asyncio.create_task(finder.name([finding]))
        await asyncio.sleep(0)
        finder._thread.shutdown()  # the result now waits for the loop
        for _ in range(turns):
            await asyncio.sleep(0)
        in_time = task.cancel()
        await asyncio.wait([task])
        return in_time, task.cancelled()

    assert asyncio.run(cancelled()) == (True, True)
