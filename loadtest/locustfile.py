"""Replays flows at a fixed arrival rate, however slowly the agent answers.

    dohwatch flows capture.pcap > flows.jsonl
    locust -f loadtest/locustfile.py -H http://127.0.0.1:8000 --headless -u 200 -r 200 -t 30s \\
        --flows flows.jsonl --rate 200

Users share one timetable, so give enough of them to cover the requests in flight. Latency counts from the
moment at which a request was due to be sent: a stalled agent cannot hide by holding up its clients.

A 429 is how the agent protects its deadlines, so it counts as a refusal and not as a failure. The statistics
have a row for each outcome, and the log ends with the shares of refusals, deadlines met and offloads.
"""

import gc
import json
import logging
import ssl
import time
from argparse import ArgumentParser
from itertools import count, cycle, islice
from math import inf
from pathlib import Path
from typing import Any, NamedTuple

from locust import FastHttpUser, events, task
from locust.env import Environment
from locust.exception import StopUser

LEAD_S = 0.1  # for the users to start before the first request is due
LOCAL, OFFLOADED, REFUSED, FAILED = (
    "answered by the agent",
    "answered through an edge",
    "refused (429)",
    "failed",
)


class Sample(NamedTuple):
    due_s: float  # since the start
    latency_ms: float
    status: int
    offloaded: bool


class Timetable:
    def __init__(self, options: Any) -> None:
        lines = Path(options.flows).read_text().splitlines()
        flows = cycle(line for line in lines if line.strip())
        batches = (",".join(islice(flows, options.flows_per_request)) for _ in lines[:1000])
        self.deadline_ms = options.deadline_ms or inf
        deadline = json.dumps(options.deadline_ms or None)
        self.bodies = cycle([f'{{"flows":[{batch}],"deadline_ms":{deadline}}}' for batch in batches])
        self.started = time.monotonic() + LEAD_S
        self.seconds = options.seconds or inf
        self.unanswered, self.finished = 0, False
        self.samples: list[Sample] = []
        self._rate, self._numbers = options.rate, count()

    def next_due_s(self) -> float:
        return next(self._numbers) / self._rate if self._rate else max(time.monotonic() - self.started, 0)

    def summary(self) -> str:
        answered = [sample for sample in self.samples if sample.status == 200]
        refused = sum(sample.status == 429 for sample in self.samples)
        in_time = sum(sample.latency_ms <= self.deadline_ms for sample in answered)
        sent = max(len(self.samples), 1)
        return (
            f"Of {len(self.samples):,} requests, {in_time / sent:.1%} met their deadline and "
            f"{refused / sent:.1%} were refused. "
            f"Offload share: {sum(sample.offloaded for sample in answered) / max(len(answered), 1):.1%}."
        )


timetable: Timetable


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("--flows", default="flows.jsonl", help="JSONL, as `dohwatch flows` writes it")
    parser.add_argument(
        "--rate", type=float, default=200, help="requests a second; 0 is as fast as the users can"
    )
    parser.add_argument("--seconds", type=float, default=0, help="send only the requests due in this time")
    parser.add_argument("--flows-per-request", type=int, default=16)
    parser.add_argument("--deadline-ms", type=float, default=100, help="0 is none")
    parser.add_argument(
        "--credentials",
        env_var="DOHWATCH_CREDENTIALS",
        default="",
        help="the `client` folder that `dohwatch credentials` made, for an agent off loopback",
    )
    parser.add_argument("--samples", default="", help="write each request's outcome to this JSON file")


def check(environment: Environment, **_: object) -> None:
    options: Any = environment.parsed_options
    if not Path(options.flows).is_file():
        raise SystemExit(f"{options.flows}: no such file; give --flows, as `dohwatch flows` writes them")


def start(environment: Environment) -> None:
    global timetable
    gc.unfreeze()
    gc.collect()  # which closes the connections of an earlier run's users
    gc.freeze()  # a pause to walk locust's own heap would count as the agent's latency
    timetable = Timetable(environment.parsed_options)


def save(environment: Environment) -> None:
    options: Any = environment.parsed_options
    if options.samples:
        Path(options.samples).write_text(json.dumps(timetable.samples))


def summarise(**_: object) -> None:
    logging.getLogger("dohwatch").info(timetable.summary())


hooks: Any = events
hooks.init_command_line_parser.add_listener(add_options)
hooks.init.add_listener(check)
hooks.test_start.add_listener(start)
hooks.test_stop.add_listener(save)
hooks.test_stop.add_listener(summarise)


class Terminal(FastHttpUser):
    def __init__(self, environment: Environment) -> None:
        options: Any = environment.parsed_options
        if options.credentials:
            folder = Path(options.credentials)
            trust = ssl.create_default_context(cafile=folder / "ca.crt")
            self.insecure, self.ssl_context_factory = False, lambda **_: trust
            self.default_headers = {"Authorization": f"Bearer {(folder / 'api-key').read_text().strip()}"}
        super().__init__(environment)

    @task
    def classify(self) -> None:
        due_s = timetable.next_due_s()
        if due_s >= timetable.seconds:
            if not (timetable.unanswered or timetable.finished):
                timetable.finished = True
                save(self.environment)
            raise StopUser
        timetable.unanswered += 1
        due = timetable.started + due_s
        time.sleep(max(due - time.monotonic(), 0))
        headers = {"Content-Type": "application/json"}
        with self.client.post(
            "/classify", next(timetable.bodies), headers=headers, catch_response=True
        ) as reply:
            latency_ms = (time.monotonic() - due) * 1000
            offloaded = b'"placement":"edge"' in (reply.content or b"")
            outcome = {200: OFFLOADED if offloaded else LOCAL, 429: REFUSED}.get(reply.status_code, FAILED)
            reply.request_meta.update(name=outcome, response_time=latency_ms)
            if outcome == REFUSED:
                reply.success()
            timetable.samples.append(Sample(due_s, latency_ms, reply.status_code, offloaded))
        timetable.unanswered -= 1
