"""Reads sentences from text files, directories of them, and the training splits of corpora."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain

from fl_app.common.text_files import read_head, read_lines
from fl_app.corpus.file_index import FileIndex
from fl_app.corpus.layouts import LAYOUTS
from fl_app.corpus.load import Corpus, split_site_corpora
from fl_app.corpus.record_readers import SHEET_SUFFIXES
from fl_app.corpus.source_config import Location
from fl_app.corpus.transcript_cleanup import extract_spoken_text
from fl_app.errors import UserError
from fl_app.text.normalise import normalise

_MARKUP_SUFFIXES = (".json", ".jsonl", ".srt", ".vtt", ".html", ".htm", ".xml", ".rtf", ".pdf", ".arpa")
_Logger = Callable[[str], None]


def read_sentences(sources: Sequence[Location], language: str | None, log: _Logger) -> Iterator[str]:
    """Yield normalised, non-empty sentences. `log` gets a line on how each source was read."""
    corpora, texts = [], []
    for source in {source.path.resolve(): source for source in sources}.values():
        # Format detection would consume the start of a pipe.
        if not (source.path.is_file() or source.path.is_dir()):
            raise UserError(f"{source.path}: expected text or a corpus, found no file or directory.")
        index = FileIndex(source.path.absolute(), source.encoding, language)
        if source.layout or _is_corpus(index):
            corpora.append(Corpus(source, language))
        else:
            texts.append(_read_text_files(index, log))
    lines = chain(_read_transcripts(corpora, log), *texts)
    sentences = filter(None, (normalise(line, language) for line in lines))
    if not (first_sentence := next(sentences, None)):
        names = ", ".join(str(source.path) for source in sources)
        raise UserError(f"{names}: expected words to learn from, found none. Give text, or a corpus.")
    yield first_sentence
    yield from sentences


def _is_corpus(index: FileIndex) -> bool:
    """Recordings suffice: otherwise a corpus with a broken manifest, test split included, is read as text."""
    if not index.input_file and index.get_recordings_by_stem(index.root, recursive=True):
        return True
    return any(layout.find_manifests(index) for layout in LAYOUTS.values())


def _read_transcripts(corpora: list[Corpus], log: _Logger) -> Iterator[str]:
    for corpus, parts in zip(corpora, split_site_corpora(corpora, test_only=False), strict=True):
        directory = corpus.path if corpus.path.is_dir() else corpus.path.parent
        is_test_directory = directory.name.lower() == "test" and directory.with_name("train").is_dir()
        if parts.train and (is_test_directory or all(row.part == "test" for row in parts.train)):
            raise UserError(
                f"{corpus.path}: expected training transcripts, found a test part, which would bias every "
                "score. Give the whole corpus."
            )
        valid_rows = [row for row in parts.train if not row.error]
        log(
            f"{corpus.path}: a corpus. Read {len(valid_rows):,} training transcripts; excluded "
            f"{len(parts.test):,} test transcripts and {len(parts.train) - len(valid_rows):,} invalid rows."
        )
        yield from map(extract_spoken_text, valid_rows)


def _read_text_files(index: FileIndex, log: _Logger) -> Iterator[str]:
    paths = [index.input_file] if index.input_file else index.find_files(".txt")
    if not paths:
        raise UserError(f"{index.root}: expected .txt files or a corpus, found neither. Check the path.")
    for path in paths:
        is_structured = path.name.lower().removesuffix(".gz").endswith((*SHEET_SUFFIXES, *_MARKUP_SUFFIXES))
        if is_structured or "\0" in read_head(path, index.encoding):
            raise UserError(
                f"{path}: expected plain text or a corpus's manifest, found another format. "
                "Save its text as a .txt file, with a sentence or a paragraph on each line."
            )
    detail = "" if index.input_file else f", in {len(paths):,} .txt files"
    log(f"{index.input_file or index.root}: plain text{detail}.")
    return chain.from_iterable(read_lines(path, index.encoding) for path in paths)
