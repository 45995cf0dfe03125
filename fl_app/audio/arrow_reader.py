"""Random access to the record batches of Parquet and Arrow files that embed their audio.

This uses pyarrow directly. `datasets` can neither list Parquet rows without reading the audio bytes nor seek
to a row group, and every decoding process would pay for its import.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

from fl_app.audio.decoding import UnreadableAudio

_ARROW_FILE_MAGIC = b"ARROW1"


@contextmanager
def _translate_errors(path: str) -> Iterator[None]:
    import pyarrow

    try:
        yield
    except (pyarrow.ArrowException, OSError) as error:
        raise UnreadableAudio(
            f"{path}: expected a Parquet or Arrow table, but cannot read it ({error})."
        ) from error


def _is_parquet(path: str) -> bool:
    return path.lower().endswith(".parquet")


@lru_cache(1)
def _map_arrow_file(path: str, _modified_ns: int) -> tuple[Any, list[Any]]:
    import pyarrow

    source = pyarrow.memory_map(path)
    if source.read_at(len(_ARROW_FILE_MAGIC), 0) == _ARROW_FILE_MAGIC:
        reader = pyarrow.ipc.open_file(source)
        return reader.schema, list(map(reader.get_batch, range(reader.num_record_batches)))
    reader = pyarrow.ipc.open_stream(source)
    return reader.schema, list(reader)


def _read_arrow_file(path: str) -> tuple[Any, list[Any]]:
    """Return the schema and the memory-mapped record batches of an IPC stream or an IPC file."""
    return _map_arrow_file(path, Path(path).stat().st_mtime_ns)


def read_schema(path: str) -> Any:
    """Return the `pyarrow.Schema` of a Parquet or Arrow file."""
    import pyarrow.parquet

    with _translate_errors(path):
        return pyarrow.parquet.read_schema(path) if _is_parquet(path) else _read_arrow_file(path)[0]


def count_rows(path: str) -> int:
    """Return the row count of a Parquet or Arrow file, without reading its audio."""
    import pyarrow.parquet

    with _translate_errors(path):
        if _is_parquet(path):
            return pyarrow.parquet.read_metadata(path).num_rows
        return sum(map(len, _read_arrow_file(path)[1]))


def read_columns(path: str, names: Sequence[str], audio_column: str) -> Iterator[list[dict[str, Any]]]:
    """Yield the rows of each batch. `audio_column` holds the pair (path, whether bytes are embedded)."""
    import pyarrow.parquet

    with _translate_errors(path):
        if not _is_parquet(path):
            for batch in _read_arrow_file(path)[1]:
                yield _convert_rows(batch, names, audio_column, _get_embedded_mask(batch[audio_column]))
            return
        with pyarrow.parquet.ParquetFile(path) as file:
            for index in range(file.num_row_groups):
                group = file.metadata.row_group(index)
                chunks = map(group.column, range(group.num_columns))
                audio = next(
                    (chunk for chunk in chunks if chunk.path_in_schema == f"{audio_column}.bytes"), None
                )
                # Audio is nearly all of the file, so it is read only if some of its values may be null.
                if audio and audio.statistics and audio.statistics.null_count == 0:
                    table = file.read_row_group(index, [*names, f"{audio_column}.path"])
                    yield _convert_rows(table, names, audio_column, [True] * len(table))
                else:
                    table = file.read_row_group(index, [*names, audio_column])
                    yield _convert_rows(table, names, audio_column, _get_embedded_mask(table[audio_column]))


def _get_embedded_mask(column: Any) -> list[bool]:
    import pyarrow.compute

    if not pyarrow.types.is_struct(column.type):
        return [False] * len(column)
    return pyarrow.compute.struct_field(column, "bytes").is_valid().to_pylist()


def _convert_rows(
    table: Any, names: Sequence[str], audio_column: str, embedded_mask: list[bool]
) -> list[dict[str, Any]]:
    import pyarrow.compute

    paths = table.column(audio_column)
    if pyarrow.types.is_struct(paths.type):
        paths = pyarrow.compute.struct_field(paths, "path")
    rows = zip(table.select(names).to_pylist(), paths.to_pylist(), embedded_mask, strict=True)
    return [row | {audio_column: (path, is_embedded)} for row, path, is_embedded in rows]


def read_batch(path: str, column: str, batch_index: int) -> Callable[[int], bytes]:
    """Return a function from a row index in the batch to that row's audio bytes."""
    import pyarrow.compute
    import pyarrow.parquet

    with _translate_errors(path):
        if _is_parquet(path):
            with pyarrow.parquet.ParquetFile(path) as file:
                batch = file.read_row_group(batch_index, [column])
        else:
            batch = _read_arrow_file(path)[1][batch_index]
        recordings = pyarrow.compute.struct_field(batch.column(column), "bytes")
    return lambda row_index: recordings[row_index].as_py() or b""
