"""`fedasr report` and `fedasr verify`."""

from pathlib import Path
from typing import Annotated

from fl_app.cli.parameters import declare_argument, declare_option
from fl_app.common.files import require_empty_directory
from fl_app.errors import RunError, UserError

_RUN_DIRECTORY = declare_argument("RUN_DIR", "A directory with a run's report.json.")


def write_report(
    run_directories: Annotated[list[Path], _RUN_DIRECTORY],
    output_directory: Annotated[
        Path | None, declare_option("--out DIR", "Output directory, new or empty (default: RUN_DIR).")
    ] = None,
) -> None:
    """Write the HTML and CSV report of one run, or of several."""
    from fl_app.report.bundle import ReportBundle

    if len(run_directories) > 1 and not output_directory:
        raise UserError("A report of several runs needs its own directory. Add --out DIR.")
    bundle = ReportBundle.read(*run_directories)
    if output_directory:
        require_empty_directory(output_directory)
    for path in bundle.write(output_directory or run_directories[0], with_json=bool(output_directory)):
        print(f"Wrote {path}")


def verify_report(
    run_directory: Annotated[Path, _RUN_DIRECTORY],
    ca_file: Annotated[Path, declare_option("--ca ROOT_CERT", "The startup/rootCA.pem of any kit.")],
) -> None:
    """Check that a run's report and model are unaltered.

    This checks the signatures, the ledger of rounds, the HTML and CSV files and the model. It needs no
    network. The exit status is 1 if a check fails.
    """
    from fl_app.report.verify import verify_run

    result = verify_run(run_directory, ca_file)
    print(result.summary)
    if result.error_count:
        raise RunError(f"{run_directory} does not verify: {result.error_count} of its checks failed.")
