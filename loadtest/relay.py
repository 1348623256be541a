"""A TCP relay on loopback that delays both directions: `python -m loadtest.relay PORT ROUND_TRIP_MS`."""

import asyncio
import sys
from time import monotonic


async def forward(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, delay_s: float) -> None:
    on_the_way: asyncio.Queue[tuple[float, bytes]] = asyncio.Queue()

    async def deliver() -> None:
        while True:
            arrives, data = await on_the_way.get()
            await asyncio.sleep(arrives - monotonic())
            if not data:
                return
            writer.write(data)

    delivery = asyncio.create_task(deliver())
    try:
        while data := await reader.read(1 << 16):
            on_the_way.put_nowait((monotonic() + delay_s, data))
    finally:
        on_the_way.put_nowait((0.0, b""))
        await delivery
        writer.close()


async def relay(port: int, round_trip_ms: float) -> None:
    async def connected(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
        delay_s = round_trip_ms / 2000
        both = forward(reader, far_writer, delay_s), forward(far_reader, writer, delay_s)
        await asyncio.gather(*both, return_exceptions=True)

    server = await asyncio.start_server(connected, "127.0.0.1", 0)
    print(f"relay ready on 127.0.0.1:{server.sockets[0].getsockname()[1]}", flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(relay(int(sys.argv[1]), float(sys.argv[2])))
