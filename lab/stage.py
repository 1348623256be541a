"""What the visits of one run share: hosts, an authority, a scratch folder and running programs."""

import asyncio
import itertools
import subprocess
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from lab.certificates import Authority
from lab.network import Host
from lab.scenario import LabError, Scenario

T = TypeVar("T")

LOOPBACK = "127.0.0.1"
PEERS = Path(__file__).parent / "peers"
BUILT = PEERS / "built"  # filled by install.sh
START_SECONDS = 30
POLL_SECONDS = 0.1


@dataclass
class Stage:
    scenario: Scenario
    folder: Path
    authority: Authority
    client: Host
    server: Host
    _numbers: "itertools.count[int]" = field(default_factory=lambda: itertools.count(20_000))
    _shared: dict[str, "asyncio.Task[Any]"] = field(default_factory=dict)
    _kept: list[object] = field(default_factory=list)

    def port(self) -> int:
        """A port that is free on both hosts."""
        return next(self._numbers)

    def file(self, text: str) -> Path:
        path = self.folder / f"{next(self._numbers)}.conf"
        path.write_text(text)
        return path

    def keep(self, thing: T) -> T:
        """Hold a reference until the run ends; the end of its PID namespace is the only clean-up."""
        self._kept.append(thing)
        return thing

    def background(self, work: Coroutine[Any, Any, T]) -> "asyncio.Task[T]":
        return self.keep(asyncio.create_task(work))

    async def shared(self, name: str, start: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """Start something costly once, for all the visits that use it."""
        if name not in self._shared:
            self._shared[name] = asyncio.create_task(start())
        started: T = await asyncio.shield(self._shared[name])
        return started

    def spawn(self, *command: object) -> "subprocess.Popen[bytes]":
        # An input that stays open: at its end, dns2tcpd spins.
        return self.keep(subprocess.Popen(list(map(str, command)), stdin=subprocess.PIPE, cwd=self.folder))

    async def serve(self, port: int, *command: object) -> None:
        """Start a program on the current host, and wait until it has bound `port`."""
        on_other_addresses = _listeners(port)
        process = self.spawn(*command)
        for _ in range(round(START_SECONDS / POLL_SECONDS)):
            await asyncio.sleep(POLL_SECONDS)
            if _listeners(port) > on_other_addresses:
                return
            if process.poll() is not None:
                break
        raise LabError(f"{command[0]} did not start")


def _listeners(port: int) -> int:
    tables = (Path("/proc/thread-self/net", name).read_text() for name in ("tcp", "udp"))
    return sum(table.count(f":{port:04X} 00000000:0000") for table in tables)


async def output_of(*command: object, given: bytes = b"", exits: tuple[int, ...] = (0,)) -> bytes:
    process = await asyncio.create_subprocess_exec(
        *map(str, command), stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )
    output, _ = await process.communicate(given)
    if process.returncode not in exits:
        raise LabError(f"{command[0]} exited with {process.returncode}")
    return output
