"""Forks the job processes of a demo's nodes from one process, so that they share the imported libraries.

Importing torch and transformers takes 450 MB and five CPU seconds in each process that does it.
"""

import json
import os
import runpy
import select
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from fl_app.flare.allocator import JOB_MALLOC_TUNABLES
from fl_app.flare.site.fork_client import SOCKET_VARIABLE

_GPU_DEVICES = (Path("/dev/nvidiactl"), Path("/dev/dxg"))


@contextmanager
def share_imports() -> Iterator[None]:
    """Run a fork server for the sites that are started inside the block. Only on Linux without a GPU."""
    # An import may initialize CUDA, which does not survive a fork.
    if sys.platform != "linux" or any(device.exists() for device in _GPU_DEVICES):
        yield
        return
    # Only this user can enter the directory, and so connect.
    with tempfile.TemporaryDirectory(dir="/tmp") as directory:  # A socket's path has at most 107 bytes.
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(socket_path := f"{directory}/socket")
            listener.listen()
            server = subprocess.Popen(
                [sys.executable, "-m", __name__, str(listener.fileno())],
                stdin=subprocess.PIPE,
                pass_fds=[listener.fileno()],
                env={"GLIBC_TUNABLES": JOB_MALLOC_TUNABLES, "HF_HUB_DISABLE_PROGRESS_BARS": "1"} | os.environ,
                start_new_session=True,
            )
        os.environ[SOCKET_VARIABLE] = socket_path
        try:
            yield
        finally:
            del os.environ[SOCKET_VARIABLE]
            server.kill()
            server.communicate()


def _accept_in_fork(listener: socket.socket) -> socket.socket:
    """Fork for each connection, and return it in the child. The server exits when its stdin is closed."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        connection = listener.accept()[0]
        if os.fork() == 0:
            listener.close()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            return connection
        connection.close()
    os._exit(0)


def _adopt_client_context(connection: socket.socket) -> str:
    """Take the client's streams, working directory and environment, and return the module to run."""
    for number, descriptor in enumerate(socket.recv_fds(connection, 1, 3)[1]):
        os.dup2(descriptor, number)
        os.close(descriptor)
    with connection.makefile("rb") as stream:
        module, working_directory, environment = json.loads(stream.readline())
    os.chdir(working_directory)
    sys.path[0] = working_directory  # As for `python -m`.
    os.environ.update(environment)
    os.umask(0o077)
    tempfile.tempdir = None  # Each node has its own TMPDIR.
    return module


def _fork_supervised(connection: socket.socket) -> None:
    """Return in a child. The parent sends its exit code to the client, or kills it if the client exits."""
    if (pid := os.fork()) == 0:
        connection.close()
        os.setsid()
        return

    def kill_after_disconnect() -> None:
        with suppress(OSError):
            connection.recv(1)
        for kill in (os.killpg, os.kill):  # The child may not have its own process group yet.
            with suppress(ProcessLookupError):
                kill(pid, signal.SIGKILL)

    threading.Thread(target=kill_after_disconnect, daemon=True).start()
    exit_code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    with suppress(OSError):
        connection.sendall(str(exit_code).encode())
    os._exit(0)


if __name__ == "__main__":
    from fl_app.flare.site.preload import import_training_libraries

    import_training_libraries()
    client = _accept_in_fork(socket.socket(fileno=int(sys.argv[1])))
    client_module = _adopt_client_context(client)
    _fork_supervised(client)
    runpy.run_module(client_module, run_name="__main__")
