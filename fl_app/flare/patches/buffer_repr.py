"""Reduces the CPU cost of handling messages. Nothing here changes what a host accepts."""

from nvflare.fuel.utils.buffer_list import ConsumableBufferList


def disable_buffer_repr() -> None:
    """Stop NVFlare from formatting every byte of each upload for a debug message that is never logged."""
    ConsumableBufferList.__repr__ = object.__repr__
