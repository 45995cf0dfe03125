"""Time, memory and traffic of other processes, from Linux's counters."""

import re
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, suppress
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

import psutil

FEDASR = Path(sys.executable).with_name("fedasr")
ProcessLister = Callable[[], list[psutil.Process]]

# A small intermediate parent, because a child's peak memory starts at that of the process that forked it.
_MEASURE_SCRIPT = """
import resource, subprocess, sys, time
start_s = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(time.perf_counter() - start_s, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
"""


class CommandCost(NamedTuple):
    wall_s: float
    cpu_s: float
    peak_mib: float


def measure_command(*command: object, cwd: Path | None = None) -> CommandCost:
    """Run `command`, and return its cost. Exit with its stderr if it fails."""
    words = list(map(str, command))
    result = subprocess.run([sys.executable, "-c", _MEASURE_SCRIPT, *words], cwd=cwd, capture_output=True)
    if result.returncode:
        sys.exit(f"{words[:3]} failed: {result.stderr.decode(errors='replace')}")
    return CommandCost(*map(float, result.stdout.split()))


def call_in_new_process(function: Callable[..., Any], *arguments: object) -> Any:
    """Return the result of the call, whose peak memory is then independent of this process's."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def sum_cpu_s(processes: list[psutil.Process]) -> float:
    total_s = 0.0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            total_s += sum(process.cpu_times()[:4])
    return total_s


def count_socket_bytes(port: int) -> int:
    """Return the bytes sent and received on the open connections to a listening `port`, including TLS."""
    listing = subprocess.check_output(["ss", "-tinH", f"sport = :{port}"], text=True)
    return sum(map(int, re.findall(r"bytes_(?:acked|received):(\d+)", listing)))


def read_peak_mib(pid: int | str = "self") -> float:
    match = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(match[1]) / 1024 if match else 0


@contextmanager
def track_peak_memory(list_processes: ProcessLister) -> Iterator[dict[int, float]]:
    """Yield a dict that has each process's peak resident memory since entry, in MiB, by pid."""
    peaks_mib: dict[int, float] = {}
    stop_event = threading.Event()

    def poll() -> None:
        while not stop_event.wait(0.25):
            for process in list_processes():
                with suppress(OSError):
                    peaks_mib[process.pid] = max(peaks_mib.get(process.pid, 0), read_peak_mib(process.pid))

    for process in list_processes():
        Path(f"/proc/{process.pid}/clear_refs").write_text("5")  # Resets the peak.
    thread = threading.Thread(target=poll)
    thread.start()
    try:
        yield peaks_mib
    finally:
        stop_event.set()
        thread.join()


def wait_until_idle(list_processes: ProcessLister) -> None:
    """Wait until the processes have finished their start-up, or their cleanup after a job."""
    while True:
        start_cpu_s = sum_cpu_s(list_processes())
        time.sleep(1)
        if sum_cpu_s(list_processes()) - start_cpu_s < 0.25:
            return
