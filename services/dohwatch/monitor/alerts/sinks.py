"""Where alerts go. Each receiver has a queue and a thread of its own, so none can hold anything else up."""

import errno
import logging
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from queue import Queue
from time import monotonic

from dohwatch.monitor.alerts.records import Alert
from dohwatch_common.errors import InputError

MAX_WAITING = 10_000
# Kept free for alerts of high severity, which a long outage must not crowd out.
_RESERVED_SHARE = 0.2
FIRST_RETRY_S, LONGEST_RETRY_S = 0.5, 30.0
STANDARD_OUTPUT = Path("-")

log = logging.getLogger(__name__)


class Undelivered(Exception):
    """The message goes into the log, so it must hold no secret."""

    def __init__(self, reason: str, *, retry: bool = True) -> None:
        super().__init__(reason)
        self.retry = retry


class Sink:
    """Delivers alerts in order, and tries each again for as long as there is hope."""

    def __init__(
        self,
        name: str,
        encode: Callable[[Alert], bytes],
        deliver: Callable[[bytes], None],
        capacity: int = MAX_WAITING,
    ) -> None:
        self.name = name
        self.sent = 0
        self._overflowed = self._refused = 0  # apart, since each has one thread that writes it
        self._encode, self._deliver = encode, deliver
        self._queue: Queue[bytes] = Queue(capacity)
        self._closing = threading.Event()
        self._problem: str | None = None
        threading.Thread(target=self._run, daemon=True).start()

    @property
    def dropped(self) -> int:
        return self._overflowed + self._refused

    @property
    def waiting(self) -> int:
        return self._queue.unfinished_tasks

    def offer(self, alert: Alert) -> None:
        room = self._queue.maxsize * (1 if alert["severity"] == "high" else 1 - _RESERVED_SHARE)
        if self.waiting < room:
            self._queue.put_nowait(self._encode(alert))
        else:
            self._overflowed += 1

    def close(self, by: float) -> None:
        """Go on delivering until this time on the monotonic clock."""
        with self._queue.all_tasks_done:
            self._queue.all_tasks_done.wait_for(lambda: not self.waiting, by - monotonic())
        if self.waiting:
            log.warning("%s: stopping with %d alerts undelivered", self.name, self.waiting)
        self._closing.set()

    def _run(self) -> None:
        while True:
            body, pause_s = self._queue.get(), FIRST_RETRY_S
            while not self._settle(body):
                if self._closing.wait(pause_s):
                    return
                pause_s = min(2 * pause_s, LONGEST_RETRY_S)
            self._queue.task_done()

    def _settle(self, body: bytes) -> bool:
        """Returns False if it is worth another try."""
        try:
            self._deliver(body)
        except Undelivered as error:
            if str(error) != self._problem:
                fate = "alerts wait" if error.retry else "the alert is dropped"
                log.warning("%s: %s; %s", self.name, error, fate)
            self._problem = str(error)
            self._refused += not error.retry
            return not error.retry
        if self._problem:
            log.info("%s: delivering again", self.name)
        self._problem = None
        self.sent += 1
        return True


class Appender:
    """Adds lines to a file. It is opened for each, so that rotating it needs no signal."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._rest = b""  # of a line that a full disk cut short
        try:
            with self._opened(os.O_NONBLOCK):
                pass
        except OSError as error:
            if error.errno != errno.ENXIO:  # a named pipe that nobody reads yet
                raise InputError(f"cannot write alerts to {path}: {error.strerror}") from None

    def __call__(self, line: bytes) -> None:
        self._rest = self._rest or line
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
