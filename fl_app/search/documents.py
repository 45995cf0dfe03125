"""Reads the text, HTML and PDF documents from which a keyword list is extracted."""

import codecs
import logging
import re
from collections.abc import Iterator
from pathlib import Path

from fl_app.common.text_files import is_text_encoding, open_text, read_head, read_lines
from fl_app.errors import UserError

MAX_BYTES = 200 * 10**6
_HTML_SUFFIXES = (".html", ".htm", ".xhtml")
_OFFICE_SUFFIXES = (".doc", ".docx", ".odt", ".rtf", ".xls", ".xlsx", ".ppt", ".pptx")
_LINE_BREAK_HYPHEN = re.compile(r"(?<=[^\W\d])[-\u00ad] *\n(?=[^\W\dA-Z])")
_INLINE_TAGS = ("a", "b", "em", "font", "i", "mark", "small", "span", "strong", "u", "wbr")


def find_documents(path: Path) -> list[Path]:
    """Return the documents under the directory `path`, or `path` itself if it is not a directory."""
    if not path.is_dir():
        return [path]
    suffixes = (".txt", ".md", ".pdf", *_HTML_SUFFIXES, *_OFFICE_SUFFIXES)
    files = [file for file in path.rglob("[!.~]*") if file.suffix.lower() in suffixes and file.is_file()]
    if not files:
        raise UserError(f"{path}: expected .txt, .md, .html or .pdf files in this directory, found none.")
    return sorted(files)


def read_document(path: Path, encoding: str | None = None) -> Iterator[str]:
    """Yield the text of a document in parts. `encoding` applies to text and HTML that are not Unicode."""
    suffix = path.suffix.lower()
    if (size := path.stat().st_size) > MAX_BYTES:
        raise UserError(f"{path}: expected at most {MAX_BYTES // 10**6} MB, found {size // 10**6}. Split it.")
    if suffix in _OFFICE_SUFFIXES:
        raise UserError(f"{path}: expected text, HTML or PDF, found a {suffix} file. Save it as one of them.")
    if suffix == ".pdf":
        yield from _read_pdf_pages(path)
    elif suffix in _HTML_SUFFIXES:
        yield _read_html(path, encoding)
    else:
        yield from read_lines(path, encoding, MAX_BYTES)


def _read_html(path: Path, encoding: str | None) -> str:
    from bs4 import BeautifulSoup

    with open_text(path, _find_declared_encoding(path) or encoding) as file:
        document = BeautifulSoup(file.read(), "html.parser")
    for element in document.find_all(True):
        if element.name not in _INLINE_TAGS:  # Only an inline tag can occur inside a word.
            element.insert(0, " ")
            element.append(" ")
    return document.get_text()


def _find_declared_encoding(path: Path) -> str | None:
    """Return the code page that an HTML file declares. `open_text` recognises Unicode by itself."""
    from bs4.dammit import EncodingDetector

    name = EncodingDetector.find_declared_encoding(read_head(path), is_html=True)
    if not name or not is_text_encoding(name) or (name := codecs.lookup(name).name).startswith("utf"):
        return None
    return "cp1252" if name in ("ascii", "iso8859-1") else name  # As the HTML standard requires.


def _read_pdf_pages(path: Path) -> list[str]:
    from pypdf import PdfReader

    logging.getLogger("pypdf").setLevel(logging.CRITICAL)
    try:
        pages = [_LINE_BREAK_HYPHEN.sub("", page.extract_text()) for page in PdfReader(path).pages]
    except Exception as error:  # pypdf raises many exception types for a damaged file.
        raise UserError(f"{path}: this PDF is damaged or needs a password ({error}).") from error
    if not any(map(str.strip, pages)):
        raise UserError(f"{path}: expected text in this PDF, found none. A scan needs OCR first.")
    return pages
