"""LJSpeech and its variants: a metadata.csv of `id|text|normalised text`, without a header."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from fl_app.corpus.file_index import FileIndex
from fl_app.corpus.record_readers import JSON_SUFFIXES, REQUIRED_COLUMNS, has_header
from fl_app.corpus.utterance import Utterance


def is_manifest(files: FileIndex, path: Path) -> bool:
    """Return whether most lines contain `|`, and the file is neither JSON nor a table with a header."""
    lines = [line for line in files.read_head(path).split("\n") if line.strip()]
    is_delimited = 2 * sum("|" in line for line in lines) > len(lines)
    is_json = path.suffix.lower() in JSON_SUFFIXES
    return is_delimited and not is_json and not has_header(files, path, REQUIRED_COLUMNS)


def find_manifests(files: FileIndex) -> list[Path]:
    """Return the metadata files whose first lines name at least one existing recording."""
    paths = files.find_files(".csv", ".txt", name_pattern=".*" if files.input_file else r"metadata.*")
    return [path for path in paths if is_manifest(files, path) and _has_recordings(files, path)]


def _has_recordings(files: FileIndex, manifest: Path) -> bool:
    keys = (line.partition("|")[0].strip() for line in files.read_head(manifest).split("\n")[:20])
    return any(Path(_locate_recording(files, manifest, key)).is_file() for key in keys if 0 < len(key) < 200)


def _locate_recording(files: FileIndex, manifest: Path, key: str) -> str:
    directory = manifest.parent
    return files.find_recording(directory / "wavs", key) or files.resolve_recording(key, directory)


def read_manifest(files: FileIndex, manifest: Path) -> Iterator[Utterance]:
    """Yield a row for each line, with the last non-empty text column as its transcript."""
    rows = [(line, [cell.strip() for cell in text.split("|")]) for line, text in files.read_lines(manifest)]
    width = max([2, *(width for width, _ in Counter(len(cells) for _, cells in rows).most_common(1))])
    columns = list(zip(*(cells for _, cells in rows if len(cells) == width), strict=True)) or [()] * width
    # Variants add a speaker or a duration column. Both have short values, and speaker values repeat.
    word_counts = [sum(len(value.split()) for value in set(column)) for column in columns]
    text_indexes = [index for index in range(1, width) if 2 * word_counts[index] > max(word_counts[1:])]
    other_indexes = [index for index in (1, 2) if width == 3 and index not in text_indexes]
    speaker_index = next((i for i in other_indexes if len(set(columns[i])) < len(columns[i])), None)
    for line, cells in rows:
        key = cells[0]
        if not key or not 2 <= len(cells) <= width:
            error = f"expected an id and {width - 1} more fields separated by '|', found {len(cells) - 1}."
            yield Utterance(key, line=line, error=error)
            continue
        cells += [""] * (width - len(cells))
        text = next((cells[index] for index in reversed(text_indexes) if cells[index]), "")
        path, speaker = _locate_recording(files, manifest, key), cells[speaker_index] if speaker_index else ""
        yield Utterance(key, path, text, speaker, speech_type="read", line=line)
