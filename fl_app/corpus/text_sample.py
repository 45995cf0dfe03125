"""A sample of a corpus's words, from which its language is identified."""

from collections.abc import Sequence

from fl_app.corpus.transcript_cleanup import extract_spoken_text
from fl_app.corpus.utterance import Utterance
from fl_app.text.normalise import normalise

_MAX_SAMPLE_ROWS = 500


def sample_words(rows: Sequence[Utterance]) -> list[str]:
    """Return the lower-case words of evenly spaced `rows`. Numbers are not spelt out."""
    sample = (row for row in rows[:: len(rows) // _MAX_SAMPLE_ROWS + 1] if not row.error)
    return [word for row in sample for word in normalise(extract_spoken_text(row), None).split()]
