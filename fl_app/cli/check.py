"""The output of `fedasr server check`, `site check` and `admin check`."""

from pathlib import Path
from typing import Literal

from fl_app.errors import UserError


def print_checks(kit_directory: Path, kind: Literal["server", "site", "admin"]) -> None:
    """Run and print the preflight checks of a kit. Raise `UserError` if any fails."""
    from fl_app.kit.startup_kit import Kit
    from fl_app.preflight.kit_checks import run_checks

    failed_topics = []
    for level, topic, text in run_checks(Kit.open(kit_directory, kind)):
        print(f"{level:5}{topic:12}" + text.replace("\n", "\n" + " " * 17), flush=True)
        if level == "FAIL":
            failed_topics.append(topic)
    if failed_topics:
        raise UserError(f"{kit_directory}: the check failed for: {', '.join(dict.fromkeys(failed_topics))}.")
    print("All is well." + ("" if kind == "admin" else f" To start: fedasr {kind} start {kit_directory}"))
