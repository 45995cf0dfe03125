"""Restrictions for every process that connects over the network: the server, a site and an admin."""

import ssl
from types import SimpleNamespace
from typing import Any

from nvflare.fuel.f3.cellnet.core_cell import CoreCell
from nvflare.fuel.f3.drivers import net_utils

from fl_app.flare.patches import require_target
from fl_app.flare.patches.client_ip import hide_client_ip
from fl_app.kit.connectivity import create_tls_context

# Reports a process's addresses and settings without authorization, and can stop or redirect it.
DIAGNOSTICS_CHANNEL = "_net_manager"

require_target(net_utils, "ssl")
_upstream_register = require_target(CoreCell, "register_request_cb", "self", "channel")


def restrict_connections() -> None:
    """Hide the IP address, distrust system CAs and disable diagnostics. Call it before creating a cell."""
    hide_client_ip()
    # NVFlare adds the kit's root certificate to `ssl.create_default_context()`, which trusts every system CA.
    net_utils.ssl = SimpleNamespace(**vars(ssl) | {"create_default_context": create_tls_context})
    CoreCell.register_request_cb = _register_callback


def _register_callback(cell: Any, channel: str, *args: Any, **kwargs: Any) -> None:
    if channel != DIAGNOSTICS_CHANNEL:
        _upstream_register(cell, channel, *args, **kwargs)
