"""`scan --report FILE`: a scan's findings as one HTML file."""

import os
import shutil
import time
from collections.abc import Iterable, Iterator, Sequence
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

from msgspec import UNSET
from msgspec.structs import replace

from dohwatch.detect.finding import Findings, Summary
from dohwatch.detect.report import ScanCoverage
from dohwatch.detect.result import Connection
from dohwatch.web.document import report_page
from dohwatch_common.errors import InputError
from dohwatch_common.streams import Named, name_of

FORMAT_VERSION = 1  # of the JSON inside a report
_PAGE_START = b"<!doctype html"


class ReportFile:
    """Refuses a bad destination before the scan begins, and leaves an earlier report alone until it ends."""

    def __init__(self, path: Path, sources: Sequence[Named]) -> None:
        self._path = Path(os.path.realpath(path))
        self._sources = [name_of(source) for source in sources]
        self._findings = Findings()
        try:
            if self._path.exists() and not _is_page(self._path):
                # `--report *.pcap` would otherwise cost the first capture.
                raise InputError(f"--report {name_of(path)}: is not an HTML file, so it is not overwritten")
            self._drafts = TemporaryDirectory(dir=self._path.parent, prefix=".dohwatch-")
        except OSError as error:
            raise InputError(f"--report {name_of(path)}: {error.strerror}") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._drafts.cleanup()

    def noting(self, rows: Iterable[Connection]) -> Iterator[Connection]:
        """The same rows, less their samples."""
        for row in rows:
            self._findings.add(row)
            yield replace(row, sample=UNSET)

    def write(self, coverage: ScanCoverage) -> None:
        draft = Path(self._drafts.name, "draft")
        draft.write_bytes(report_html(self._sources, self._findings.summary(coverage)))
        if self._path.exists():  # a report that was private stays so
            shutil.copymode(self._path, draft)
        draft.replace(self._path)


def report_html(sources: list[str], summary: Summary | None) -> bytes:
    """Without a summary it is a blank report, which the agent's page fills in with a scan that it shows."""
    contents = {
        "format": FORMAT_VERSION,
        "dohwatch": version("dohwatch"),
        "written": time.time(),
        "sources": sources,
        "summary": summary,
    }
    return report_page(contents).html


def _is_page(path: Path) -> bool:
    """An empty file counts, since scripts make one with `mktemp`."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_PAGE_START)).lower() in (_PAGE_START, b"")
