"""A TCP relay on loopback with limited bandwidth and added latency."""

import asyncio
import threading
from contextlib import contextmanager, suppress

HOST = "127.0.0.1"


@contextmanager
def start_throttled_relay(port, bytes_per_s, delay_s):
    """Yield the relay's port, and a list of the bytes transferred upstream and downstream."""
    loop, byte_counts, idle_at = asyncio.new_event_loop(), [0, 0], [0.0, 0.0]

    async def forward(reader, writer, direction):
        with suppress(ConnectionError):
            while block := await reader.read(1 << 15):
                byte_counts[direction] += len(block)
                idle_at[direction] = max(idle_at[direction], loop.time()) + len(block) / bytes_per_s
                loop.call_at(idle_at[direction] + delay_s, writer.write, block)
                await asyncio.sleep(idle_at[direction] - loop.time() - 0.01)
        loop.call_later(delay_s + 0.1, writer.close)

    async def relay(client_reader, client_writer):
        server_reader, server_writer = await asyncio.open_connection(HOST, port)
        await asyncio.gather(
            forward(client_reader, server_writer, 0), forward(server_reader, client_writer, 1)
        )

    server = loop.run_until_complete(asyncio.start_server(relay, HOST, 0))
    threading.Thread(target=loop.run_forever, daemon=True).start()
    try:
        yield server.sockets[0].getsockname()[1], byte_counts
    finally:
        loop.call_soon_threadsafe(server.close)
