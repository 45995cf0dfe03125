"""Writes a model in strict ARPA format, which every toolkit loads."""

import gzip
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fl_app.common.files import atomic_write
from fl_app.common.text_files import read_head
from fl_app.errors import UserError
from fl_app.lm.ngrams import NgramModel, NgramTable

_BLOCK_ROWS = 100_000


def check_replaceable(path: Path) -> None:
    """Raise UserError if `path` exists and is not an ARPA file."""
    if path.exists() and not (path.is_file() and read_head(path).startswith("\\data\\")):
        raise UserError(f"{path}: exists and is not a language model. Name a new file, such as site.arpa.")


def save_arpa(model: NgramModel, path: Path) -> None:
    """Write `path` atomically, gzipped if its suffix is .gz."""
    is_gzip = path.suffix.lower() == ".gz"
    # With mtime=0, the same text gives the same hash.
    with (
        atomic_write(path) as temporary_path,
        gzip.GzipFile(temporary_path, "wb", 4, mtime=0) if is_gzip else temporary_path.open("wb") as file,
    ):
        write_arpa(model, file)


def write_arpa(model: NgramModel, file: IO[bytes] | gzip.GzipFile) -> None:
    """Write `model` to the binary `file`, one block of rows at a time."""
    if len(model.orders) == 1:  # KenLM rejects a file without a bigram section.
        model = NgramModel(model.words, [*model.orders, NgramTable(*np.empty((3, 0)))])
    counts = (f"ngram {order}={len(table.keys)}\n" for order, table in enumerate(model.orders, 1))
    file.write(f"\\data\\\n{''.join(counts)}".encode())
    words = pa.array(model.words, pa.string())
    for order, table in enumerate(model.orders, 1):
        file.write(f"\n\\{order}-grams:\n".encode())
        for start in range(0, len(table.keys), _BLOCK_ROWS):
            rows = slice(start, start + _BLOCK_ROWS)
            word_ids = model.unpack_word_ids(order, table.keys[rows])
            text = pc.binary_join_element_wise(*map(words.take, word_ids), " ")
            fields = [pc.cast(table.log10_probs[rows], pa.string()), text]
            if order < len(model.orders):
                fields.append(pc.cast(table.log10_backoffs[rows], pa.string()))
            lines = pc.binary_join_element_wise(*fields, "\t")
            file.write(pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")[0].as_buffer())
            file.write(b"\n")
    file.write(b"\n\\end\\\n")
