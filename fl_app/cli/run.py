"""`fedasr job build` and `fedasr run`."""

import sys
from contextlib import closing
from pathlib import Path
from typing import Annotated

from fl_app.cli.parameters import OutputDirectory, declare_argument, declare_option
from fl_app.common.files import require_empty_directory

JobFile = Annotated[Path, declare_argument("JOB_YAML", "The job file, as from `fedasr example cpu.yaml`.")]


def build_job(job_file: JobFile, output_directory: OutputDirectory) -> None:
    """Write the directory that the console's submit_job takes."""
    from fl_app.common.yaml_config import load_settings
    from fl_app.federation.protocol.job import Job
    from fl_app.flare.job_definition import write_job_directory

    job = load_settings(job_file, Job)
    require_empty_directory(output_directory)
    write_job_directory(job, output_directory)
    print(f"run: {job.run_id}\njob hash: {job.hash}")
    print(f"In the admin console: submit_job {output_directory.resolve()}")


def submit_job(
    job_file: JobFile,
    kit_directory: Annotated[Path, declare_option("--kit KIT", "Directory of an engineer's startup kit.")],
    output_directory: OutputDirectory,
) -> None:
    """Submit a training job, wait for it, and download the results.

    Ctrl-C does not stop the run, and the same command reattaches to it. `fedasr stop` stops it.
    """
    from fl_app.cli.progress import ProgressPrinter
    from fl_app.common.yaml_config import load_settings
    from fl_app.federation.protocol.job import Job
    from fl_app.flare.admin.run_monitor import run_job
    from fl_app.flare.admin.session import AdminSession
    from fl_app.kit.startup_kit import Kit

    job = load_settings(job_file, Job)
    kit = Kit.open(kit_directory, "admin")
    require_empty_directory(output_directory)
    with closing(AdminSession(kit)) as admin, closing(ProgressPrinter()) as progress:
        if any(status.run == job.run_id and status.state == "finished" for status in admin.list_runs()):
            progress.print_line(f"{job.run_id} has already finished. To train it again, rename the job.")
        try:
            run_job(admin, job, output_directory, progress)
        except KeyboardInterrupt:
            stop_command = f"fedasr stop {job.run_id} --kit {kit_directory}"
            print(f"\nA submitted run continues. To stop it: {stop_command}", file=sys.stderr)
            raise
    print_results(output_directory)


def print_results(run_directory: Path) -> None:
    """Print the WER table of a downloaded run, and write its HTML and CSV reports."""
    from fl_app.report.bundle import ReportBundle
    from fl_app.report.text_report import format_wer_table

    bundle = ReportBundle.read(run_directory)
    print(format_wer_table(bundle.reports[0]))
    paths = bundle.write(run_directory, with_json=False)
    paths = [*paths, run_directory / "report.json", run_directory / "model"]
    print("".join(f"\nWrote {path}" for path in paths if path.exists()))
