"""Reads the rows of a node's corpora, in the order in which a job takes them."""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate, chain
from pathlib import Path

from fl_app.corpus.load import Corpus, split_site_corpora
from fl_app.corpus.recording_groups import group_by_recording
from fl_app.corpus.source_config import Location
from fl_app.corpus.split import compute_stable_hash
from fl_app.corpus.utterance import Utterance
from fl_app.errors import UserError
from fl_app.federation.protocol.error_codes import ErrorCode, RequestRejected

_MIN_BAD_ROWS = 10  # A job with a small duration limit may read a few bad rows by chance.

CorpusRows = list[tuple[Path, Utterance]]  # Each row with the path of its corpus.


def read_rows(
    locations: Sequence[Location], language: str | None, *, test_only: bool, extends_test: bool = True
) -> tuple[CorpusRows, CorpusRows]:
    """Return one site's training and test rows, in an order that depends on no seed and no path.

    A row has the `language` of its location, if any. Otherwise `language` only selects among subtitle files.
    """
    if not locations:
        raise RequestRejected(ErrorCode.CORPUS_UNREADABLE, "site.yaml lists no `corpora`.")
    try:
        corpora = [Corpus(location, language) for location in locations]
        splits = split_site_corpora(corpora, test_only=test_only, extend_test=extends_test)
    except UserError as error:
        raise RequestRejected(ErrorCode.CORPUS_UNREADABLE, str(error)) from error
    train_rows: CorpusRows = []
    test_rows: CorpusRows = []
    for location, parts in zip(locations, splits, strict=True):
        code = location.language
        for rows, part in ((train_rows, parts.train), (test_rows, parts.test)):
            rows += ((location.path, row._replace(language=code) if code else row) for row in part)
    for rows in (train_rows, test_rows):
        rows.sort(key=lambda pair: compute_stable_hash(pair[1].id))
    return train_rows, test_rows


def sort_for_sequential_reading(rows: CorpusRows, max_s: float) -> CorpusRows:
    """Make a recording's segments adjacent. Rows within `max_s` stay first, so the limit takes the same."""
    durations_s = ((row.segment and row.segment.duration_s) or 0 for _, row in rows)
    count = sum(total_s <= max_s for total_s in accumulate(durations_s))
    groups = (group_by_recording(subset, lambda pair: pair[1]) for subset in (rows[:count], rows[count:]))
    return list(chain.from_iterable(chain(*groups)))


class CorpusErrorMonitor:
    """Rejects a job as soon as it is statistically clear that most rows of a corpus are unusable."""

    def __init__(self) -> None:
        self._row_counts, self._bad_row_counts = Counter[Path](), Counter[Path]()
        self._file_counts, self._bad_file_counts = Counter[Path](), Counter[Path]()
        self._first_errors: dict[Path, str] = {}
        self._last_path = ""

    def record_row(self, corpus: Path, row: Utterance, error: str = "") -> None:
        """Count `row`, which is unusable if `error` is not empty. May raise `RequestRejected`."""
        self._row_counts[corpus] += 1
        self._bad_row_counts[corpus] += bool(error)
        if error:
            self._first_errors.setdefault(corpus, f"{row.manifest_position}: {error}")
        # Files are independent samples, but the segments of one file tend to be good or bad together.
        if not row.path or row.path != self._last_path:
            self._last_path = row.path
            self._file_counts[corpus] += 1
            self._bad_file_counts[corpus] += bool(error)
            count = self._file_counts[corpus]
            if self._bad_file_counts[corpus] > count / 2 + 2 * math.sqrt(count):  # Four standard deviations.
                self._check_corpus(corpus)

    def check_error_rates(self) -> None:
        """Raise `RequestRejected` if over half of the recorded rows of any corpus are unusable."""
        for corpus in self._row_counts:
            self._check_corpus(corpus)

    def _check_corpus(self, corpus: Path) -> None:
        bad_count, row_count = self._bad_row_counts[corpus], self._row_counts[corpus]
        if 2 * bad_count > row_count and bad_count >= _MIN_BAD_ROWS:
            raise RequestRejected(
                ErrorCode.CORPUS_MOSTLY_BAD,
                f"{corpus}: {bad_count} of the first {row_count} rows cannot be used, first "
                f"{self._first_errors[corpus]} `fedasr corpus check` lists them all.",
            )
