"""Every use of NVFlare's private API, and every monkeypatch of NVFlare. Review them before an upgrade.

Each module checks its targets on import, so a host fails at start-up and never runs with a patch missing.
"""

import inspect
from typing import Any

from fl_app.errors import RunError

SERVER_MODULE = "nvflare.private.fed.app.server.server_train"
SITE_MODULE = "nvflare.private.fed.app.client.client_train"
SITE_JOB_MODULE = "nvflare.private.fed.app.client.worker_process"


def require_target(owner: Any, name: str, *parameters: str) -> Any:
    """Return the attribute `name` of `owner`, whose signature must start with `parameters`."""
    target = getattr(owner, name, None)
    actual = tuple(inspect.signature(target).parameters) if parameters and callable(target) else ()
    if target is None or actual[: len(parameters)] != parameters:
        raise RunError(
            f"The installed NVFlare has no {owner.__name__}.{name}({', '.join(parameters)}), which fedasr "
            "relies on. Reinstall fedasr to get the NVFlare version that it pins."
        )
    return target
