"""Writes a new corpus: a 16 kHz mono WAV and a .txt for each utterance, and a metadata.csv."""

import csv
import hashlib
import re
import wave
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fl_app.audio.decoding import MAX_CLIP_S, SAMPLE_RATE_HZ, AudioTooLong, UnreadableAudio
from fl_app.audio.segment_reader import SegmentReader
from fl_app.common.files import atomic_write, require_empty_directory
from fl_app.common.process_pool import map_in_processes
from fl_app.common.tables import escape_formula
from fl_app.corpus.file_index import strip_media_suffix
from fl_app.corpus.load import Corpus
from fl_app.corpus.recording_groups import group_by_recording
from fl_app.corpus.split import split_train_test
from fl_app.corpus.transcript_cleanup import extract_spoken_text
from fl_app.corpus.utterance import METADATA_FIELDS, Part, Utterance
from fl_app.errors import UserError

Cells = dict[str, str]  # One row of metadata.csv.
AudioTransform = Callable[[Utterance, np.ndarray], tuple[np.ndarray, Cells]]
_MAX_STEM_BYTES = 120


class CorpusWriteResult(NamedTuple):
    """The size of a written corpus, and each skipped row with its reason."""

    utterance_count: int
    duration_s: float
    skipped_rows: list[tuple[Utterance, str]]


def check_outside_corpus(output_path: Path, corpus: Corpus, rows: Sequence[Utterance]) -> None:
    """Raise `UserError` if `output_path` is inside a directory of `corpus`."""
    for directory in corpus.get_directories(rows):
        if output_path.resolve().is_relative_to(directory):
            raise UserError(f"{output_path}: is inside the corpus {directory}. Choose a path outside it.")


def write_corpus(
    corpus: Corpus,
    output_directory: Path,
    track_progress: Callable[..., Iterable[Any]],
    transform_row: Callable[[Utterance], Utterance | None] = lambda row: row,
    transform_audio: AudioTransform | None = None,
) -> CorpusWriteResult:
    """Copy `corpus` to `output_directory` atomically. Each row keeps its part, declared or hash-based.

    `transform_row` drops a row by returning None. `transform_audio` also returns extra metadata.csv cells.
    """
    require_empty_directory(output_directory)
    rows = list(corpus)
    check_outside_corpus(output_directory, corpus, rows)
    skipped_rows = [(row, row.error) for row in rows if row.error]
    selected_rows = list(filter(None, (transform_row(row) for row in _assign_parts(rows) if not row.error)))
    with atomic_write(output_directory.resolve()) as directory:
        directory.mkdir()
        cells_by_id: dict[str, Cells] = {}
        groups = group_by_recording(selected_rows, lambda row: row)
        results = map_in_processes(partial(_write_group, directory, transform_audio), groups)
        for row, result in track_progress(chain.from_iterable(results), total=len(selected_rows)):
            if isinstance(result, str):
                skipped_rows.append((row, result))
            else:
                cells_by_id[row.id] = result
        if not (table := [cells_by_id[row.id] for row in selected_rows if row.id in cells_by_id]):
            cause = "".join(f" {row.manifest_position}: {reason}" for row, reason in skipped_rows[:1])
            raise UserError(f"{corpus.path}: no utterance is left to write.{cause}")
        with (directory / "metadata.csv").open("w", newline="", encoding="utf-8", errors="replace") as file:
            writer = csv.DictWriter(file, list(table[0]))
            writer.writeheader()
            writer.writerows(table)
    return CorpusWriteResult(len(table), sum(float(cells["duration"]) for cells in table), skipped_rows)


def _assign_parts(rows: list[Utterance]) -> list[Utterance]:
    """Keep the parts if the corpus declares them. Otherwise record the hash split in `source_split`."""
    parts = {row.part for row in rows}
    if parts >= {"train", "test"} or parts == {"test"}:
        return [row._replace(part=row.part or "train", source_split="") for row in rows]
    splits: dict[str, Part] = {row.id: "test" for row in split_train_test(rows)[1]}
    return [row._replace(part="", source_split=splits.get(row.id, "train")) for row in rows]


def _write_group(
    directory: Path, transform: AudioTransform | None, rows: list[Utterance]
) -> list[tuple[Utterance, Cells | str]]:
    reader = SegmentReader()
    return [(row, _write_utterance(directory, transform, reader, row)) for row in rows]


def _write_utterance(
    directory: Path, transform: AudioTransform | None, reader: SegmentReader, row: Utterance
) -> Cells | str:
    """Return the row's cells for metadata.csv, or the reason why it was skipped."""
    if not any(map(str.isalnum, text := extract_spoken_text(row))):
        return "the transcript has no words."
    try:
        samples = reader.read_samples(row.path, row.segment, MAX_CLIP_S)
    except (UnreadableAudio, AudioTooLong) as error:
        return str(error)
    if not len(samples):
        return "the recording has no samples."
    samples, extra_cells = transform(row, samples) if transform else (samples, {})
    name = f"{row.part or 'clips'}/{_build_file_stem(row.id)}"
    (directory / name).parent.mkdir(exist_ok=True)
    with wave.open(f"{directory}/{name}.wav", "wb") as file:
        file.setparams((1, 2, SAMPLE_RATE_HZ, len(samples), "NONE", ""))
        file.writeframes(np.rint(samples * 32768).clip(-32768, 32767).astype("<i2").tobytes())
    (directory / f"{name}.txt").write_text(text + "\n", encoding="utf-8", errors="replace")
    cells = {"file_name": f"{name}.wav", "text": text} | {key: getattr(row, key) for key in METADATA_FIELDS}
    cells |= {"cut_from": row.id, "split_side": row.source_split}
    cells["duration"] = f"{len(samples) / SAMPLE_RATE_HZ:.3f}"
    return {key: escape_formula(value) for key, value in cells.items()} | extra_cells


def _build_file_stem(utterance_id: str) -> str:
    """Return a stem that is readable, valid on any file system, and unique to `utterance_id`."""
    name, _, times = utterance_id.rpartition("/")[2].partition("@")
    slug = re.sub(r"\W+", "-", f"{strip_media_suffix(name)} {times}").strip("-")
    slug = slug.encode(errors="replace")[:_MAX_STEM_BYTES].decode(errors="ignore")
    return f"{slug or 'clip'}-{hashlib.sha256(utterance_id.encode(errors='replace')).hexdigest()[:12]}"
