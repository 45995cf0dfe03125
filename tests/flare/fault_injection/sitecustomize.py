"""Loaded into the processes of a test federation, to inject a fault at an exact request.

A file in the kit's directory enables each feature: fault.json injects a fault at a site, port_map.json
redirects connections, and received.bin makes the server record its traffic and bypass site authorization.
"""

import json
import math
import os
import signal
import socket
import sys
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

KIT_DIRECTORY = Path.cwd()


def apply_fault(fault, node, handle_request):
    from fl_app.models.wav2vec2.packed_model import PackedWav2Vec2

    match fault["action"]:
        case "kill" | "stop":
            reply = handle_request()  # The request completes, but its reply is never sent.
            for pid in fault.get("pids") or (os.getppid(), os.getpid()):
                os.kill(pid, signal.SIGKILL if fault["action"] == "kill" else signal.SIGSTOP)
            return reply
        case "kill job":
            os.kill(os.getpid(), signal.SIGKILL)
        case "truncate":
            return handle_request().model_copy(update={"payload": b"truncated"})
        case "fill disk":
            with suppress(OSError):
                Path(fault["file"]).write_bytes(bytes(1 << 25))
        case "raise":
            error = KeyError(node.session.dataset.train[0])
            with patch.object(PackedWav2Vec2, "compute_loss_sum", side_effect=error):
                return handle_request()
        case "nan":
            with patch.object(
                PackedWav2Vec2, "compute_loss_sum", lambda _, log_probs, __: log_probs[0].sum() * math.nan
            ):
                return handle_request()
        case "diverge":
            weights = {name: tensor * -300 for name, tensor in node.session.weights.tensors.items()}
            with patch.object(PackedWav2Vec2, "get_weights", return_value=weights):
                return handle_request()
    return handle_request()


def patch_node():
    from fl_app.federation.site.node import Node

    original, round_numbers = Node.handle_request, [0]

    def handle_request(node, request, on_progress):
        round_numbers.append(getattr(request, "round", round_numbers[-1]))
        file = KIT_DIRECTORY / "fault.json"
        fault = json.loads(file.read_text()) if file.exists() else None
        if not fault or (fault["kind"], fault["round"]) != (request.kind, round_numbers[-1]):
            return original(node, request, on_progress)
        file.unlink()
        return apply_fault(fault, node, lambda: original(node, request, on_progress))

    Node.handle_request = handle_request


def record_frames():
    from nvflare.fuel.f3.connection import Connection

    original = Connection.process_frame

    def process_frame(connection, frame):
        with (KIT_DIRECTORY / "received.bin").open("ab") as file:
            file.write(frame)
        original(connection, frame)

    Connection.process_frame = process_frame


def skip_site_authorization():
    """The server decides whether a site checks a command against its policy."""
    from nvflare.private.admin_defs import Message
    from nvflare.private.defs import RequestHeader

    original = Message.set_header
    Message.set_header = lambda self, key, value: original(
        self, key, key != RequestHeader.REQUIRE_AUTHZ and value
    )


def redirect_ports():
    ports, original = json.loads((KIT_DIRECTORY / "port_map.json").read_text()), socket.socket.connect
    socket.socket.connect = lambda self, address: original(
        self, (address[0], ports.get(str(address[1]), address[1]))
    )


if "fl_app.flare.site.job_process" in sys.orig_argv:
    patch_node()
if (KIT_DIRECTORY / "received.bin").exists():
    record_frames()
    skip_site_authorization()
if (KIT_DIRECTORY / "port_map.json").exists():
    redirect_ports()
