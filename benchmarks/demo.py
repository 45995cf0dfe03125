"""Wall time, CPU time and peak memory of `fedasr demo`, over all of its processes.

Arguments other than --json are passed to the demo.
"""

import subprocess
import sys
import time
from contextlib import suppress

import psutil
from process_metrics import FEDASR
from table import Row, create_parser, print_results

TARGET_S = "900"  # For the example corpora, on two cores.


def measure_demo(arguments: list[str]) -> list[Row]:
    start_s, peak_bytes = time.monotonic(), 0
    cpu_s: dict[psutil.Process, float] = {}
    demo = subprocess.Popen([FEDASR, "demo", *arguments], stdout=sys.stderr)
    root = psutil.Process(demo.pid)
    while demo.poll() is None:
        used_bytes = 0
        with suppress(psutil.Error):
            for process in (root, *root.children(recursive=True)):
                used_bytes += process.memory_full_info().pss  # PSS counts a shared page only once.
                cpu_s[process] = sum(process.cpu_times()[:2])
        peak_bytes = max(peak_bytes, used_bytes)
        time.sleep(2)
    if demo.returncode:
        sys.exit(demo.returncode)
    return [
        Row("wall time", "s", time.monotonic() - start_s, target=None if "--site" in arguments else TARGET_S),
        Row("CPU time", "s", sum(cpu_s.values())),
        Row("peak memory", "GiB", peak_bytes / 2**30),
    ]


if __name__ == "__main__":
    args, demo_arguments = create_parser(__doc__).parse_known_args()
    print_results(measure_demo(demo_arguments), args.json)
