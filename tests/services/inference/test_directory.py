import asyncio

import pytest

from dohwatch.inference.directory import Directory
from harness.processes import free_port
from tests.services.agent.helpers import redis_server


def test_a_cancellation_is_not_lost_at_any_step_of_a_command():
    async def cancel_at_each_step(url):
        directory = Directory(url, None)
        for steps in range(8):
            await directory.read()  # connects
            reading = asyncio.create_task(directory.read())
            for _ in range(steps):
                await asyncio.sleep(0)
            if reading.cancel():
                with pytest.raises(asyncio.CancelledError):
                    await reading
        await directory.close()

    with redis_server(port := free_port()):
        asyncio.run(cancel_at_each_step(f"redis://127.0.0.1:{port}"))
