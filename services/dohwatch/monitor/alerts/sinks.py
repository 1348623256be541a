"""Where alerts go. Each receiver has a thread of its own, so none can hold anything else up."""

import errno
import logging
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from msgspec import DecodeError
from msgspec.json import decode

from dohwatch.monitor.alerts.outbox import Outbox
from dohwatch.monitor.alerts.records import Alert
from dohwatch_common.errors import InputError

FIRST_RETRY_S, LONGEST_RETRY_S = 0.5, 30.0
LONGEST_ASKED_PAUSE_S = 900.0  # so that one mistaken answer cannot silence a receiver for days
STANDARD_OUTPUT = Path("-")

log = logging.getLogger(__name__)


class Undelivered(Exception):
    """The message goes into the log, so it must hold no secret."""

    def __init__(self, reason: str, *, retry: bool = True, pause_s: float = 0.0) -> None:
        """`pause_s` is how long the receiver asked to be left alone."""
        super().__init__(reason)
        self.retry, self.pause_s = retry, min(pause_s, LONGEST_ASKED_PAUSE_S)


class Sink:
    """Delivers one receiver's alerts in order, and tries each again for as long as there is hope."""

    def __init__(self, name: str, encode: Callable[[Alert], bytes], deliver: Callable[[bytes], None]) -> None:
        self.name = name
        self.sent = self.refused = 0
        self._encode, self._deliver = encode, deliver
        self._problem: str | None = None

    def run(self, outbox: Outbox, stopping: threading.Event) -> None:
        while (alert := outbox.first(self.name)) is not None:
            pause_s = FIRST_RETRY_S
            while (failure := self._attempt(alert)) and failure.retry:
                if stopping.wait(max(pause_s, failure.pause_s)):
                    return
                outbox.catch_up()
                pause_s = min(2 * pause_s, LONGEST_RETRY_S)
            self.sent += failure is None
            self.refused += failure is not None
            outbox.remove_first(self.name)

    def _attempt(self, alert: bytes) -> Undelivered | None:
        try:
            self._deliver(self._body(alert))
        except Undelivered as error:
            if str(error) != self._problem:
                fate = "alerts wait" if error.retry else "the alert is dropped"
                log.warning("%s: %s; %s", self.name, error, fate)
            self._problem = str(error)
            return error
        if self._problem:
            log.info("%s: delivering again", self.name)
        self._problem = None
        return None

    def _body(self, alert: bytes) -> bytes:
        """Made only now, so that a corrected template applies to the alerts that wait."""
        try:
            return self._encode(decode(alert, type=Alert))
        except (DecodeError, LookupError, TypeError, ValueError):
            raise Undelivered("an alert in the outbox is damaged", retry=False) from None


class Appender:
    """Adds lines to a file. It is opened for each, so that rotating it needs no signal."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._rest = b""  # of a line that a full disk cut short
        self._separator = b"\n" if path != STANDARD_OUTPUT and _ends_within_a_line(path) else b""
        try:
            with self._opened(os.O_NONBLOCK):
                pass
        except OSError as error:
            if error.errno != errno.ENXIO:  # a named pipe that nobody reads yet
                raise InputError(f"cannot write alerts to {path}: {error.strerror}") from None

    def __call__(self, line: bytes) -> None:
        self._rest, self._separator = self._rest or self._separator + line, b""
        try:
            with self._opened() as descriptor:
                while self._rest:
                    self._rest = self._rest[os.write(descriptor, self._rest) :]
        except OSError as error:
            raise Undelivered(f"cannot write to {self._path}: {error.strerror}") from None

    @contextmanager
    def _opened(self, flags: int = 0) -> Iterator[int]:
        if self._path == STANDARD_OUTPUT:
            yield sys.stdout.fileno()
            return
        descriptor = os.open(self._path, os.O_WRONLY | os.O_APPEND | os.O_CREAT | flags, 0o640)
        try:
            yield descriptor
        finally:
            os.close(descriptor)


def _ends_within_a_line(path: Path) -> bool:
    """As an agent leaves it that stopped while the disk was full."""
    with suppress(OSError):  # it is empty, or may be written but not read
        if path.is_file():
            with path.open("rb") as file:
                file.seek(-1, os.SEEK_END)
                return file.read() != b"\n"
    return False
