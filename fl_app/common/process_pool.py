"""A parallel `map` that is safe to call from any script. Each worker process is a new interpreter.

In `multiprocessing`, `fork` copies locks that other threads hold, and `spawn` and `forkserver` run the
caller's `__main__` module again. loky avoids both problems, but takes twice as long to start.
"""

import os
import pickle
import subprocess
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from itertools import batched, chain
from multiprocessing.connection import Connection, Pipe
from queue import SimpleQueue
from typing import Any

from fl_app.errors import RunError

_MAX_CHUNK_SIZE = 32
_MIN_CHUNKS_PER_WORKER = 8
# SIGINT reaches the whole process group, and the parent handles it.
_WORKER_SOURCE = f"""
import signal, sys
signal.signal(signal.SIGINT, signal.SIG_IGN)
sys.path[:] = sys.argv[2:]
from {__name__} import _serve_chunks
_serve_chunks(int(sys.argv[1]))
"""


def count_cores() -> int:
    """Return the number of CPU cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def map_in_processes[T, R](function: Callable[[T], R], tasks: Sequence[T]) -> Iterator[R]:
    """Yield the results in order. `function` must be picklable and defined outside `__main__`.

    Each worker unpickles `function` once, so any state that it caches persists between tasks.
    """
    if (worker_count := min(count_cores(), len(tasks))) < 2:
        yield from map(function, tasks)
        return
    chunk_size = max(1, min(_MAX_CHUNK_SIZE, len(tasks) // (_MIN_CHUNKS_PER_WORKER * worker_count)))
    pickled_function = pickle.dumps(function, pickle.HIGHEST_PROTOCOL)
    idle_workers = SimpleQueue[_Worker]()

    def run_chunk(chunk: Sequence[T]) -> list[R]:
        worker = idle_workers.get()
        try:
            return worker.run_chunk(chunk)
        finally:
            idle_workers.put(worker)

    # The stack unwinds in reverse: kill the workers, join the threads that wait on them, close the sockets.
    with ExitStack() as stack:
        workers = [stack.enter_context(closing(_Worker(pickled_function))) for _ in range(worker_count)]
        threads = ThreadPoolExecutor(worker_count)
        stack.callback(threads.shutdown, cancel_futures=True)
        for worker in workers:
            stack.callback(worker.process.kill)
            idle_workers.put(worker)
        yield from chain.from_iterable(threads.map(run_chunk, batched(tasks, chunk_size)))


class _Worker:
    """The parent's handle on one worker process. Not thread-safe."""

    def __init__(self, pickled_function: bytes) -> None:
        self._pending_messages = [pickled_function]
        self._connection, child_connection = Pipe()
        with child_connection:
            descriptor = child_connection.fileno()
            options = ["-P", "-X", f"utf8={sys.flags.utf8_mode}"]
            self.process = subprocess.Popen(
                [sys.executable, *options, "-c", _WORKER_SOURCE, str(descriptor), *map(str, sys.path)],
                stdin=subprocess.DEVNULL,
                pass_fds=[descriptor],
            )

    def run_chunk(self, chunk: Sequence[Any]) -> list[Any]:
        self._pending_messages.append(pickle.dumps(chunk, pickle.HIGHEST_PROTOCOL))
        try:
            while self._pending_messages:
                self._connection.send_bytes(self._pending_messages.pop(0))
            reply = self._connection.recv_bytes()
        except (EOFError, OSError):
            message = f"A worker process died with exit code {self.process.wait()}."
            raise RunError(f"{message} The host may be out of memory.") from None
        if isinstance(results := pickle.loads(reply), Exception):
            raise results
        return results

    def close(self) -> None:
        self._connection.close()
        self.process.wait()


def _serve_chunks(descriptor: int) -> None:
    """Run the worker's main loop, until the parent closes the socket or dies."""
    with Connection(descriptor) as connection, suppress(EOFError, ConnectionError):
        function = pickle.loads(connection.recv_bytes())
        while True:
            chunk = pickle.loads(connection.recv_bytes())
            try:
                reply = pickle.dumps([function(task) for task in chunk], pickle.HIGHEST_PROTOCOL)
            except Exception as error:
                error.add_note(f"In the worker process:\n{traceback.format_exc()}")
                reply = pickle.dumps(error)
            connection.send_bytes(reply)
