"""Removes three of NVFlare's copies of each large frame, and the large buffer of each short message."""

import time
from typing import Any

from nvflare.fuel.f3.sfm.conn_manager import ConnManager
from nvflare.fuel.f3.sfm.prefix import PREFIX_LEN
from nvflare.fuel.f3.sfm.sfm_conn import SfmConnection
from nvflare.fuel.f3.streaming.byte_streamer import TxTask

from fl_app.flare.patches import require_target

# Each frame costs about as much CPU time as copying a megabyte. A site's websocket accepts at most 4 MiB.
FRAME_SIZE_ENVIRONMENT = {"NVFLARE_STREAMING_CHUNK_SIZE": str(7 << 19)}
_MIN_LARGE_FRAME_BYTES = 1 << 19
_SHORT_STREAM_BYTES = 1 << 17

_upstream_send = require_target(SfmConnection, "send_frame", "self", "prefix", "headers", "payload")
_upstream_process = require_target(ConnManager, "process_frame_task", "self", "sfm_conn", "frame")
_upstream_init = require_target(
    TxTask, "__init__", "self", "cell", "chunk_size", "channel", "topic", "target", "headers", "stream"
)


def reduce_frame_copies() -> None:
    """Patch this process's connections, including those that are already open."""
    SfmConnection.send_frame, ConnManager.process_frame_task = _send_frame, _process_frame
    TxTask.__init__ = _init_stream_task


def _init_stream_task(task: Any, cell: Any, chunk_size: int, *arguments: Any) -> None:
    # Each message allocates a buffer of `chunk_size`, which only the cyclic garbage collector frees.
    _channel, _topic, _target, _headers, stream, *_ = arguments
    is_short = 0 < stream.get_size() < _SHORT_STREAM_BYTES
    _upstream_init(task, cell, _SHORT_STREAM_BYTES if is_short else chunk_size, *arguments)


def _send_frame(connection: Any, prefix: Any, headers: dict | None, payload: Any) -> None:
    if payload is None or len(payload) < _MIN_LARGE_FRAME_BYTES:
        return _upstream_send(connection, prefix, headers, payload)
    header_bytes = connection.headers_to_bytes(headers) or b""
    frame = bytearray().join((bytes(PREFIX_LEN), header_bytes, payload))
    prefix.length, prefix.header_len = len(frame), len(header_bytes)
    prefix.sequence = connection.next_sequence()
    prefix.to_buffer(frame, 0)
    with connection.lock:
        connection.send_started_at = time.monotonic()  # NVFlare's stall detection reads it.
        try:
            connection.conn.send_frame(frame)
        finally:
            connection.send_started_at = 0.0


def _process_frame(manager: Any, connection: Any, frame: Any) -> None:
    # NVFlare slices the payload out of the frame, which copies unless the frame is a view.
    _upstream_process(
        manager, connection, memoryview(frame) if len(frame) >= _MIN_LARGE_FRAME_BYTES else frame
    )
