"""CMU Sphinx: etc/NAME.fileids, etc/NAME.transcription and wav/."""

import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from fl_app.corpus.file_index import FileIndex
from fl_app.corpus.utterance import Utterance

_UTTERANCE_ID = re.compile(r"(?<!\w)\(\s*([^()\s]+)\s*\)$")


def find_manifests(files: FileIndex) -> list[Path]:
    """Return each .transcription file that has a .fileids file with the same stem."""
    paths = [path for path in files.find_files(".fileids", ".transcription") if _find_file_ids(files, path)]
    manifests = {files.find_child(path.parent, f"{path.stem}.transcription") for path in paths}
    return sorted(filter(None, manifests))


def _find_file_ids(files: FileIndex, path: Path) -> Path | None:
    return files.find_child(path.parent, f"{path.stem}.fileids")


def read_manifest(files: FileIndex, manifest: Path) -> Iterator[Utterance]:
    """Yield a row for each transcript, matched to .fileids by line index or by its trailing `(id)`."""
    directory = manifest.parent
    audio_root = files.find_child(directory.parent, "wav") or files.find_child(directory, "wav") or files.root
    id_lines = files.read_lines(_find_file_ids(files, manifest))
    names = [PurePosixPath(line.replace("\\", "/")) for _, line in id_lines]
    names_by_id = {key: name for name in names for key in (name.name, str(name))}
    lines = list(files.read_lines(manifest))
    for index, (number, line) in enumerate(lines):
        match = _UTTERANCE_ID.search(line)
        key, text = (match[1], line[: match.start()]) if match else ("", line)
        # Several speakers' directories may contain the same name, so the line index takes precedence.
        name = names[index] if index < len(names) else None
        if not name or (key not in (name.name, str(name)) if key else len(names) != len(lines)):
            name = names_by_id.get(key)
        if not name:
            error = f"expected the line's id in {manifest.stem}.fileids, found none."
            yield Utterance(key, line=number, error=error)
            continue
        path = files.find_recording(audio_root / name.parent, name.name) or f"{audio_root / name}.wav"
        yield Utterance(str(name), path, re.sub("</?s>", "", text).strip(), name.parent.name, line=number)
