"""Converts utterances to `datasets` objects, with undecoded audio."""

import io
import mmap
import tempfile
import uuid
from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import datasets
import numpy as np
import pyarrow
import soundfile

from fl_app.audio.decoding import SAMPLE_RATE_HZ, AudioTooLong, UnreadableAudio, open_recording
from fl_app.audio.segment import AudioSegment
from fl_app.audio.segment_reader import SegmentReader
from fl_app.common.text_files import escape_surrogates
from fl_app.corpus.recording_groups import group_by_recording
from fl_app.corpus.utterance import METADATA_FIELDS, Utterance

_TEXT_COLUMNS = ("id", "text", *METADATA_FIELDS)
_FEATURES = datasets.Features(
    {"audio": datasets.Audio(decode=False)} | {name: datasets.Value("string") for name in _TEXT_COLUMNS}
)
_MAX_DURATION_S = 4 * 3600  # Keeps a record batch well below Arrow's limit of 2 GiB for a binary column.
_MAX_BATCH_BYTES, _MAX_BATCH_ROWS = 8 * 2**20, 1000


def build_dataset_dict(splits: Mapping[str, Sequence[Utterance]]) -> tuple[datasets.DatasetDict, list[str]]:
    """Return the splits that have usable rows, and a message for each skipped row."""
    errors: list[str] = []
    by_name = {name: _build_dataset(name, rows, errors) for name, rows in splits.items()}
    return datasets.DatasetDict({name: split for name, split in by_name.items() if len(split)}), errors


def decode_audio(audio: Mapping[str, Any]) -> np.ndarray:
    """Decode one value of an `Audio(decode=False)` column to mono float32 samples at 16 kHz."""
    return _BytesReader(audio["bytes"]).read_samples(audio["path"] or "", None, _MAX_DURATION_S)


class _BytesReader(SegmentReader):
    """Decodes `content` instead of the file, unless `content` is None."""

    def __init__(self, content: bytes | None) -> None:
        super().__init__()
        self._content_bytes = content

    def read_embedded_bytes(self, path: str, segment: AudioSegment | None) -> bytes | None:
        return self._content_bytes


def _build_dataset(split: str, rows: Sequence[Utterance], errors: list[str]) -> datasets.Dataset:
    """Back the table with an unnamed memory-mapped file, so that no copy outlives the process."""
    schema, reader = _FEATURES.arrow_schema, SegmentReader()
    with tempfile.TemporaryFile() as file:
        with pyarrow.ipc.new_stream(file, schema) as writer:
            batch: list[dict[str, Any]] = []
            batch_bytes = 0
            for row in chain.from_iterable(group_by_recording(rows, lambda row: row)):
                if row.error:
                    errors.append(f"{row.manifest_position}: {row.error}")
                    continue
                try:
                    audio = _encode_audio(reader, row)
                except (UnreadableAudio, AudioTooLong) as error:
                    errors.append(f"{row.manifest_position}: {error}")
                    continue
                texts = {name: escape_surrogates(getattr(row, name)) for name in _TEXT_COLUMNS}
                batch.append({"audio": audio} | texts)
                batch_bytes += len(audio["bytes"] or b"")
                if batch_bytes >= _MAX_BATCH_BYTES or len(batch) >= _MAX_BATCH_ROWS:
                    writer.write_table(pyarrow.Table.from_pylist(batch, schema))
                    batch, batch_bytes = [], 0
            writer.write_table(pyarrow.Table.from_pylist(batch, schema))
        file.flush()
        buffer = pyarrow.py_buffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    table = pyarrow.ipc.open_stream(buffer).read_all()
    # Without `fingerprint`, `datasets` would hash the whole table.
    return datasets.Dataset(table, split=datasets.NamedSplit(split), fingerprint=uuid.uuid4().hex)


def _encode_audio(reader: SegmentReader, row: Utterance) -> dict[str, Any]:
    if row.segment is None:
        with open_recording(row.path):
            if escape_surrogates(row.path) == row.path:
                return {"bytes": None, "path": row.path}
            # An Arrow string cannot store a file name that is not UTF-8.
            return {"bytes": Path(row.path).read_bytes(), "path": escape_surrogates(Path(row.path).name)}
    if (content := reader.read_embedded_bytes(row.path, row.segment)) is not None:
        return {"bytes": content, "path": None}
    wav = io.BytesIO()
    samples = reader.read_samples(row.path, row.segment, _MAX_DURATION_S)
    soundfile.write(wav, samples, SAMPLE_RATE_HZ, "PCM_16", format="WAV")
    return {"bytes": wav.getvalue(), "path": None}
