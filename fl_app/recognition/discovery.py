"""Finds the recordings among the files and directories that a user names."""

import mimetypes
import os
import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import NamedTuple

from fl_app.audio.containers import AMBIGUOUS_RAW_SUFFIXES, has_media_signature
from fl_app.corpus.file_index import is_media

Paths = str | Path | Iterable[str | Path]
_HEADER_BYTES = 1024
# Files of macOS and Windows, and cache entries.
_METADATA_NAME = re.compile(r"\._.*|\.DS_Store|Thumbs\.db|desktop\.ini|[0-9a-f]{64}\.v\d+")
_CONTROL_CHARACTER = re.compile(r"[\0-\x08\x0e-\x1f]")


class DiscoveredFiles(NamedTuple):
    """The recordings to transcribe, and the reason for ignoring each other file."""

    files: list[str]
    ignored_files: dict[str, str]


def find_recordings(paths: Paths) -> DiscoveredFiles:
    """List the files in `paths`. In a directory, ignore those that are known not to be recordings."""
    files: list[str] = []
    ignored: dict[str, str] = {}
    visited = set()
    for path in map(str, [paths] if isinstance(paths, str | Path) else paths):
        if not Path(path).is_dir():
            files.append(path)
        # A directory that cannot be listed is added as a file, so that it gets a status.
        failures: list[OSError] = []
        for directory, subdirectories, names in os.walk(path, onerror=failures.append, followlinks=True):
            if (real_path := os.path.realpath(directory)) in visited:
                subdirectories.clear()
                continue
            visited.add(real_path)
            subdirectories.sort()
            for file in (Path(directory, name) for name in sorted(names)):
                if file_type := _identify_other_type(file):
                    ignored[str(file)] = f"not a recording ({file_type})"
                else:
                    files.append(str(file))
        files += [failure.filename for failure in failures]
    return DiscoveredFiles(list({os.path.abspath(file): file for file in files}.values()), ignored)  # noqa: PTH100


def _identify_other_type(file: Path) -> str | None:
    """Return the type of a file that is not a recording, or None if it may be one."""
    if _METADATA_NAME.fullmatch(file.name):
        return "metadata"
    if is_media(file.name) or file.suffix.lower() in AMBIGUOUS_RAW_SUFFIXES or not file.is_file():
        return None
    try:
        with file.open("rb") as stream:
            header = stream.read(_HEADER_BYTES)
    except OSError:
        return None
    if has_media_signature(header):
        return None
    media_type = _load_media_types().get(file.suffix.lower(), "")
    if media_type and not media_type.startswith(("audio/", "video/", "application/octet-stream")):
        return media_type
    text = header.decode(errors="replace")
    # G.711 silence is printable, but has no spaces. A multi-byte character can be cut at the end.
    is_text = "\ufffd" not in text[:-1] and not _CONTROL_CHARACTER.search(text) and re.search(r"\s", text)
    return "text" if is_text else None


@cache
def _load_media_types() -> dict[str, str]:
    """Python's own table, which unlike the system's is the same on every host."""
    return mimetypes.MimeTypes().types_map[True]
