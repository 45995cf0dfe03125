import os
import signal
import subprocess
import sys
import time
from functools import partial

import psutil
import pytest

from fl_app.common import process_pool
from fl_app.errors import RunError
from tests.corpus.files import write_files

UNGUARDED_SCRIPT = """
import sys, threading, time
from fl_app.common import process_pool
from fl_app.corpus.load import Corpus
from fl_app.corpus.durations import measure_utterances

print("started")
process_pool.count_cores = lambda: 2
threading.Thread(target=time.sleep, args=(600,), daemon=True).start()
print([measured.seconds for _, measured in measure_utterances(list(Corpus(sys.argv[1])))])
"""
SLEEPING_SCRIPT = """
import signal, time
from fl_app.common import process_pool

signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits it as ignored.
process_pool.count_cores = lambda: 2
try:
    for _ in process_pool.map_in_processes(time.sleep, [0, 0] + [{task_s}] * 10):
        print(flush=True)
except KeyboardInterrupt:
    pass
"""


@pytest.fixture(autouse=True)
def two_cores(monkeypatch):
    monkeypatch.setattr(process_pool, "count_cores", lambda: 2)


def list_child_ids():
    return {child.pid for child in psutil.Process().children()}


@pytest.mark.parametrize("source", ["file", "argument", "stdin"])
def test_a_script_without_a_main_guard_runs_once(tmp_path, source):
    corpus = write_files(tmp_path / "corpus", {"a.wav": 1, "a.txt": "a", "b.wav": 2, "b.txt": "b"})
    (script := tmp_path / "script.py").write_text(UNGUARDED_SCRIPT)
    arguments = {"file": [script], "argument": ["-c", UNGUARDED_SCRIPT], "stdin": ["-"]}[source]
    command = [sys.executable, "-W", "error", *arguments, corpus]
    result = subprocess.run(command, input=UNGUARDED_SCRIPT, capture_output=True, text=True, timeout=120)
    assert (result.returncode, result.stdout, result.stderr) == (0, "started\n[1.0, 2.0]\n", "")


def test_results_keep_the_order_of_the_tasks():
    assert list(process_pool.map_in_processes(str, range(1001))) == list(map(str, range(1001)))


def test_function_state_persists_between_tasks():
    assert max(process_pool.map_in_processes(partial(next, iter(range(20))), [None] * 20)) >= 9


def test_workers_use_the_import_path_of_the_parent_and_not_the_working_directory(tmp_path, monkeypatch):
    write_files(
        tmp_path, {"library/squares.py": "def square(n): return n * n", "signal.py": "raise SystemExit"}
    )
    monkeypatch.setattr(sys, "path", [str(tmp_path / "library"), *filter(None, sys.path)])
    monkeypatch.chdir(tmp_path)
    assert list(process_pool.map_in_processes(__import__("squares").square, [2, 3])) == [4, 9]


def test_an_exception_reaches_the_caller_with_the_worker_traceback():
    with pytest.raises(ValueError, match="invalid literal") as raised:
        list(process_pool.map_in_processes(int, ["1", "x"]))
    assert "Traceback" in raised.value.__notes__[0]


def test_a_killed_worker_is_a_run_error():
    with pytest.raises(RunError, match="exit code -9"):
        list(process_pool.map_in_processes(signal.raise_signal, [signal.SIGKILL] * 4))


def test_closing_the_iterator_ends_busy_workers():
    previous_ids, start_s = list_child_ids(), time.monotonic()
    results = process_pool.map_in_processes(time.sleep, [0, 60, 60, 60])
    next(results)
    assert len(list_child_ids() - previous_ids) == 2
    results.close()
    assert list_child_ids() <= previous_ids and time.monotonic() - start_s < 30


@pytest.mark.parametrize(
    ("send_signal", "signal_number", "task_s"),
    [(os.killpg, signal.SIGINT, 60), (os.kill, signal.SIGKILL, 0.3)],
)
def test_workers_exit_silently_with_their_parent(send_signal, signal_number, task_s):
    command = [sys.executable, "-c", SLEEPING_SCRIPT.format(task_s=task_s)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, process_group=0) as parent:
        assert parent.stdout.read(2) == b"\n\n"
        send_signal(parent.pid, signal_number)
        # The workers inherit stderr, so it reaches its end only after all of them have exited.
        assert parent.communicate(timeout=30)[1] == b""
