"""`fedasr status` and `fedasr stop`."""

import json
import time
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from fl_app.cli.parameters import RUN_HELP, JsonFlag, RunArgument, declare_argument, declare_option
from fl_app.common.files import require_empty_directory
from fl_app.errors import RunError, UserError

if TYPE_CHECKING:
    from fl_app.federation.protocol.run_record import Report
    from fl_app.federation.protocol.run_status import RunStatus
    from fl_app.flare.admin.session import AdminSession

_STOP_TIMEOUT_S = 120

AdminKitOption = Annotated[Path, declare_option("--kit KIT", "Directory of an admin's startup kit.")]
ReportOption = Annotated[Path | None, declare_option("--out DIR", "Also save the report, without the model.")]


def show_status(
    run: Annotated[str | None, declare_argument("RUN", RUN_HELP)] = None,
    output_directory: ReportOption = None,
    kit_directory: AdminKitOption = Path(),
    as_json: JsonFlag = False,
) -> None:
    """Show the state of a run, or list all runs."""
    from fl_app.report.bundle import ReportBundle
    from fl_app.report.status_summary import format_status_line, summarise_status

    if output_directory and not run:
        raise UserError("--out saves the report of one run. Name it: fedasr status RUN --out DIR.")
    with _open_session(kit_directory) as admin:
        if run:
            report = admin.fetch_report(status := _find_run(admin, run))
            if output_directory:
                require_empty_directory(output_directory)
                if not report:
                    raise RunError(f"{status.run} has no report yet.")
                ReportBundle((report,)).write(output_directory, with_json=True)
            _print_run(status, report, as_json)
        elif as_json:
            statuses = admin.list_runs()
            print(json.dumps([summarise_status(status, admin.fetch_report(status)) for status in statuses]))
        else:
            print("\n".join(map(format_status_line, admin.list_runs())) or "No runs yet.")


def stop_run(run: RunArgument, kit_directory: AdminKitOption = Path(), as_json: JsonFlag = False) -> None:
    """Stop a run. Submitting its job again resumes it."""
    with _open_session(kit_directory) as admin:
        status = _find_run(admin, run)
        admin.stop_run(status)
        for _ in range(_STOP_TIMEOUT_S):
            if not (current := admin.get_status(status.run)):  # The run never left the queue.
                return _print_run(status.model_copy(update={"state": "stopped"}), None, as_json)
            if not current.is_active:
                return _print_run(current, admin.fetch_report(current), as_json)
            time.sleep(1)
    raise RunError(f"{status.run} has not stopped after {_STOP_TIMEOUT_S} s. Check with `fedasr status`.")


def _open_session(kit_directory: Path) -> "closing[AdminSession]":
    from fl_app.flare.admin.session import AdminSession
    from fl_app.kit.startup_kit import Kit

    return closing(AdminSession(Kit.open(kit_directory, "admin")))


def _find_run(admin: "AdminSession", query: str) -> "RunStatus":
    from fl_app.federation.host.run_store import resolve_run_id

    statuses = {status.run: status for status in admin.list_runs()}
    return statuses[resolve_run_id(statuses, query)]


def _print_run(status: "RunStatus", report: "Report | None", as_json: bool) -> None:
    from fl_app.report.status_summary import format_status, summarise_status

    print(json.dumps(summarise_status(status, report)) if as_json else format_status(status, report))
