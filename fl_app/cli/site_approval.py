"""`fedasr site jobs`, `approve` and `reject`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from fl_app.cli.parameters import JsonFlag, KitArgument, check_range, declare_argument, declare_option
from fl_app.errors import escape_unprintable

if TYPE_CHECKING:
    from fl_app.federation.site.admission import JobRegistry

_MAX_COMPARED_JOBS = 10
JobArgument = Annotated[
    str, declare_argument("JOB", "The job's name or hash, or its run id or a unique prefix of that.")
]


def list_jobs(kit_directory: KitArgument, as_json: JsonFlag = False) -> None:
    """Describe the jobs that await approval, and list the others."""
    from fl_app.federation.site.admission import JobRegistry
    from fl_app.federation.site.job_review import review_job
    from fl_app.kit.startup_kit import Kit

    settings = Kit.open(kit_directory, "site").load_site_settings()
    registry = JobRegistry(settings.state_dir)
    reviews = [review_job(record, registry, settings) for record in registry.read_all()]
    if as_json:
        print(json.dumps(reviews))
        return
    pending = [review for review in reviews if review["state"] == "pending"]
    lines = [line for review in pending for line in _format_review(review, kit_directory)]
    lines = lines or ["No job awaits approval.", ""]
    if others := [review for review in reviews if review["state"] != "pending"]:
        lines.append("Other jobs:")
        for review in others:
            columns = (review[key] or "" for key in ("run", "state", "received_at", "submitter"))
            lines.append("".join(f"  {column}" for column in columns))
    print("\n".join(map(escape_unprintable, lines)).rstrip())


def _format_review(review: dict[str, Any], kit_directory: Path) -> list[str]:
    from fl_app.federation.protocol.job import format_setting

    lines = [
        f"{review['run']} awaits approval: {review['reason']}",
        f"  Submitted by {review['submitter'] or 'an unknown admin'}, received {review['received_at']}",
        f"  Hash {review['hash']}",
        "  Settings:",
        *(f"    {key}: {format_setting(value)}" for key, value in review["settings"].items()),
        f"  Earlier jobs on this corpus, and how this one differs:{'' if review['differences'] else ' none'}",
    ]
    for run_id, changes in list(review["differences"].items())[-_MAX_COMPARED_JOBS:]:
        described = (f"{key} {' -> '.join(map(format_setting, values))}" for key, values in changes.items())
        lines.append(f"    {run_id}: {'; '.join(described)}")
    return [
        *lines,
        *(f"  Caution: {caution}" for caution in review["cautions"]),
        "  What will leave this node:",
        *(f"    - {item}" for item in review["leaves"]),
        f"  fedasr site approve {kit_directory} {review['run']}",
        f"  fedasr site reject {kit_directory} {review['run']}",
        "",
    ]


def approve_job(
    kit_directory: KitArgument,
    job: JobArgument,
    sweep_size: Annotated[int, declare_option("--sweep N", "Also approve N later variants of the job.")] = 0,
) -> None:
    """Allow a job to run at this site.

    A variant is a job from the same submitter that differs only in name, seed, rounds or recipe.
    """
    check_range("--sweep", sweep_size, 0)
    registry, run_id = _find_job(kit_directory, job)
    decision = registry.decide(run_id, approved=True, sweep_size=sweep_size)
    sweep = f", and up to {sweep_size} further jobs of its sweep" if sweep_size else ""
    print(f"Approved {decision.run}{sweep}. If its run is waiting, it continues automatically.")


def reject_job(kit_directory: KitArgument, job: JobArgument) -> None:
    """Forbid a job to run at this site."""
    registry, run_id = _find_job(kit_directory, job)
    print(f"Rejected {registry.decide(run_id, approved=False).run}. This node trains nothing more for it.")


def _find_job(kit_directory: Path, query: str) -> tuple["JobRegistry", str]:
    """Return the site's job registry, and the run id of the job that `query` names."""
    from fl_app.federation.host.run_store import resolve_run_id
    from fl_app.federation.site.admission import JobRegistry
    from fl_app.kit.startup_kit import Kit

    registry = JobRegistry(Kit.open(kit_directory, "site").load_site_settings().state_dir)
    run_ids = {record.job.hash: record.job.run_id for record in registry.read_all()}
    return registry, run_ids.get(query.lower()) or resolve_run_id(list(run_ids.values()), query)
