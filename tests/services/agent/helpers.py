import shutil
import socket
import threading
from contextlib import contextmanager
from functools import cache
from random import Random

import httpx
import msgspec
import pytest

from dohwatch.client import Client
from dohwatch.inference.classifier import Classifier
from dohwatch_flows.flow import Flow
from dohwatch_models import bundle
from harness.processes import START_S, Process, wait_for


def some_flows(count, seed=0, longest=80):
    """From one record to several windows, of both transports, some untimed."""
    random = Random(seed)

    def flow(number):
        sizes = [random.choice((1, -1)) * random.randint(30, 600) for _ in range(random.randint(1, longest))]
        times = sorted(random.uniform(0, 5000) for _ in sizes) if number % 4 else None
        return Flow(f"{seed}-{number}", "tcp" if number % 3 else "quic", sizes, times)

    return [flow(number) for number in range(count)]


@cache
def judge(model="compact"):
    return Classifier(bundle.load(model))


def verdicts(results):
    """Results without the account of where they ran."""
    return [
        msgspec.structs.replace(result, placement=msgspec.UNSET, schedule=msgspec.UNSET) for result in results
    ]


def get(url):
    return httpx.get(url, trust_env=False, timeout=30)


def accepts(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def redis_server(port):
    if not shutil.which("redis-server"):
        pytest.skip("needs redis-server")
    with Process("redis-server", "--bind", "127.0.0.1", "--port", port, "--save", "") as server:
        server.until(lambda: accepts(port))
        yield server


class Traffic:
    """Clients that post without a pause or a retry. Every request must get the local answer."""

    def __init__(self, url, clients=4, model="compact", flows=6, later=()):
        """Each answer is wholly that of `model`, or of one of the `later` ones."""
        self.results = []  # of each request's longest flow, which is sure to have a window
        self.errors = []
        self._url = url
        self._stop = threading.Event()
        batches = [some_flows(flows, seed) for seed in range(clients)]
        self._threads = [
            threading.Thread(
                target=self._post, args=(batch, [judge(m).classify(batch) for m in (model, *later)])
            )
            for batch in batches
        ]

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        for thread in self._threads:
            thread.join()
        assert self.errors == []

    def until(self, wanted, count=20, seconds=START_S, model=None):
        """Wait for this many further answers whose placement or reason is the one wanted."""
        first = len(self.results)

        def seen():
            fresh = [result for result in self.results[first:] if model in (None, result.model)]
            return self.errors or sum(wanted in (r.placement, r.schedule.reason) for r in fresh) >= count

        wait_for(seen, f"answers with {wanted!r}", seconds)

    def reasons(self):
        return {result.schedule.reason for result in list(self.results)}

    def _post(self, flows, expected):
        longest = max(range(len(flows)), key=lambda number: len(flows[number].sizes))
        with Client(self._url, retries=0, timeout_s=30) as client:
            while not self._stop.is_set():
                try:
                    results = client.classify(flows, deadline_ms=30_000)
                    assert verdicts(results) in expected
                except Exception as error:
                    self.errors.append(error)
                    return
                self.results.append(results[longest])
