"""The fork server from which a demo's job processes start."""

import os
import signal
import subprocess
import sys

import psutil
import pytest

from fl_app.flare.site import fork_client
from fl_app.flare.site.fork_server import share_imports

PROBE = """
import os, sys, tempfile
print(os.getpid(), "torch" in sys.modules, os.getcwd() == tempfile.gettempdir(), flush=True)
sys.exit(int(input()))
"""


@pytest.fixture(scope="module")
def socket_path():
    with share_imports():
        if fork_client.SOCKET_VARIABLE not in os.environ:
            pytest.skip("The fork server is not used on a host with a GPU.")
        path = os.environ.pop(fork_client.SOCKET_VARIABLE)  # Other tests must not inherit it.
        yield path
        os.environ[fork_client.SOCKET_VARIABLE] = path


@pytest.fixture
def start_probe(tmp_path):
    """Return a function that starts a client, and returns it, the probe's process and the probe's output."""
    (tmp_path / "probe.py").write_text(PROBE)

    def start_client(path):
        client = subprocess.Popen(
            [sys.executable, "-m", fork_client.__name__, "probe"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=tmp_path,
            env=os.environ | {fork_client.SOCKET_VARIABLE: path, "TMPDIR": str(tmp_path)},
            text=True,
        )
        pid, *output = client.stdout.readline().split()
        return client, psutil.Process(int(pid)), output

    return start_client


def test_a_fork_has_the_imports_and_the_clients_context_and_exit_code(socket_path, start_probe):
    client, _, output = start_probe(socket_path)
    client.communicate("3\n")
    assert (output, client.returncode) == (["True", "True"], 3)


def test_a_killed_fork_kills_its_client(socket_path, start_probe):
    client, fork, _ = start_probe(socket_path)
    fork.kill()
    client.communicate()
    assert client.returncode == -signal.SIGKILL


def test_a_killed_client_kills_its_fork(socket_path, start_probe):
    client, fork, _ = start_probe(socket_path)
    with client:
        client.kill()
        assert not psutil.wait_procs([fork], timeout=20)[1]


def test_without_a_server_the_client_runs_the_module_itself(start_probe, tmp_path):
    client, process, output = start_probe(str(tmp_path / "missing"))
    client.communicate("0\n")
    assert (process.pid, output, client.returncode) == (client.pid, ["False", "True"], 0)
