"""The text and JSON output of `fedasr corpus check`."""

from collections.abc import Iterator
from typing import Any

from fl_app.corpus.validation import HISTOGRAM_BIN_ENDS_S, CorpusSummary
from fl_app.errors import escape_unprintable
from fl_app.federation.protocol.job import DataLimits
from fl_app.scoring.speaker_attributes import AGE_BANDS

_BAR_WIDTH = 40
_MAX_LABELS = 12
_FIELD_TITLES = {"age": "age band", "quality": "quality rating", "speech_type": "speech type"}


def serialize_summary(summary: CorpusSummary) -> dict[str, Any]:
    """Return `summary` as a JSON object."""
    bins = zip(HISTOGRAM_BIN_ENDS_S, summary.histogram, strict=True)
    return vars(summary) | {
        "histogram": [{"up_to_s": end_s, "utterances": count} for end_s, count in bins],
        "foreign_letters": dict(summary.foreign_letters.most_common()),
        "skipped": [problem._asdict() for problem in summary.skipped],
        "warnings": [problem._asdict() for problem in summary.warnings],
    }


def format_summary(summary: CorpusSummary) -> str:
    """Return `summary` as text, with control characters escaped."""
    return "\n".join(map(escape_unprintable, _generate_lines(summary)))


def _generate_lines(summary: CorpusSummary) -> Iterator[str]:
    yield (
        f"{summary.seconds / 3600:.2f} hours ({summary.seconds:,.1f} s), {summary.utterances:,} utterances, "
        f"{summary.speakers:,} named speakers; read as {', '.join(summary.layouts)}"
    )
    yield from ("", "Utterances by length")
    bins = list(zip((0, *HISTOGRAM_BIN_ENDS_S[:-1]), HISTOGRAM_BIN_ENDS_S, summary.histogram, strict=True))
    for start_s, end_s, count in bins:
        bar = "#" * -(-_BAR_WIDTH * count // max(*summary.histogram, 1))
        yield f"  {f'{start_s}-{end_s} s':>9} {count:9,} {bar}".rstrip()
    for field, seconds_by_label in summary.seconds_by.items():
        yield from ("", f"Hours by {_FIELD_TITLES.get(field, field)}")
        rows = sorted(
            seconds_by_label.items(),
            key=lambda item: (*AGE_BANDS, item[0]).index(item[0]) if field == "age" else -item[1],
        )
        if others := rows[_MAX_LABELS:]:
            rows[_MAX_LABELS:] = [(f"{len(others):,} others", sum(seconds for _, seconds in others))]
        for label, seconds in rows:
            yield f"  {seconds / 3600:9.2f} {seconds / summary.seconds:4.0%}  {label}"
    if counts := summary.foreign_letters.most_common():
        yield from ("", "Characters outside the alphabet (training replaces an accented letter by its base)")
        yield "  " + ", ".join(f"{character!r} ({count:,}x)" for character, count in counts)
    for title, problems in (("Cannot be used", summary.skipped), ("Used, with a warning", summary.warnings)):
        if problems:
            yield from ("", f"{title}: {len(problems):,}")
        for problem in problems:
            position = f"{problem.file}, line {problem.line}" if problem.line else problem.file
            yield f"  {position}: {problem.id}: {problem.reason.replace('_', ' ')}: {problem.detail}"
    notes, max_clip_s = list(summary.notes), DataLimits().max_clip_s
    if long_count := sum(count for _, end_s, count in bins if end_s > max_clip_s):
        notes.append(
            f"Utterances over {max_clip_s:g} s: {long_count:,}. "
            "Training skips them unless a job raises `data.max_clip_s`."
        )
    yield from ("", *notes) if notes else ()
    if not (summary.skipped or summary.warnings):
        yield from ("", "No problems.")
