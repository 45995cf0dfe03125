"""Registers the server's admin commands: only those that a role is granted, and no token in their replies."""

from typing import Any

from nvflare.apis.fl_constant import AdminCommandNames
from nvflare.fuel.hci.proto import InternalCommands, ProtoKey
from nvflare.fuel.hci.server.reg import ServerCommandRegister
from nvflare.private.fed.server.cmd_utils import CommandUtil
from nvflare.private.fed.server.server_cmd_modules import ServerCommandModules
from nvflare.private.fed.server.training_cmds import TrainingCommandModule

from fl_app.flare.patches import require_target

FEDASR_SCOPE = "fedasr"
_ALLOWED_UPSTREAM_COMMANDS = {
    InternalCommands.CERT_LOGIN,
    InternalCommands.CHECK_SESSION,
    InternalCommands.GET_CMD_LIST,
    InternalCommands.LOGOUT,
    AdminCommandNames.ABORT_JOB,
    AdminCommandNames.CHECK_STATUS,
    AdminCommandNames.DELETE_JOB,
    AdminCommandNames.DOWNLOAD_JOB,
    AdminCommandNames.GET_JOB_META,
    AdminCommandNames.LIST_JOBS,
    AdminCommandNames.SUBMIT_JOB,
}

register_command_module = ServerCommandModules.register_cmd_module
require_authorization = CommandUtil().command_authz_required
_upstream_add_command = require_target(ServerCommandRegister, "add_command", "self", "scope_name", "cmd_name")
_upstream_check_status = require_target(TrainingCommandModule, "check_status", "self", "conn", "args")


def restrict_admin_commands() -> None:
    """Register allowed commands only: `list_sessions`, `conns` and others bypass authorization.json."""
    ServerCommandRegister.add_command = _add_command
    TrainingCommandModule.check_status = _check_status


def _add_command(registry: Any, scope_name: str, cmd_name: str, **kwargs: Any) -> None:
    if scope_name == FEDASR_SCOPE or cmd_name in _ALLOWED_UPSTREAM_COMMANDS:
        _upstream_add_command(registry, scope_name, cmd_name, **kwargs)


def _check_status(module: Any, connection: Any, args: list[str]) -> None:
    try:
        _upstream_check_status(module, connection, args)
    finally:  # The partial reply is sent after an exception too.
        for item in connection.buffer.data:
            if item[ProtoKey.TYPE] == ProtoKey.TABLE and "TOKEN" in (rows := item[ProtoKey.ROWS])[0]:
                token_index = rows[0].index("TOKEN")
                for row in rows:
                    del row[token_index]
