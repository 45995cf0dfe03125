"""Declarations of command-line parameters, for use in `Annotated`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from fl_app.errors import UserError


def declare_option(usage: str, description: str, **settings: Any) -> Any:
    """Declare an option. `usage` has its flags and then any value names, as in "--out DIR"."""
    flags = [word for word in usage.split() if word.startswith("--")]
    metavar = " ".join(usage.split()[len(flags) :]) or None
    # Commands report an unreadable path themselves, and may skip it or only write to it.
    return typer.Option(*flags, metavar=metavar, help=description, readable=False, **settings)


def declare_argument(metavar: str, description: str) -> Any:
    """Declare a positional argument."""
    return typer.Argument(metavar=metavar, help=description, readable=False)


def check_range(flag: str, value: float | None, minimum: int, maximum: int | None = None) -> None:
    """Raise `UserError` if the option `flag` has a `value` outside the inclusive range."""
    if value is not None and not minimum <= value <= (value if maximum is None else maximum):
        expected = f"{minimum} or more" if maximum is None else f"{minimum} to {maximum}"
        raise UserError(f"{flag}: expected {expected}, found {value}.")


def check_exclusive(values: dict[str, object], *, required: bool = False) -> None:
    """Raise `UserError` if more than one of `values` is set, or if none is and one is `required`."""
    set_count = sum(value is not None and value is not False for value in values.values())
    if set_count > 1:
        raise UserError(f"{' and '.join(values)} cannot be used together. Remove one.")
    if required and not set_count:
        raise UserError(f"Expected {' or '.join(values)}, found neither.")


def check_new_file(path: Path | None) -> None:
    """Raise `UserError` if the output `path` exists."""
    if path and path.exists():
        raise UserError(f"{path}: already exists, and was not overwritten. Choose another output path.")


RUN_HELP = "The run's name, its id, or a unique prefix of its id."
OUTPUT_DIRECTORY_HELP = "Output directory, new or empty."

RunArgument = Annotated[str, declare_argument("RUN", RUN_HELP)]
KitArgument = Annotated[Path, declare_argument("KIT", "Directory of the unpacked startup kit.")]
OutputDirectory = Annotated[Path, declare_option("--out DIR", OUTPUT_DIRECTORY_HELP)]
OptionalOutputDirectory = Annotated[Path | None, declare_option("--out DIR", OUTPUT_DIRECTORY_HELP)]
JsonFlag = Annotated[bool, declare_option("--json", "Print JSON instead of text.")]
