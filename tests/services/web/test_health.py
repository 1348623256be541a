"""The page of an agent in trouble, which must not look healthy."""

import re
import shutil
import signal
from contextlib import ExitStack

import httpx
import msgspec
import pytest
from playwright.sync_api import expect

from harness.processes import Process, dohwatch, free_port
from tests.services.agent.helpers import accepts, some_flows
from tests.services.web.browser import opened


def test_a_freeze_a_lost_edge_refusals_and_a_restart_all_show(browser):
    if not shutil.which("redis-server"):
        pytest.skip("needs redis-server")
    with ExitStack() as stack:
        start, port = stack.enter_context, free_port()
        store = start(Process("redis-server", "--bind", "127.0.0.1", "--port", port, "--save", ""))
        store.until(lambda: accepts(port))
        redis = "--redis", f"redis://127.0.0.1:{port}"
        edge = start(dohwatch("edge", "--port", 0, "--model", "paper", *redis))
        command = "agent", "--port", free_port(), "--model", "paper", *redis
        agent = start(dohwatch(*command, "--policy", "edge"))
        http = start(httpx.Client(base_url=agent.address, trust_env=False, timeout=60))
        page = start(opened(browser, agent.address))
        banners, status = page.get_by_role("alert"), page.locator("#status")

        flows = some_flows(50)

        def classify(deadline_ms):
            body = msgspec.json.encode({"flows": flows, "deadline_ms": deadline_ms})
            return http.post("/classify", content=body).status_code

        expect(status).to_contain_text(f"{edge.address}in use")
        assert classify(60_000) == 200

        healthy = status.locator(".state.good").evaluate("node => getComputedStyle(node).color")
        agent.popen.send_signal(signal.SIGSTOP)
        expect(banners).to_contain_text("The agent does not answer")
        expect(status.locator(".state.good")).not_to_have_css("color", healthy)
        agent.popen.send_signal(signal.SIGCONT)
        expect(banners).not_to_contain_text("does not answer")

        edge.kill()
        expect(banners).to_contain_text("No edge is in use")
        expect(status).to_contain_text(f"{edge.address}not in use")

        page.reload()  # so that the page's first counts are not zero
        expect(status).to_contain_text("Edge 100.0%")
        agent.kill()
        assert start(dohwatch(*command)).address
        assert [classify(deadline_ms) for deadline_ms in [60_000] * 2 + [0.01] * 198] == [200] * 2 + [
            429
        ] * 198
        expect(status).to_contain_text(
            re.compile("Edge 0.0%Local 100.0%.*Answered1.0%Refused as too busy99.0%")
        )
        expect(banners).to_contain_text("The agent refused or failed 99.0% of its requests")
