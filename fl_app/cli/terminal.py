"""Terminal output, progress bars, and cleanup after a signal."""

import signal
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fl_app.common.files import atomic_write, require_empty_directory
from fl_app.errors import escape_unprintable


def print_message(text: str) -> None:
    """Print `text` as one line on stderr, above any progress bar, with control characters escaped."""
    from tqdm import tqdm

    tqdm.write(escape_unprintable(text), sys.stderr)
    sys.stderr.flush()


def print_output(text: str) -> None:
    """Print the lines of `text` on stdout, above any progress bar, with control characters escaped."""
    from tqdm import tqdm

    tqdm.write("\n".join(map(escape_unprintable, text.split("\n"))), sys.stdout)
    sys.stdout.flush()


def track_progress(items: Iterable[Any] | None, total: int | None = None, unit: str = "utterances") -> Any:
    """Return a tqdm bar over `items`, which appears after a second if stderr is a terminal."""
    from tqdm import tqdm

    return tqdm(items, total=total, unit=f" {unit}", disable=None, delay=1, leave=False)


@contextmanager
def handle_sigterm() -> Iterator[None]:
    """Raise `KeyboardInterrupt` on SIGTERM, so that incomplete output is removed as it is on Ctrl-C."""
    previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous_handler)


@contextmanager
def create_output_directory(path: Path | None) -> Iterator[Path | None]:
    """Yield a temporary path that is renamed to `path` on success, or None if `path` is None."""
    if not path:
        yield None
        return
    require_empty_directory(path)
    with handle_sigterm(), atomic_write(path.resolve()) as temporary_path:
        yield temporary_path
