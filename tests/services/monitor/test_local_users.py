"""Who may read and mark the findings of an agent on loopback."""

import os
import socket
import sys
from contextlib import ExitStack, contextmanager

import httpx
import pytest

from dohwatch.client import Client
from dohwatch.runtime.security.local_users import connected_user, local_access
from dohwatch.web.app import PUBLIC
from dohwatch_common.errors import InputError
from harness.processes import Process
from tests.flows.live.wiring import send
from tests.services.agent.helpers import some_flows
from tests.services.command import rows_of
from tests.services.monitor.test_agent import look_up, watching

SUDOER, ANALYST, STRANGER = 61001, 61002, 61003


@contextmanager
def as_user(user, url):
    """A URL whose requests reach the agent from a process of that user."""
    port = url.rpartition(":")[2]
    imports = "import asyncio, encodings.idna, os; from loadtest.relay import relay"
    with Process(
        sys.executable, "-c", f"{imports}; os.setuid({user}); asyncio.run(relay({port}, 0))"
    ) as relay:
        yield f"http://{relay.address}"


def ask(url, method="GET", **options):
    return httpx.request(method, url, trust_env=False, timeout=60, **options)


def test_other_users_need_the_key_for_all_that_shows_or_marks_findings(network, tmp_path):
    with watching("--state", tmp_path, env={"SUDO_UID": str(SUDOER)}) as agent, ExitStack() as stack:
        sudoer, analyst, stranger = (
            stack.enter_context(as_user(user, agent.address)) for user in (SUDOER, ANALYST, STRANGER)
        )
        send(look_up("10.0.0.1"))
        id_ = agent.alert_for("10.0.0.1")["id"]
        assert id_ in ask(f"{sudoer}/findings").text

        routes = ask(f"{stranger}/openapi.json").json()["paths"]
        let_in = {
            path.split("/")[1]
            for path, methods in (routes | {"/": ["GET"], "/session": ["GET", "POST"]}).items()
            for method in methods
            if ask(stranger + path.replace("{alert_id}", id_), method, json={"status": "false"}).status_code
            != 401
        }
        assert let_in == {"classify", "scans", "healthz", "readyz", "metrics"} <= PUBLIC
        assert "10.0.0.1" not in ask(f"{stranger}/metrics").text
        assert ask(f"{stranger}/findings", headers={"Authorization": f"Bearer {'0' * 64}"}).status_code == 401
        with Client(stranger) as client:
            assert len(client.classify(some_flows(2))) == 2

        key = tmp_path / "api-key"
        (row,) = rows_of("findings", "list", "--agent", analyst.removeprefix("http://"), "--credentials", key)
        assert (row["alert_id"], row["status"]) == (id_, "open")

        assert "Sign in" in ask(analyst, headers={"Sec-Fetch-Site": "none"}).text
        signed_in = ask(f"{analyst}/session", "POST", auth=("", key.read_text()))
        session = {"Cookie": signed_in.headers["Set-Cookie"].partition(";")[0]}
        assert ask(
            f"{analyst}/findings/{id_}", "POST", json={"status": "handled"}, headers=session
        ).is_success
        assert ask(f"{stranger}/findings", headers=session).status_code == 401


def test_the_key_is_private_and_lasts_and_a_damaged_one_is_refused(tmp_path):
    first, second = (local_access(tmp_path, None, PUBLIC) for _ in range(2))
    assert first.key == second.key == (tmp_path / "api-key").read_bytes()
    assert (tmp_path / "api-key").stat().st_mode & 0o077 == 0
    (tmp_path / "api-key").write_text("")
    with pytest.raises(InputError, match="delete that file"):
        local_access(tmp_path, None, PUBLIC)


@pytest.mark.parametrize(("host", "family"), [("127.0.0.1", socket.AF_INET), ("::1", socket.AF_INET6)])
def test_a_client_that_has_hung_up_or_never_was_is_nobody_and_not_root(host, family):
    with socket.create_server((host, 0), family=family) as listener:
        server = listener.getsockname()[:2]
        with socket.create_connection(server) as connection:
            client = connection.getsockname()[:2]
            assert connected_user(client, server) == os.geteuid()
        assert connected_user(client, server) is None
        assert connected_user(server, (host, 1)) is None
