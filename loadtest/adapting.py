"""From two marked false findings to an adapted model on a running agent, and what that costs elsewhere.

usage, as root: python -m loadtest.adapting [--model M] [DATA ...] [--labels FILE]

The agent watches the first recording of lab/unseen, and its false findings are learned two at a time. Recall
is measured on the gate's flows and on DATA. The flows are replayed as packets with their sizes and times.
"""

import argparse
import io
import json
import subprocess
import time
from collections import defaultdict
from functools import partial
from pathlib import Path
from random import Random
from resource import RUSAGE_CHILDREN, getrusage
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from dohwatch.datasets.dataset import Dataset
from dohwatch.datasets.flows import LabelledFlow
from dohwatch.datasets.reading import read_dataset, read_texts
from dohwatch.evaluate.gate import VALIDATION_FLOWS
from dohwatch.evaluate.outcomes import judged
from dohwatch.evaluate.scored import scored_captures
from dohwatch.inference.slices import record_evidence
from dohwatch.rollout.store import FOLDER, BundleStore
from dohwatch.scanning.captures import Scan
from dohwatch_models import bundle
from dohwatch_models.split import SplitModel
from harness.live_link import WATCHED, chunks_of, own_network, replay, settled
from harness.processes import ROOT, SCRIPTS, Process, dohwatch, metrics
from tests.flows.traffic import START, quic_connection, tls_connection
from tests.flows.wire import merged, pcap

_RECORDINGS = "first", "second"
_SPAN_S = 75  # over which an application's connections are spread
_SETTLE_S = 20  # until the agent has judged and stored the last connections


def capture_of(recording: str, only: tuple[str, ...] = ("",)) -> bytes:
    """Each application has its own server. The clients differ between recordings, so no mark covers both."""
    ((_, flows),), _ = read_texts([ROOT / f"lab/unseen/{recording}.jsonl.gz"])
    slices: dict[str, dict[str, list[LabelledFlow]]] = defaultdict(lambda: defaultdict(list))
    for flow in flows:
        application, connection, _ = str(flow.id).split("/")
        slices[application][connection].append(flow)
    random, connections = Random(0), []
    for host, application in enumerate(sorted(slices), 1):
        for port, parts in enumerate(slices[application].values(), 50_000):
            sizes, times_ms = _joined(parts)
            start = START + random.uniform(0, max(_SPAN_S - times_ms[-1] / 1000, 0))
            if application.startswith(only):
                made = quic_connection if parts[0].transport == "quic" else tls_connection
                client, server = f"10.0.{_RECORDINGS.index(recording)}.{host}", f"198.51.100.{host}"
                ends = {"client": (client, port), "server": (server, 443)}
                connections.append(made(sizes, times_ms, sni=f"{application}.example", start=start, **ends))
    return bytes(pcap(merged(*connections)))


def _joined(parts: list[LabelledFlow]) -> tuple[list[int], list[float]]:
    sizes: list[int] = []
    times_ms: list[float] = []
    for part in parts:
        since = times_ms[-1] if times_ms else 0
        sizes += part.sizes or ()
        times_ms += [since + each for each in part.times_ms or ()]
    return sizes, times_ms


def _run(*arguments: object) -> str:
    done = subprocess.run([SCRIPTS / "dohwatch", *map(str, arguments)], capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stderr)
    return done.stdout


def _watch(agent: Process, state: Path, recording: str) -> list[dict[str, Any]]:
    """The findings that the recording adds."""
    earlier = metrics(agent.address)["dohwatch_capture_packets_total"]
    settled(agent, int(earlier) + replay(chunks_of(io.BytesIO(capture_of(recording)))))
    time.sleep(_SETTLE_S)
    rows = map(json.loads, _run("findings", "list", "--format", "jsonl", "--state", state).splitlines())
    network = f"10.0.{_RECORDINGS.index(recording)}."
    return sorted((row for row in rows if row["client_ip"].startswith(network)), key=lambda row: row["sni"])


def _adapt(agent: Process, state: Path, model: str, out: Path) -> str:
    """Runs the two commands, and says how long it took until the agent used the result."""
    began, used = time.monotonic(), sum(getrusage(RUSAGE_CHILDREN)[:2])
    _run("train", "--from", model, "--state", state, "--out", out)
    _run("rollout", "publish", out, "--state", state)
    agent.until(lambda: f"release {BundleStore(state / FOLDER).index.serial} is in force" in agent.log)
    used = sum(getrusage(RUSAGE_CHILDREN)[:2]) - used
    return f"in force after {time.monotonic() - began:.0f} s ({used:.0f} CPU seconds)"


def _recall(model: SplitModel, data: Dataset) -> dict[str, float]:
    """In percent of the connections that can be judged alone, as `scan --no-names` and `classify` do it."""
    found = judged(scored_captures(data, partial(record_evidence, model, None), model.card), model.card)
    return {
        f"{what} {way}": 100 * float(np.isin(verdicts[rows], right).mean())
        for what, right in (("DNS", ["dns", "tunnel"]), ("tunnels", ["tunnel"]))
        for way, verdicts in (("pooled", found.pooled), ("alone", found.alone))
        if (rows := found.long & np.isin(found.label, right)).any()
    }


def _scanned(model: SplitModel, capture: Path) -> set[str | None]:
    return {row.sni for row in Scan(model).read([capture]).rows()}


def _remaining(marked: list[dict[str, Any]], left: set[str | None]) -> str:
    return f"{sum(row['sni'] in left for row in marked)} of the marked ones are left, and {len(left)} in all"


def _load(model: str | Path) -> SplitModel:
    return bundle.require_split(bundle.load(model), "this trial")


def trial(model: str, elsewhere: dict[str, Dataset], folder: Path) -> None:
    state, second, start = folder / "state", folder / "second.pcap", _load(model)
    second.write_bytes(capture_of("second"))
    recurring = _scanned(start, second)
    before = {name: _recall(start, data) for name, data in elsewhere.items()}
    for name, shares in before.items():
        print(f"recall on {name}:", ", ".join(f"{what} {share:.1f}%" for what, share in shares.items()))
    with dohwatch("agent", "--port", 0, "--interface", WATCHED, "--state", state, "--model", model) as agent:
        false = _watch(agent, state, "first")
        print(f"{len(false)} false findings; a scan of the second recording has {len(recurring)}", flush=True)
        if len(false) < 2:
            raise SystemExit("the trial needs two false findings")
        # A finding that does not recur would be gone without any training.
        false = [row for row in false if row["sni"] in recurring]
        marked: list[dict[str, Any]] = []
        for at in range(half := (len(false) + 1) // 2):
            for row in marked:
                _run("findings", "mark", row["alert_id"], "open", "--state", state)
            for row in (marked := [false[at], false[(at + half) % len(false)]]):
                _run("findings", "mark", row["alert_id"], "false", "--state", state)
            took = _adapt(agent, state, model, out := folder / f"adapted-{at}")
            left = _scanned(adapted := _load(out), second)
            print(" and ".join(f"{row['sni']} ({row['verdict']})" for row in marked), took)
            print("  second recording:", _remaining(marked, left))
            for name, data in elsewhere.items():
                changes = (
                    f"{what} {now - before[name][what]:+.1f}" for what, now in _recall(adapted, data).items()
                )
                print(f"  points of recall on {name}:", ", ".join(changes), flush=True)
        left = {row["sni"] for row in _watch(agent, state, "second")}
        print("second recording, live:", _remaining(marked, left))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="*", metavar="DATA", help="labelled flows, or captures with --labels")
    parser.add_argument("--labels", type=Path)
    parser.add_argument("--model", default=bundle.DEFAULT)
    given = parser.parse_args()
    datasets = {"the gate's flows": read_dataset([VALIDATION_FLOWS])}
    if given.data:
        datasets["DATA"] = read_dataset(given.data, given.labels)
    with own_network(), TemporaryDirectory() as temporary:
        trial(given.model, datasets, Path(temporary))
