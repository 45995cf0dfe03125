"""Removes from a site's processes every command with which the server could inspect or damage the host.

A site consults its authorization.json only when the server requests it, so that policy restricts admins but
not the server.
"""

import re
from typing import Any

from nvflare.apis.fl_constant import AdminCommandNames
from nvflare.apis.job_def import JobMetaKey
from nvflare.private.admin_defs import error_reply
from nvflare.private.defs import RequestHeader, TrainingTopic
from nvflare.private.fed.client.admin import RequestProcessor
from nvflare.private.fed.client.admin_commands import AdminCommands
from nvflare.private.fed.client.client_req_processors import ClientRequestProcessors

from fl_app.flare.patches import require_target

_PARENT_TOPICS = {
    TrainingTopic.ABORT,
    TrainingTopic.CANCEL_RESOURCE,
    TrainingTopic.CHECK_RESOURCE,
    TrainingTopic.CHECK_STATUS,
    TrainingTopic.DEPLOY,
    TrainingTopic.NOTIFY_JOB_STATUS,
    TrainingTopic.START_JOB,
}
_JOB_COMMANDS = {AdminCommandNames.ABORT, AdminCommandNames.CHECK_STATUS, AdminCommandNames.SHUTDOWN}
_JOB_ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")

_processors = require_target(ClientRequestProcessors, "request_processors")
_commands = require_target(AdminCommands, "commands")


class _RestrictedProcessor(RequestProcessor):
    def __init__(self, upstream: RequestProcessor) -> None:
        self._upstream = upstream

    def get_topics(self) -> list[str]:
        return [topic for topic in self._upstream.get_topics() if topic in _PARENT_TOPICS]

    def process(self, req: Any, app_ctx: Any) -> Any:
        # A deployment first deletes the kit's directory of that name, which could be `state`.
        job_id = req.get_header(RequestHeader.JOB_ID)
        if job_id is not None and not _JOB_ID.fullmatch(str(job_id)):
            return error_reply("the job id is not a UUID")
        if (meta := req.get_header(RequestHeader.JOB_META)) and meta.get(JobMetaKey.JOB_ID.value) != job_id:
            return error_reply("the job id in the metadata differs from the one in the header")
        return self._upstream.process(req, app_ctx)


def restrict_site_commands() -> None:
    """Limit the parent process to `_PARENT_TOPICS`, and the job process to `_JOB_COMMANDS`."""
    _processors[:] = map(_RestrictedProcessor, _processors)
    _commands[:] = [command for command in _commands if command.get_command_name() in _JOB_COMMANDS]
