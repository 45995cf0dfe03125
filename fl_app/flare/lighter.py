"""Calls to `nvflare.lighter`, NVFlare's provisioning library."""

import logging
from pathlib import Path
from typing import Any

from nvflare.apis.utils.format_check import name_check
from nvflare.lighter.constants import CtxKey
from nvflare.lighter.impl.static_file import StaticFileBuilder
from nvflare.lighter.impl.workspace import WorkspaceBuilder
from nvflare.lighter.provision import prepare_project
from nvflare.lighter.provisioner import Provisioner
from nvflare.lighter.utils import Identity, generate_cert

from fl_app.errors import RunError

__all__ = ["Identity", "build_upstream_kits", "generate_cert", "is_valid_name"]


def is_valid_name(name: str, kind: str) -> bool:
    """Return whether NVFlare accepts `name` for a "server", "client", "admin" or "org"."""
    return not name_check(name, kind)[0]


def build_upstream_kits(project: dict[str, Any], work_directory: str) -> Path:
    """Build NVFlare's default kits for `project`, without certificates, and return their parent directory."""
    provisioner = Provisioner(work_directory, [WorkspaceBuilder(), StaticFileBuilder()])
    context = provisioner.provision(prepare_project(project), logger=logging.getLogger(__name__))
    if context.get(CtxKey.BUILD_ERROR):
        raise RunError("NVFlare's provisioner failed; its messages are above.")
    return Path(context[CtxKey.CURRENT_PROD_DIR])
