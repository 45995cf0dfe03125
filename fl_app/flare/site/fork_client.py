"""Stands in for a job process that the fork server runs. The two have the same streams and exit status."""

import json
import os
import signal
import socket
import sys
from pathlib import Path

SOCKET_VARIABLE = "FEDASR_FORK_SOCKET"


def run_forked(socket_path: str, module: str) -> int:
    """Run `module` in a fork of the server, and return its exit code, which is negative for a signal."""
    with socket.socket(socket.AF_UNIX) as connection:
        try:
            connection.connect(socket_path)
        except OSError:  # The server has exited.
            os.execv(sys.executable, [sys.executable, "-m", module])
        try:
            socket.send_fds(connection, [b"\n"], [0, 1, 2])
            connection.sendall(f"{json.dumps([module, str(Path.cwd()), dict(os.environ)])}\n".encode())
            return int(connection.recv(16))
        except OSError, ValueError:
            return -signal.SIGKILL


if __name__ == "__main__":
    if (exit_code := run_forked(os.environ[SOCKET_VARIABLE], sys.argv[1])) < 0:
        os.kill(os.getpid(), signal.SIGKILL)  # The launcher restarts a process that a signal ended.
    sys.exit(exit_code)
