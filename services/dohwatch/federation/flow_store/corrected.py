"""Every connection in an agent's state that a user has corrected, by a mark or with `label set`."""

from collections.abc import Iterator
from pathlib import Path
from time import time

from dohwatch.detect.finding import Finding, Status
from dohwatch.detect.marks import is_known_resolver, label_of
from dohwatch.federation.flow_store import store
from dohwatch.federation.flow_store.labels import read_corrected
from dohwatch.federation.flow_store.recorder import plain_name
from dohwatch.federation.flow_store.store import CorrectedConnection, Correction, Ends
from dohwatch.monitor.store import StateFile


def corrected_in(state: Path) -> list[CorrectedConnection]:
    """Those that findings keep, and those of `--keep-flows`. A correction counts before a mark."""
    file, folder = StateFile(state), state / store.FOLDER
    has_store = (folder / store.FILE).is_file()
    corrections = store.corrections(folder) if has_store else []
    findings = file.with_statuses(time(), marked_only=not corrections) if file.path.exists() else []
    # What was false as DNS and has become a tunnel since is open again, and must not be taught as false.
    still_marked = {finding.id for finding, status in findings if status != "open"}
    kept = read_corrected(folder, still_marked) if has_store else []
    known = {each.ends.community_id for each in kept}
    excerpts = (each for finding, status in findings for each in _of_finding(finding, status, corrections))
    return [*kept, *(each for each in excerpts if each.ends.community_id not in known)]


def _of_finding(
    finding: Finding, status: Status, corrections: list[Correction]
) -> Iterator[CorrectedConnection]:
    for verdict, excerpts in finding.excerpts.items():
        row = finding.examples[verdict]
        marked = label_of(status, verdict, known_resolver=is_known_resolver(row))
        for each in excerpts:
            ends = Ends(
                row.client_ip, row.server_ip, row.server_port, plain_name(each.sni), each.community_id
            )
            latest = next((fix for fix in reversed(corrections) if fix.ends.picks(ends)), None)
            if label := latest.label if latest else marked:
                number = latest.number if latest else None
                yield CorrectedConnection(ends, label, number, each.quic, each.sizes, each.times_ms)
