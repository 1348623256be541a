"""A scan's findings as Suricata EVE records, like those that an agent would have written."""

import socket
from collections.abc import Iterable, Iterator
from pathlib import Path

from dohwatch.detect.finding import Findings
from dohwatch.detect.result import FOUND, Connection
from dohwatch.monitor.alerts.records import alert_of, eve_line
from dohwatch.monitor.alerts.sinks import STANDARD_OUTPUT, Appender, Undelivered
from dohwatch.monitor.alerts.tracker import PendingAlert
from dohwatch_common.errors import InputError


class EveFile:
    def __init__(self, path: Path) -> None:
        """A place that cannot be written is refused now, before the scan's work."""
        if path == STANDARD_OUTPUT:
            raise InputError("--eve needs a file or a named pipe, since a scan's rows go to stdout")
        self._append, self._findings = Appender(path), Findings()

    def noting(self, rows: Iterable[Connection]) -> Iterator[Connection]:
        for row in rows:
            if row.verdict in FOUND and not row.allowed:
                self._findings.add(row)
            yield row

    def write(self) -> int:
        """One record a finding, at the capture's time. Returns how many connections found no room."""
        findings, sensor = self._findings.ranked(), socket.gethostname()
        for finding in sorted(findings, key=lambda each: each.period.last_ts):
            pending = PendingAlert("new", finding.severity, finding.example)
            try:
                self._append(eve_line(alert_of(finding, pending, finding.period.last_ts, sensor)))
            except Undelivered as error:
                raise OSError(str(error)) from None
        return self._findings.connections - sum(finding.connections for finding in findings)
