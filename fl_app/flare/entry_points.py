"""The import paths that signed kits and job directories store."""

from enum import StrEnum


class EntryPoint(StrEnum):
    """Each value must stay importable. The templates in server/ and client/ refer to it as `$NAME`."""

    CONSOLE = "fl_app.flare.console"
    CONTROLLER = "fl_app.flare.controller.RunController"
    EXECUTOR = "fl_app.flare.executor.NodeExecutor"
    JOB_VALIDATOR = "fl_app.flare.job_folder.JobValidator"
    OUTBOUND_FILTER = "fl_app.flare.executor.OutboundFilter"
    RUN_SUPERVISOR = "fl_app.flare.keeper.Keeper"
    SERVER_LAUNCHER = "fl_app.flare.launchers.ServerLauncher"
    SITE_LAUNCHER = "fl_app.flare.launchers.SiteLauncher"
