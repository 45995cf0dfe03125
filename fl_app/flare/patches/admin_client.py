"""Private parts of NVFlare's admin session and console."""

from typing import Any

from nvflare.fuel.flare_api.flare_api import Session
from nvflare.fuel.hci.client.api_spec import AdminConfigKey, UidSource
from nvflare.fuel.hci.cmd_arg_utils import join_args
from nvflare.fuel.hci.tools import admin

from fl_app.flare.patches import require_target

_do_command = require_target(Session, "_do_command", "self", "command")
_get_dict_data = require_target(Session, "_get_dict_data", "reply")
_UpstreamClient = require_target(admin, "AdminClient", "admin_config")

FRAME_TIMEOUT_S = 300  # For one frame of a download. NVFlare's 5 s would need a link of 6 Mbit/s.


def send_command(session: Session, *arguments: str) -> dict[str, Any]:
    """Run a console command for which `Session` has no method, and return its data."""
    return _get_dict_data(_do_command(session, join_args(list(arguments))))


def use_certificate_name() -> None:
    """Make the console log in under the name in the certificate, instead of prompting for it."""
    overrides = {
        AdminConfigKey.UID_SOURCE: UidSource.CERT,
        AdminConfigKey.FILE_DOWNLOAD_PROGRESS_TIMEOUT: FRAME_TIMEOUT_S,
    }
    admin.AdminClient = lambda admin_config, **kwargs: _UpstreamClient(admin_config | overrides, **kwargs)
