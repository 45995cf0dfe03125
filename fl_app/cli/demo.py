"""`fedasr demo`."""

import signal
import time
from contextlib import closing
from pathlib import Path
from typing import Annotated

from fl_app.cli.corpus_options import ReadOptions, declare_language
from fl_app.cli.parameters import declare_option
from fl_app.cli.run import print_results
from fl_app.common.files import get_package_data_path, require_empty_directory


def run_demo(
    *,
    site_paths: Annotated[
        list[Path] | None, declare_option("--site CORPUS", "Once for each site (default: synthetic speech).")
    ] = None,
    dummy_path: Annotated[
        Path | None, declare_option("--dummy CORPUS", "Corpus of a node that evaluates but does not train.")
    ] = None,
    languages: Annotated[
        tuple[str, ...],
        declare_language("Once for each --site, then for --dummy (default: the job's, or detected)."),
    ] = (),
    job_file: Annotated[Path | None, declare_option("--job YAML", "Job file (default: demo.yaml).")] = None,
    model_path: Annotated[
        Path | None, declare_option("--model-folder DIR", "Local copy of the job's model (default: the hub).")
    ] = None,
    output_directory: Annotated[
        Path | None, declare_option("--out DIR", "New or empty directory (default: runs/demo-DATE-TIME).")
    ] = None,
    read_options: ReadOptions,
) -> None:
    """Run a server, several sites and one job on this machine."""
    from fl_app.cli.progress import ProgressPrinter
    from fl_app.common.yaml_config import load_settings
    from fl_app.federation.protocol.job import Job
    from fl_app.provisioning.demo_federation import assign_languages, run_demo_federation

    # Both signals raise KeyboardInterrupt, even if the shell started this process with SIGINT ignored.
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, signal.default_int_handler)
    job = load_settings(job_file or get_package_data_path("jobs/demo.yaml"), Job)
    output_directory = output_directory or Path("runs", time.strftime("demo-%Y%m%d-%H%M%S"))
    require_empty_directory(output_directory)
    examples = get_package_data_path("demo/corpora")
    sites = [read_options.to_location(path) for path in site_paths or sorted(examples.glob("site-*"))]
    dummy_path = dummy_path or (None if site_paths else examples / "dummy")
    dummy = read_options.to_location(dummy_path) if dummy_path else None
    with closing(ProgressPrinter()) as progress:
        corpora = assign_languages(job, [*sites, dummy] if dummy else sites, languages, progress.print_line)
        sites, dummy = corpora[: len(sites)], corpora[-1] if dummy else None
        run_demo_federation(job, sites, dummy, model_path, output_directory, progress.print_line, progress)
    if not site_paths:
        print("The speech is synthetic: these figures say nothing about real speech.\n")
    print_results(output_directory)
