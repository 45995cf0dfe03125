"""Converts messages to and from built-in types, which any transport can carry."""

from collections.abc import Mapping
from typing import Any

from pydantic import TypeAdapter

from fl_app.federation.protocol.error_codes import ErrorCode
from fl_app.federation.protocol.replies import REPLY_ADAPTER, ErrorReply, Message, PayloadMessage, Reply


def encode_message(message: Message) -> dict[str, Any]:
    """Return the JSON text and the payload of `message`."""
    return {"json": message.model_dump_json(), "payload": getattr(message, "payload", b"")}


def decode_message[M: Message](encoded: Mapping[str, Any], adapter: TypeAdapter[M]) -> M:
    """Return the message in `encoded`. Raises ValueError unless it is valid for `adapter`."""
    text, payload = encoded.get("json"), encoded.get("payload")
    if not isinstance(text, str) or not isinstance(payload, bytes | bytearray | memoryview):
        raise ValueError("not a fedasr message: expected `json` text and `payload` bytes")
    message = adapter.validate_json(text)
    if isinstance(message, PayloadMessage):
        return message.model_copy(update={"payload": payload})
    if payload:
        raise ValueError(f"unexpected payload on a {type(message).__name__}")
    return message


def decode_reply(encoded: Mapping[str, Any]) -> Reply:
    """Return the reply in `encoded`. A malformed one is discarded, and becomes an error reply."""
    try:
        return decode_message(encoded, REPLY_ADAPTER)
    except ValueError:
        return ErrorReply(code=ErrorCode.INTERNAL)
