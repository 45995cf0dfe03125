"""Decoding of user-supplied text files. All readers go through `open_text`."""

import gzip
import json
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from io import BytesIO, TextIOWrapper
from itertools import islice
from pathlib import Path
from typing import IO, Any

from fl_app.errors import UserError

MAX_LINE_CHARS = 1_000_000
_HEAD_CHARS, _HEAD_LINES = 64 * 1024, 100
_UNDECODED_BYTE = re.compile("[\udc80-\udcff]")
# "weiß…" in cp1252 is valid UTF-8 by accident. It decodes to a non-Latin letter inside a Latin word.
_ACCIDENTAL_UTF8 = re.compile("(?<=[A-Za-z])[\u0240-\u02af\u0370-\u1dff\u3400-\u9fff]")


@contextmanager
def open_text(path: Path, encoding: str | None = None, errors: str = "strict") -> Iterator[IO[str]]:
    """Open a plain or gzipped file. `encoding` applies only if the file is not UTF-8, UTF-16 or UTF-32.

    A code page is never guessed, because a wrong guess corrupts accented letters without an error.
    """
    if encoding and not is_text_encoding(encoding):
        raise UserError(
            f"--encoding: expected the name of a text encoding, such as cp1252; found {encoding!r}."
        )
    try:
        if path.exists() and not (path.is_file() or path.is_fifo()):
            raise UserError(f"{path}: expected a text file, found a directory or a device. Check the path.")
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            stream: Any = file
            codec: str = json.detect_encoding(file.peek(4))  # "utf-8" if there is no byte-order mark.
            if encoding and codec == "utf-8":
                stream = BytesIO(file.read()) if path.is_fifo() else file
                codec = _select_codec(path, stream, encoding, is_strict=errors == "strict")
            yield TextIOWrapper(stream, codec, errors)
    except UnicodeError as error:
        raise _build_decode_error(path, encoding, error) from None
    except (OSError, EOFError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise UserError(f"{path}: cannot read this file ({reason}). Check the path.") from None


def read_lines(path: Path, encoding: str | None = None, max_chars: int = MAX_LINE_CHARS) -> Iterator[str]:
    """Yield the lines without terminators. Raise UserError for one that exceeds `max_chars`."""
    with open_text(path, encoding) as file:
        for number, line in _enumerate_lines(file, max_chars):
            if len(line := line.removesuffix("\n")) > max_chars:
                raise UserError(
                    f"{path}, line {number}: expected at most {max_chars:,} characters in a line, found more."
                )
            yield line.removeprefix("\ufeff")  # Concatenated files have a byte-order mark for each part.


def read_head(path: Path, encoding: str | None = None) -> str:
    """Return the start of the file, for format detection. Errors are left to the reader of the format."""
    try:
        with open_text(path, encoding, "replace") as file:
            return file.read(_HEAD_CHARS)
    except UserError:
        return ""


def _enumerate_lines(file: IO[str], max_chars: int = MAX_LINE_CHARS) -> Iterator[tuple[int, str]]:
    return enumerate(iter(partial(file.readline, max_chars + 2), ""), 1)


def is_text_encoding(name: str) -> bool:
    """Return whether `name` is a Python codec for text."""
    try:
        "a".encode(name)
    except (LookupError, ValueError):
        return False
    return True


def _select_codec(path: Path, stream: IO[bytes], encoding: str, *, is_strict: bool) -> str:
    """Return "utf-8" if `stream` is valid UTF-8, and otherwise `encoding`. Rewind `stream`."""
    text = TextIOWrapper(stream, "utf-8", "surrogateescape")
    has_utf8, invalid_line_number, utf8_line_number = False, 0, 0
    for number, line in islice(_enumerate_lines(text), None if is_strict else _HEAD_LINES):
        if line.isascii():
            continue
        if _UNDECODED_BYTE.search(line):
            invalid_line_number = invalid_line_number or number
        elif not _ACCIDENTAL_UTF8.sub("", line).isascii():
            has_utf8 = True
            # Accidental UTF-8 almost never decodes to characters of the code page itself.
            if not utf8_line_number and line.encode(encoding, "ignore").decode(encoding, "ignore") == line:
                utf8_line_number = number
    text.detach().seek(0)
    if is_strict and invalid_line_number and utf8_line_number:
        raise UserError(
            f"{path}: expected one encoding, found UTF-8 in line {utf8_line_number} but not in line "
            f"{invalid_line_number}. Convert the lines that are not UTF-8."
        )
    return "utf-8" if has_utf8 and not invalid_line_number else encoding


def _build_decode_error(path: Path, encoding: str | None, error: UnicodeError) -> UserError:
    location, actual = str(path), "other bytes"
    if isinstance(error, UnicodeDecodeError) and path.is_file():
        actual = f"the byte {error.object[error.start]:#04x}"
        with open_text(path, encoding, "replace") as file:
            numbers = (number for number, line in _enumerate_lines(file) if "\ufffd" in line)
            location += next((f", line {number}" for number in numbers), "")
    return UserError(
        f"{location}: expected {encoding or 'UTF-8'} text, found {actual}. "
        'Save the file as UTF-8 ("CSV UTF-8" in a spreadsheet), or give its encoding, as in '
        "--encoding cp1252."
    )


def escape_surrogates(text: str) -> str:
    """Make `text` encodable as UTF-8. File names and JSON strings can contain lone surrogates."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()
