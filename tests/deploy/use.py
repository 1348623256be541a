"""What a user does with a deployed agent."""

import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import msgspec

from harness.processes import wait_for
from tests.deploy.containers import request
from tests.deploy.network import Host
from tests.flows.traffic import tls_connection
from tests.services.agent.helpers import judge, some_flows

NET_RAW, NOTHING = f"{1 << 13:016x}", f"{0:016x}"  # as /proc shows a set of capabilities
PATIENCE_S = 60
CALLERS = 8
MODEL = "paper"


@dataclass(frozen=True)
class Caller:
    host: Host
    credentials: Path | None
    url: str = "https://127.0.0.1:8000"

    def ask(self, path, **options):
        reply = request(self.host, self.url + path, self.credentials, **options)
        return reply and reply.json()

    def classify_through_an_edge(self, edges):
        """Waits until the agent has edges at these addresses, then queues work until some moves."""
        wanted = {"ready": True, "model": MODEL, "edges": {f"{edge}:50051": True for edge in edges}}
        wait_for(lambda: wanted.items() <= self.ask("/readyz").items(), str(wanted), PATIENCE_S)
        flows = some_flows(300)
        body = msgspec.json.encode({"flows": flows, "deadline_ms": 60_000})

        def offloaded():
            with ThreadPoolExecutor(CALLERS) as callers:
                answers = list(callers.map(lambda _: self.ask("/classify", content=body), range(CALLERS)))
            batches = (answer["results"] for answer in answers)
            return next(
                (batch for batch in batches if any(row["placement"] == "edge" for row in batch)), None
            )

        results = wait_for(offloaded, "an answer through an edge", PATIENCE_S)
        expected = [(result.verdict, result.p_dns) for result in judge(MODEL).classify(flows)]
        assert [(result["verdict"], result["p_dns"]) for result in results] == expected

    def assert_answered_locust(self, log):
        """On a busy machine some requests are rightly refused for their deadline, but none for its key."""
        sent, failed = map(int, re.search(r"Aggregated +(\d+) +(\d+)", log).groups())
        assert sent > 0 and failed == 0, log


def finding_on(feed, caller):
    """Sends a DoT connection down a watched link, and waits until the agent shows it."""
    feed.send(tls_connection([80, -120] * 5, sni="dot.example", server=("192.0.2.1", 853)))

    def found():
        return any(finding["sni"] == "dot.example" for finding in caller.ask("/findings")["findings"])

    wait_for(found, "a finding", PATIENCE_S)
