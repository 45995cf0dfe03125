"""Keeps a host's internal IP address from being sent to the server."""

from nvflare.private.fed import authenticator

from fl_app.flare.patches import require_target

require_target(authenticator, "_get_client_ip")


def hide_client_ip() -> None:
    """Report loopback. NVFlare connects a UDP socket to 10.255.255.255 to find its address."""
    authenticator._get_client_ip = lambda: "127.0.0.1"
