"""NVFlare derives stream ids from the time of its import, which all forks of a process have in common."""

import time

from nvflare.fuel.f3.streaming import stream_utils

from fl_app.flare.patches import require_target

require_target(stream_utils, "sid_base")


def reset_stream_ids() -> None:
    """Start from the current time, so that a restarted job process does not repeat its predecessor's ids."""
    stream_utils.sid_base = time.time_ns() // 1000
