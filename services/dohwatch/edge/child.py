"""An edge in a process of its own that lives no longer than its parent: for `up` and `demo`."""

import asyncio
import pickle
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from dohwatch.edge.server import EdgeSettings, running_edge
from dohwatch.runtime import process
from dohwatch.runtime.logs import LogFormat
from dohwatch_common.errors import InputError


@asynccontextmanager
async def child_edge(settings: EdgeSettings, log_format: LogFormat) -> AsyncIterator[str]:
    """Yields the edge's address."""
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
        yield address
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
    process.run(lambda: _serve(given), "edge", logs)
