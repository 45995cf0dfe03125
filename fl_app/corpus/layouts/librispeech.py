"""LibriSpeech and Multilingual LibriSpeech (MLS): lines of a recording's stem and its transcript."""

import re
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

from fl_app.corpus.file_index import FileIndex
from fl_app.corpus.record_readers import read_key_value_lines
from fl_app.corpus.utterance import Utterance


def find_manifests(files: FileIndex) -> list[Path]:
    """Return the *.trans.txt file of each LibriSpeech chapter."""
    return files.find_files(".txt", name_pattern=r".*\.trans\.txt")


def read_manifest(files: FileIndex, manifest: Path) -> Iterator[Utterance]:
    """Yield the rows of a chapter, whose directory is <part>/<speaker>/<chapter>."""
    genders = _read_genders(files, manifest.parent.parent.parent)
    for line, key, text in read_key_value_lines(files, manifest):
        yield _build_utterance(files, manifest.parent, key, text, line, genders)


def find_mls_manifests(files: FileIndex) -> list[Path]:
    """Return each transcripts.txt whose ids have the form <speaker>_<book>_<index>."""
    paths = files.find_files(".txt", name_pattern=r"transcripts\.txt")
    return [path for path in paths if re.search(r"(?m)^\d+_\d+_\d+\s", files.read_head(path))]


def read_mls_manifest(files: FileIndex, manifest: Path) -> Iterator[Utterance]:
    """Yield the rows of an MLS part, whose recordings are in audio/<speaker>/<book>."""
    genders = _read_genders(files, manifest.parent)
    for line, key, text in read_key_value_lines(files, manifest):
        directory = manifest.parent.joinpath("audio", *key.split("_")[:2])
        yield _build_utterance(files, directory, key, text, line, genders)


def _build_utterance(
    files: FileIndex, directory: Path, key: str, text: str, line: int, genders: dict[str, str]
) -> Utterance:
    speaker = re.split("[-_]", key)[0]
    path = files.find_recording(directory, key) or f"{directory}/{key}.flac"
    return Utterance(key, path, text, speaker, genders.get(speaker, ""), speech_type="read", line=line)


@lru_cache(1)
def _read_genders(files: FileIndex, part_directory: Path) -> dict[str, str]:
    """Both corpora have a `speaker | gender | ...` table next to the directories of their parts."""
    lines = files.read_lines(files.find_child(part_directory.parent, "SPEAKERS.TXT", "metainfo.txt"))
    return {match[1]: match[2] for _, line in lines if (match := re.match(r"(\d+)\s*\|\s*([FM])\b", line))}
