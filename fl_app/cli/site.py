"""`fedasr site start`, `check`, `export` and `purge`."""

from pathlib import Path
from typing import Annotated, Literal

from fl_app.cli.check import print_checks
from fl_app.cli.parameters import (
    RUN_HELP,
    KitArgument,
    RunArgument,
    check_exclusive,
    declare_argument,
    declare_option,
)
from fl_app.cli.terminal import handle_sigterm
from fl_app.common.files import atomic_write, require_empty_directory, try_lock
from fl_app.errors import UserError


def start_site(kit_directory: KitArgument) -> None:
    """Run the site in the foreground, until SIGTERM or Ctrl-C."""
    from fl_app.flare.daemon import run_daemon
    from fl_app.kit.startup_kit import Kit

    run_daemon(Kit.open(kit_directory, "site"))


def check_site(kit_directory: KitArgument) -> None:
    """Check the kit, the corpora and this host; report each problem."""
    print_checks(kit_directory, "site")


@handle_sigterm()
def export_model(
    kit_directory: KitArgument,
    run_name: RunArgument,
    model_name: Annotated[
        Literal["federated", "personalised", "site", "pooled"] | None,
        declare_option("--model", "The model to export (default: the run's main model)."),
    ] = None,
    output_directory: Annotated[
        Path | None, declare_option("--out DIR", "Output directory, new or empty (default: the run's id).")
    ] = None,
) -> None:
    """Write a run's model in the format that transformers loads."""
    from fl_app.federation.host.run_store import find_run, list_stored_runs
    from fl_app.kit.startup_kit import Kit
    from fl_app.models.checkpoint import read_checkpoint

    runs = list_stored_runs(Kit.open(kit_directory, "site").load_site_settings().state_dir)
    try:
        run = find_run([run for run in runs if run.model_directory.exists()], run_name)
    except UserError:
        run = find_run(runs, run_name)
    main_path = run.find_main_model() or run.model_directory / "site"
    model_path = run.model_directory / model_name if model_name else main_path
    if not model_path.exists():
        stored = ", ".join(sorted(path.name for path in run.model_directory.glob("[!.]*"))) or "none yet"
        raise UserError(
            f"The run {run.run_id} has no `{model_path.name}` model at this node. It has: {stored}."
        )
    output_directory = output_directory or Path(run.run_id)
    require_empty_directory(output_directory)
    with atomic_write(output_directory.resolve()) as temporary_path:
        read_checkpoint(model_path).save(temporary_path)
    print(f"Wrote the {model_path.name} model of {run.run_id} to {output_directory}")


def purge_files(
    kit_directory: KitArgument,
    run_name: Annotated[str | None, declare_argument("RUN", RUN_HELP)] = None,
    corpus_path: Annotated[
        Path | None, declare_option("--corpus PATH", "Instead of RUN: a corpus's current or former path.")
    ] = None,
) -> None:
    """Delete the files that were derived from a run or a corpus.

    These are the checkpoints, cached features, transcripts and logs. The corpus itself is not changed.
    A prefix of a run's id must include the job's whole name.
    """
    from fl_app.federation.host.retention import delete_paths
    from fl_app.federation.host.run_store import BUSY_LOCK_NAME, find_run, list_stored_runs
    from fl_app.federation.site.purge import list_corpus_files, list_run_files
    from fl_app.flare.retention_task import find_job_directories
    from fl_app.kit.startup_kit import Kit

    check_exclusive({"RUN": run_name, "--corpus": corpus_path}, required=True)
    kit = Kit.open(kit_directory, "site")
    settings = kit.load_site_settings()
    if not (lock := try_lock(settings.state_dir / BUSY_LOCK_NAME)):
        raise UserError("A job is running at this site. Wait for it to end, or stop the site first.")
    with lock:
        if corpus_path:
            deleted = delete_paths(list_corpus_files(settings, corpus_path.resolve()))
        else:
            run = find_run(list_stored_runs(settings.state_dir), run_name or "", allow_partial_name=False)
            deleted = delete_paths([*list_run_files(run), *find_job_directories(kit, run.run_id)])
    lines = [f"Erased {path}" for path in deleted]
    print("\n".join(lines) or f"This site stores no files derived from {run_name or corpus_path}.")
