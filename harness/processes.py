"""Starts and stops the real processes that benchmarks and tests talk to, all on loopback."""

import os
import re
import shutil
import signal
import socket
import subprocess
import sysconfig
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Self, TypeVar

import httpx
from prometheus_client.parser import text_string_to_metric_families

Found = TypeVar("Found")

ROOT = Path(__file__).resolve().parent.parent
SCRIPTS = Path(sysconfig.get_path("scripts"))
START_S = 180  # a first start compiles the kernels
HOGS = 4


def wait_for(probe: Callable[[], Found | None], what: str, seconds: float = START_S) -> Found:
    give_up = time.monotonic() + seconds
    while not (found := probe()):
        if time.monotonic() > give_up:
            raise TimeoutError(f"waited {seconds} s for {what}")
        time.sleep(0.02)
    return found


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def two_cores() -> tuple[int, int]:
    """The terminal's core, and the one for everything else."""
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < 2:
        raise SystemExit("this benchmark needs two cores")
    return cores[0], cores[-1]


class Process:
    """In a session of its own, so that Linux shares a core evenly between it and each other one."""

    def __init__(
        self, *command: object, core: int | None = None, env: Mapping[str, str] | None = None
    ) -> None:
        self._log = NamedTemporaryFile()  # noqa: SIM115
        pinned = () if core is None else ("taskset", "-c", core)
        self.popen = subprocess.Popen(
            [str(word) for word in (*pinned, *command)],
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=self._log,
            cwd=ROOT,
            env={**os.environ, **(env or {})},
            start_new_session=True,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        self._log.close()

    @property
    def log(self) -> str:
        return Path(self._log.name).read_text(errors="replace")

    @property
    def address(self) -> str:
        """Waits for the line in which a service says where it is ready."""
        return self.until(lambda: re.search(r'ready on ([^\s"]+)["\n]', self.log))[1]

    def until(self, probe: Callable[[], Found | None]) -> Found:
        def alive_and_found() -> Found | None:
            if not (found := probe()) and self.popen.poll() is not None:
                raise RuntimeError(f"{self.popen.args!r} ended:\n{self.log}")
            return found

        try:
            return wait_for(alive_and_found, repr(self.popen.args))
        except TimeoutError as error:
            error.add_note(self.log[-4000:])
            raise

    def kill(self) -> None:
        if self.popen.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self.popen.pid, signal.SIGKILL)
            self.popen.wait()


def dohwatch(*arguments: object, core: int | None = None) -> Process:
    return Process(SCRIPTS / "dohwatch", *arguments, core=core)


def require_stress_ng() -> None:
    if not shutil.which("stress-ng"):
        raise SystemExit("the CPU hogs need stress-ng; on Debian, run `apt install stress-ng`")


@contextmanager
def cpu_load(core: int, percent_each: int) -> Iterator[None]:
    """Several competitors, since a fair scheduler never lets a single one take more than half a core.

    Fails if one ends early, because what was measured meanwhile was then not under this load.
    """
    load = ("--cpu", 1, "--cpu-method", "int64", "--cpu-load", percent_each, "--cpu-load-slice", 5)
    with ExitStack() as stack:
        hogs = [
            stack.enter_context(Process("stress-ng", *load, "--timeout", 600, core=core))
            for _ in range(HOGS if percent_each else 0)
        ]
        yield
        for hog in hogs:
            if hog.popen.poll() is not None:
                raise RuntimeError(f"a CPU hog ended before the measurement did:\n{hog.log}")


def metrics(url: str) -> dict[str, float]:
    """An agent's metrics by name, summed over labels, and also by `name:label value`."""
    found: dict[str, float] = {}
    for family in text_string_to_metric_families(
        httpx.get(f"{url}/metrics", trust_env=False, timeout=30).text
    ):
        for sample in family.samples:
            for key in (sample.name, *(f"{sample.name}:{value}" for value in sample.labels.values())):
                found[key] = found.get(key, 0.0) + sample.value
    return found


def children(process: Process) -> list[int]:
    tasks = Path(f"/proc/{process.popen.pid}/task").glob("*/children")
    return [int(child) for task in tasks for child in task.read_text().split()]


def usage(pid: int) -> tuple[float, float]:
    """A process's CPU seconds so far, and its resident MiB."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    ticks, pages = int(fields[11]) + int(fields[12]), int(fields[21])
    return ticks / os.sysconf("SC_CLK_TCK"), pages * os.sysconf("SC_PAGE_SIZE") / 2**20
