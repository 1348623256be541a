"""How fast filters answer with 10,000 and with 100,000 findings stored.

usage: python -m loadtest.findings

Each filter selects the same findings from both stores. The others are ordinary DNS of other hosts, earlier.
"""

import asyncio
import time
from base64 import b64encode
from ipaddress import ip_address
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from msgspec.json import encode
from msgspec.structs import replace

import dohwatch
from dohwatch.detect.finding import MAX_FINDINGS, Finding, finding_id
from dohwatch.detect.finding_filter import FindingFilter, parse_filter
from dohwatch.detect.lists import Sanctions
from dohwatch.detect.marks import WideMarking
from dohwatch.detect.sample import SAMPLE_RECORDS, sample_of
from dohwatch.monitor.alerts.tracker import AlertTracker, TrackedFinding
from dohwatch.monitor.live_store import LiveStore
from dohwatch.monitor.store import StateFile
from dohwatch.runtime.text import aligned
from harness.live_link import DEMO

SIZES = (10_000, 100_000)
_NOW, _APART_S, _SERVERS_A_CLIENT, _REPEATS = 1_800_000_000, 20, 5, 51


def _community_id(number: int) -> str:
    return f"1:{b64encode(number.to_bytes(20)).decode()}"


FILTERS: dict[str, dict[str, str]] = {
    "one host": {"host": "10.0.0.7"},
    "a /24": {"host": "10.0.1.0/24"},
    "the last hour": {"since": str(_NOW - 3600)},
    "an hour of yesterday": {"since": str(_NOW - 90_000), "until": str(_NOW - 86_400)},
    "one status": {"status": "false"},
    "a Community ID": {"community_id": _community_id(77)},
    "the first 100 of all": {"limit": "100"},
    "the first 100 of a /8": {"host": "10.0.0.0/8", "limit": "100"},
}


def store_findings(file: StateFile, numbers: range) -> None:
    sample = sample_of([120, -480] * (SAMPLE_RECORDS // 2), range(SAMPLE_RECORDS))
    example = replace(next(row for row in dohwatch.scan(DEMO) if row.verdict == "dns"), sample=sample)
    changed = {}
    for number in numbers:
        client, server = divmod(number, _SERVERS_A_CLIENT)
        ts = _NOW - number * _APART_S
        ends = {"client_ip": str(ip_address("10.0.0.0") + client), "server_ip": f"192.0.2.{server}"}
        row = replace(example, **ends, ts=ts - 10, last_ts=ts, community_id=_community_id(number))
        finding = Finding(finding_id(row))
        finding.add(row)
        changed[finding.id] = encode(TrackedFinding(finding, ts))
    file.save(changed, None, _NOW)


def _cpu_ms(file: StateFile, wanted: FindingFilter) -> float:
    start = time.process_time()
    file.select(wanted, _NOW).encoded()
    return 1000 * (time.process_time() - start)


async def _longest_turn_ms(file: StateFile) -> float:
    """The most CPU time of all threads between two turns of the event loop, during the longest answer."""
    store = LiveStore(file, AlertTracker(1, 1), Sanctions())
    answer, longest = asyncio.ensure_future(store.select(FindingFilter(limit=MAX_FINDINGS))), 0.0
    while not answer.done():
        start = time.process_time()
        await asyncio.sleep(0.001)
        longest = max(longest, time.process_time() - start)
    await store.close()
    return 1000 * longest


def main() -> None:
    table = [[name] for name in ("CPU ms (findings)", *FILTERS, "longest wait of the event loop", "file, MB")]
    with TemporaryDirectory() as folder:
        file = StateFile(Path(folder))
        file.create()
        file.mark_widely(WideMarking(status="false", client="10.0.0.0/26", server="192.0.2.1"), _NOW)
        for stored, size in zip((0, *SIZES), SIZES, strict=False):
            store_findings(file, range(stored, size))
            column = [f"{size:,} stored"]
            for wanted in (parse_filter(parameters.items()) for parameters in FILTERS.values()):
                cost = median(_cpu_ms(file, wanted) for _ in range(_REPEATS))
                column.append(f"{cost:.2f} ({len(file.select(wanted, _NOW).findings):,})")
            wait = median(asyncio.run(_longest_turn_ms(file)) for _ in range(7))
            column += [f"{wait:.0f}", f"{file.path.stat().st_size / 1e6:.0f}"]
            table = [[*line, cell] for line, cell in zip(table, column, strict=True)]
    print(*aligned(table), sep="\n")


if __name__ == "__main__":
    main()
