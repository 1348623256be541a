"""Turns recorded runs into labelled flows, with the same meter that scans users' captures."""

import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

import msgspec
import numpy as np

from dohwatch_flows.addresses import address_text
from dohwatch_flows.meter import Meter
from dohwatch_models.features import MIN_JUDGED, MIN_SCORED
from lab.recorded import captures_in, outcomes_in, replace_compressed
from lab.scenario import Label, Outcome
from lab.workloads.catalog import WORKLOADS

FORMAT_VERSION = 1
MOST_SLICES = 3


class Row(msgspec.Struct):
    """A valid flow, with the fields that training reads beside it."""

    id: str
    source: str
    capture: int
    server: int
    slice: int
    label: Label
    protocol: str | None
    tool: str | None
    client_stack: str
    server_stack: str
    wire: str
    scenario: str
    transport: str
    sizes: list[int]
    times_ms: list[float]
    format: int = FORMAT_VERSION


def rows_of(outcome: Outcome, capture: Path) -> Iterator[Row]:
    """The first slices of each connection of each visit that worked."""
    scenario = outcome.scenario
    usable = {
        visit.address: number
        for number, visit in enumerate(scenario.visits)
        if not outcome.failures[number] and not visit.is_plain
    }
    for slices in Meter(max_flows=1024).read_all([capture]):
        flows = slices.flows
        for index, facts in enumerate(slices.facts):
            number = usable.get(address_text(facts["server_ip"].tobytes()))
            records = slice(flows.offsets[index], flows.offsets[index + 1])
            if number is None or facts["slice"] >= MOST_SLICES or flows.lengths[index] < MIN_SCORED:
                continue
            visit = scenario.visits[number]
            yield Row(
                id=f"{scenario.name}/{facts['connection']}/{facts['slice']}",
                source=f"lab/{visit.client}",
                capture=zlib.crc32(scenario.name.encode()),  # stays the same as the recording grows
                server=number,
                slice=int(facts["slice"]),
                label=visit.label,
                protocol=visit.protocol,
                tool=WORKLOADS[visit.workload].tool,
                client_stack=visit.client,
                server_stack=visit.server,
                wire=visit.wire,
                scenario=visit.workload,
                transport="quic" if flows.quic[index] else "tcp",
                sizes=flows.sizes[records].tolist(),
                times_ms=np.round(flows.times_ms[records] - flows.times_ms[records][0], 1).tolist(),
            )


def export_flows(runs: Path, out: Path) -> str:
    """Replace `out` in one step, and return a report of what it holds and what was left out."""
    outcomes = outcomes_in(runs)
    rows = [row for run in captures_in(runs, outcomes) for row in rows_of(*run)]
    replace_compressed(out, msgspec.json.Encoder().encode_lines(rows))
    return "\n".join([*_failures(outcomes), *_counts(rows)])


def _failures(outcomes: list[Outcome]) -> Iterator[str]:
    failed: defaultdict[str, list[str]] = defaultdict(list)
    for outcome in outcomes:
        for visit, failure in zip(outcome.scenario.visits, outcome.failures, strict=True):
            if failure:
                failed[f"{visit.client} to {visit.server}: {failure[:70]!r}"].append(outcome.scenario.name)
    for cause, names in sorted(failed.items()):
        yield f"failed {len(names):3} x {cause} (as in {names[0]})"
    visits = sum(len(outcome.failures) for outcome in outcomes)
    minutes = sum(outcome.cpu_seconds for outcome in outcomes) / 60
    dropped = sum(map(len, failed.values()))
    yield f"{len(outcomes)} runs, {visits} visits, {dropped} failed, {minutes:.1f} CPU minutes"


def _counts(rows: list[Row]) -> Iterator[str]:
    rows = [row for row in rows if not row.slice]
    judged = Counter((row.label, row.transport) for row in rows if len(row.sizes) >= MIN_JUDGED)
    for (label, transport), count in sorted(Counter((row.label, row.transport) for row in rows).items()):
        long = f"{judged[label, transport]} of {MIN_JUDGED}+ records"
        yield f"{label} over {transport}: {count} connections, {long}"
