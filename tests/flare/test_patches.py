"""The checks that make a host fail at start-up if NVFlare's private API has changed."""

import os
import runpy
from types import SimpleNamespace

import pytest
from nvflare.fuel.f3.sfm.constants import Types
from nvflare.fuel.f3.sfm.prefix import Prefix
from nvflare.fuel.f3.sfm.sfm_conn import SfmConnection
from nvflare.fuel.f3.streaming.blob_streamer import BlobStream
from nvflare.fuel.f3.streaming.byte_streamer import TxTask
from nvflare.private.fed import authenticator
from nvflare.private.fed.server.fed_server import FederatedServer

from fl_app.errors import RunError
from fl_app.flare.patches import authentication, client_ip, frames


def test_a_missing_target_fails_the_import(monkeypatch):
    monkeypatch.delattr(authenticator, "_get_client_ip")
    with pytest.raises(RunError, match=r"has no .*authenticator\._get_client_ip"):
        runpy.run_path(client_ip.__file__)


def test_a_changed_signature_fails_the_import(monkeypatch):
    runpy.run_path(authentication.__file__)
    monkeypatch.setattr(FederatedServer, "_validate_auth_headers", lambda self, cell, message: None)
    with pytest.raises(RunError, match=r"FederatedServer\._validate_auth_headers\(self, message\)"):
        runpy.run_path(authentication.__file__)


@pytest.mark.parametrize("headers", [None, {"topic": "a"}])
@pytest.mark.parametrize(
    "payload", [None, b"small", memoryview(bytes(range(256)) * 4096)], ids=["none", "small", "large"]
)
def test_the_frame_patches_send_and_deliver_the_same_bytes_as_nvflare(headers, payload):
    def send(send_frame):
        sent = []
        connection = SfmConnection(SimpleNamespace(send_frame=sent.append), None)
        send_frame(connection, Prefix(0, 0, Types.DATA, 0, 0, 1, 7, 0), headers, payload)
        return sent

    [frame] = send(frames._send_frame)
    assert [frame] == send(frames._upstream_send)

    messages = []
    receiver = SimpleNamespace(process_message=lambda *arguments: messages.append(arguments[-1]))
    connection = SimpleNamespace(conn=None, sfm_endpoint=SimpleNamespace(endpoint=None))
    frames._process_frame(SimpleNamespace(stopped=False, receivers={1: receiver}), connection, frame)
    assert [(message.headers, message.payload) for message in messages] == [(headers, payload)]


@pytest.mark.parametrize(("size", "buffer_bytes"), [(100, 1 << 17), (1 << 17, 1 << 20), (5 << 19, 1 << 20)])
def test_a_short_message_gets_a_small_buffer_and_every_message_is_sent_whole(size, buffer_bytes):
    payloads, blob = [], os.urandom(size)
    cell = SimpleNamespace(
        fire_and_forget=lambda *arguments, **_: payloads.append(bytes(arguments[3].payload))
    )
    task = TxTask.__new__(TxTask)
    frames._init_stream_task(
        task, cell, 1 << 20, "c", "t", "a", {}, BlobStream(blob, {}), False, False, False
    )
    task.stop = lambda: None
    task.send_loop()
    assert len(task.buffer) == buffer_bytes and b"".join(payloads) == blob
