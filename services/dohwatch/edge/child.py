"""An edge in a process of its own that lives no longer than its parent: for `up` and `demo`."""

import asyncio
import logging
import pickle
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from time import monotonic

from dohwatch.edge.server import EdgeSettings, running_edge
from dohwatch.runtime import process
from dohwatch.runtime.logs import LogFormat
from dohwatch_common.errors import InputError

FIRST_PAUSE_S, LONGEST_PAUSE_S = 0.5, 60.0

log = logging.getLogger("dohwatch.edge.child")  # in the child, __name__ is __main__


@asynccontextmanager
async def child_edge(settings: EdgeSettings, log_format: LogFormat) -> AsyncIterator[str]:
    """Yields the edge's address. An edge that ends is replaced by another at the same address."""
    started: asyncio.Future[str] = asyncio.get_running_loop().create_future()
    async with process.background(_keep_running(settings, log_format, started)):
        yield await started


async def _keep_running(settings: EdgeSettings, log_format: LogFormat, started: asyncio.Future[str]) -> None:
    pause_s = FIRST_PAUSE_S
    while True:
        began = monotonic()
        try:
            async with _child(settings, log_format) as (child, address):
                if not started.done():
                    started.set_result(address)
                    settings = replace(settings, port=int(address.rpartition(":")[2]))
                status = await child.wait()
            ending = f"was killed by signal {-status}" if status < 0 else f"ended with status {status}"
            cause = f"the edge process {ending}"
        except (InputError, OSError) as error:
            if not started.done():
                raise
            cause = str(error)
        if monotonic() - began > LONGEST_PAUSE_S:
            pause_s = FIRST_PAUSE_S
        log.warning("%s; starting another in %g s, and working locally until then", cause, pause_s)
        await asyncio.sleep(pause_s)
        pause_s = min(2 * pause_s, LONGEST_PAUSE_S)  # an edge that cannot run must not eat the agent's CPU


@asynccontextmanager
async def _child(
    settings: EdgeSettings, log_format: LogFormat
) -> AsyncIterator[tuple[asyncio.subprocess.Process, str]]:
    child = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", __name__),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        start_new_session=True,  # Ctrl-C is for the parent, which needs the edge while it drains
    )
    assert child.stdin is not None and child.stdout is not None
    try:
        child.stdin.write(pickle.dumps((settings, log_format)))
        address = (await child.stdout.readline()).decode().strip()
        if not address:
            raise InputError("the edge process did not start")
        yield child, address
    finally:
        child.stdin.close()
        try:
            await asyncio.wait_for(child.wait(), process.DRAIN_S + 1)
        except TimeoutError:
            with suppress(ProcessLookupError):
                child.kill()
            await child.wait()


async def _serve(settings: EdgeSettings) -> None:
    stop = process.stop_signal()
    # The pipe closes when the parent ends, even by SIGKILL.
    asyncio.get_running_loop().add_reader(sys.stdin.fileno(), stop.set)
    async with running_edge(settings) as address:
        print(address, flush=True)
        await stop.wait()
        asyncio.get_running_loop().remove_reader(sys.stdin.fileno())


if __name__ == "__main__":
    given, logs = pickle.load(sys.stdin.buffer)  # from the parent, which alone holds this pipe
    try:
        process.run(lambda: _serve(given), "edge", logs)
    except InputError as refusal:  # such as a port that was taken while the edge was down
        log.error("%s", refusal)
        sys.exit(2)
