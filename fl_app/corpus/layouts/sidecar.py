"""Shared logic of the sidecar layouts, in which each recording has a transcript file with the same stem."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import chain
from pathlib import Path
from typing import Any

from fl_app.common.tables import FILE_COLUMNS
from fl_app.corpus.file_index import FileIndex, is_media, strip_media_suffix
from fl_app.corpus.record_readers import (
    METADATA_COLUMNS,
    SHEET_SUFFIXES,
    extract_metadata,
    has_header,
    read_sheets,
)
from fl_app.corpus.utterance import Utterance
from fl_app.errors import UserError
from fl_app.text.character_sets import CHARACTERS_BY_LANGUAGE

# A header needs `key` and `text`. In a metadata sheet, any metadata column serves as `text`.
_SHEET_COLUMNS = {"key": FILE_COLUMNS, "text": tuple(chain(*METADATA_COLUMNS.values()))}
_DOCUMENT_NAME = re.compile(r"(readme|licen[cs]e|copying|notes?|changelog|authors|credits|keywords)\b", re.I)
_LANGUAGE_TAG = re.compile(r"\.[A-Za-z]{2,3}(?:[-_]\w{2,4})?$")


def find_recording_by_name(files: FileIndex, manifest: Path) -> str | None:
    """Return the recording of a transcript: talk.mp4 for talk.srt, talk.en.srt or talk.mp4.srt."""
    media = files.input_file if files.input_file and is_media(files.input_file.name) else None
    for stem in (manifest.stem, _LANGUAGE_TAG.sub("", manifest.stem)):
        if media and stem.lower() in (media.stem.lower(), media.name.lower()):
            return str(media)
        if is_media(stem) and (manifest.parent / stem).is_file():
            return str(manifest.parent / stem)
        if recording := files.find_recording(manifest.parent, stem):
            return recording
    return None


@dataclass(frozen=True)
class SidecarLayout:
    """A transcript format with the interface of `Layout`. The rows of `read_cues` need no `id` or `path`."""

    suffixes: tuple[str, ...]
    read_cues: Callable[[FileIndex, Path], Iterable[Utterance]]
    is_transcript: Callable[[FileIndex, Path], bool] = lambda *_: True
    find_recording: Callable[[FileIndex, Path], str | None] = find_recording_by_name
    has_small_manifests, can_repeat_rows = True, False

    def find_manifests(self, files: FileIndex) -> list[Path]:
        """Return the preferred transcript of each recording, and those whose recording is missing."""
        by_recording = defaultdict(list)
        for path in files.find_files(*self.suffixes):
            if self.is_transcript(files, path):
                by_recording[self.find_recording(files, path)].append(path)
        unmatched = [path for path in by_recording.pop(None, []) if not _DOCUMENT_NAME.match(path.name)]
        if not by_recording and ".txt" in self.suffixes:  # A corpus of any layout may contain a text file.
            return []
        return sorted([*unmatched, *(_select_transcript(files, paths) for paths in by_recording.values())])

    def read_manifest(self, files: FileIndex, manifest: Path) -> Iterator[Utterance]:
        """Yield the cues, with their recording and its metadata from the sheets in the corpus root."""
        path = self.find_recording(files, manifest)
        if error := files.manifest_errors.get(manifest):
            raise UserError(f"{manifest}: {error}")
        if not (cues := list(self.read_cues(files, manifest))):
            raise UserError(f"{manifest}: expected cues or intervals with speech, found none.")
        name, sheets = files.get_relative_name(path or manifest), _read_metadata_sheets(files)
        metadata = sheets.get(_to_sheet_key(name)) or sheets.get(_to_sheet_key(name.rpartition("/")[2]), {})
        for cue in cues:
            yield cue._replace(
                **{field: value for field, value in metadata.items() if not getattr(cue, field)},
                id="" if cue.error else name + (cue.segment.id_suffix if cue.segment else ""),
                path=path or str(manifest.with_suffix(".wav")),
                has_speaker_prefixes=True,
            )


def _get_language_tag(files: FileIndex, path: Path) -> str:
    match = _LANGUAGE_TAG.search(path.stem)
    if not match or files.find_recording(path.parent, path.stem) or is_media(path.stem):
        return ""
    return match[0][1:].lower()


def _rank_transcript(files: FileIndex, path: Path) -> int:
    """Rank the corpus's language first, then its regional variants, then untagged files, then the rest."""
    tag, language = _get_language_tag(files, path), files.language or "en"
    return [tag == language, tag[:3] in (f"{language}-", f"{language}_"), not tag, True].index(True)


def _select_transcript(files: FileIndex, paths: list[Path]) -> Path:
    """Return the best of one recording's transcripts. A translation or a tie sets its `manifest_errors`."""
    best, *others = sorted(paths, key=partial(_rank_transcript, files))
    errors, language = files.manifest_errors, _get_language_tag(files, best)[:2]
    if files.language and language in CHARACTERS_BY_LANGUAGE.keys() - {files.language}:
        errors[best] = f"expected a transcript in {files.language}, found one named as {language}."
    elif others and _rank_transcript(files, best) == _rank_transcript(files, others[0]):
        errors[best] = f"expected one transcript, found {others[0].name} too. Set the language."
    return best


def _to_sheet_key(name: str) -> str:
    return strip_media_suffix(name.replace("\\", "/").lower().removeprefix("./"))


@lru_cache(1)
def _read_metadata_sheets(files: FileIndex) -> dict[str, dict[str, Any]]:
    """Return each recording's metadata, from the sheets in the corpus root that have a file column."""
    metadata = {}
    for path in sorted(path for path in files.root.iterdir() if path.suffix.lower() in SHEET_SUFFIXES):
        is_visible_file = not path.name.startswith((".", "~$")) and path.is_file()
        if not is_visible_file or not has_header(files, path, _SHEET_COLUMNS):
            continue
        for _, rows in read_sheets(files, path, _SHEET_COLUMNS | METADATA_COLUMNS):
            for line, cells, error in rows:
                if error:
                    files.notes.append(f"{path}, line {line} is not used: {error}")
                else:
                    metadata[_to_sheet_key(cells["key"])] = extract_metadata(cells)
    return metadata
