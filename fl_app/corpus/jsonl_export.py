"""Formats utterances as JSON lines, without loading the whole corpus into memory."""

import os
from collections.abc import Iterable, Iterator
from itertools import batched
from json.encoder import encode_basestring_ascii

from fl_app.corpus.utterance import Utterance

_BATCH_SIZE = 5000


def format_jsonl(rows: Iterable[Utterance], *, decode_audio: bool) -> Iterator[str]:
    """Yield batches of lines. A duration that the manifest lacks is decoded if `decode_audio`, else null."""
    for batch in batched(rows, _BATCH_SIZE):
        durations_s = [row.segment.duration_s if row.segment else row.declared_duration_s for row in batch]
        indexes = [index for index, value in enumerate(durations_s) if value is None] if decode_audio else []
        if indexes := [index for index in indexes if os.path.isfile(batch[index].path)]:  # noqa: PTH113
            from fl_app.corpus.durations import measure_utterances

            for position, measurement in measure_utterances([batch[index] for index in indexes]):
                durations_s[indexes[position]] = measurement.seconds
        yield "".join(map(_format_line, batch, durations_s))


def _format_line(row: Utterance, duration_s: float | None) -> str:
    # `json.dumps` would take a quarter of the time of a large listing.
    key, text, speaker = map(encode_basestring_ascii, (row.id, row.text.replace("\n", " "), row.speaker))
    seconds = "null" if duration_s is None else f"{duration_s:.3f}"
    return f'{{"id": {key}, "text": {text}, "seconds": {seconds}, "speaker": {speaker}}}\n'
