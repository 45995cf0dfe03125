"""Computes a corpus's statistics and finds its problems, by the rules that a job applies."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from fl_app.audio.decoding import MAX_CLIP_S, SAMPLE_RATE_HZ, MissingAudio
from fl_app.audio.segment_reader import SegmentOutOfRange
from fl_app.corpus.durations import UtteranceMeasurement, measure_utterances
from fl_app.corpus.label_checks import find_overlaps, find_timestamp
from fl_app.corpus.load import Corpus
from fl_app.corpus.text_sample import sample_words
from fl_app.corpus.transcript_cleanup import extract_spoken_text
from fl_app.corpus.utterance import METADATA_FIELDS, Utterance
from fl_app.errors import UserError
from fl_app.scoring.speaker_attributes import parse_age_band, parse_gender
from fl_app.text.character_sets import count_min_ctc_frames, list_characters, map_to_known_characters
from fl_app.text.language_id import find_other_language
from fl_app.text.languages import OTHER_LANGUAGE
from fl_app.text.normalise import normalise

MeasurementsById = dict[str, UtteranceMeasurement]
HISTOGRAM_BIN_ENDS_S = (1, 2, 5, 10, 15, 20, 30, 60, MAX_CLIP_S)
_FRAME_SAMPLES, _HOP_SAMPLES = 400, 320  # Of Wav2Vec2's feature encoder.
_LABEL_PARSERS: dict[str, Callable[[str], str | None]] = {"gender": parse_gender, "age": parse_age_band}
_AUDIO_ERROR_REASONS: dict[type, str] = {MissingAudio: "missing_audio", SegmentOutOfRange: "past_the_end"}


class RowProblem(NamedTuple):
    """An error or a warning for one row. docs/corpora.md lists the values of `reason`."""

    id: str
    reason: str
    detail: str
    file: str
    line: int


@dataclass
class CorpusSummary:
    """The output of `corpus check`, with the field names of its JSON. Counts cover only usable rows."""

    layouts: list[str]
    notes: list[str]
    utterances: int = 0
    seconds: float = 0
    speakers: int = 0
    histogram: list[int] = field(default_factory=lambda: [0] * len(HISTOGRAM_BIN_ENDS_S))
    seconds_by: dict[str, dict[str, float]] = field(default_factory=dict)
    foreign_letters: Counter[str] = field(default_factory=Counter)
    skipped: list[RowProblem] = field(default_factory=list)
    warnings: list[RowProblem] = field(default_factory=list)


def validate_corpus(
    corpus: Corpus, language: str | None, extra_characters: str, track_progress: Callable[..., Iterable[Any]]
) -> CorpusSummary:
    """Decode and check every row. Without `language` and `extra_characters`, all characters are accepted."""
    rows, summary = list(corpus), CorpusSummary(corpus.layouts, corpus.notes)
    parts = _get_parts_by_id(corpus, rows)
    characters = list_characters([language or OTHER_LANGUAGE], extra_characters) + " "
    alphabet = set(characters if language or extra_characters else "")
    if language and (detected := find_other_language(sample_words(rows), language)):
        summary.notes.append(
            f"The text is in `{detected}`, but was checked as `{language}`. Pass --language {detected}, and "
            f"set `language: {detected}` in site.yaml."
        )
    valid_rows = [row for row in rows if not row.error]
    measurements, errors = {}, {row.id: ("bad_row", row.error) for row in rows if row.error}
    # Transcripts are checked here while the worker processes decode.
    results = measure_utterances(valid_rows, check_channels=True)
    for index, result in track_progress(results, total=len(valid_rows)):
        row = valid_rows[index]
        text, measurements[row.id] = normalise(extract_spoken_text(row), language), result
        foreign = [char for char in text if char not in alphabet] if alphabet and set(text) - alphabet else []
        summary.foreign_letters.update(foreign)
        unmapped_characters = set(map_to_known_characters("".join(foreign), alphabet)) - alphabet
        if error := _find_error(text, unmapped_characters, result):
            errors[row.id] = error
    summary.skipped = [_build_problem(row, *errors[row.id]) for row in rows if row.id in errors]
    usable_rows = [row for row in rows if row.id not in errors]
    _add_statistics(summary, usable_rows, measurements, parts)
    overlaps = find_overlaps(row for row in valid_rows if "empty_text" not in errors.get(row.id, ()))
    summary.warnings = list(_find_duplicates(usable_rows, measurements, parts))
    summary.warnings += _check_labels(usable_rows, overlaps)
    for row in usable_rows:
        if detail := measurements[row.id].channel_warning:
            summary.warnings.append(_build_problem(row, "mixed_channels", detail))
    return summary


def _build_problem(row: Utterance, reason: str, detail: str) -> RowProblem:
    return RowProblem(row.id, reason, detail, row.manifest, row.line)


def _get_parts_by_id(corpus: Corpus, rows: list[Utterance]) -> dict[str, str]:
    try:
        parts = corpus.split_rows(rows)
    except UserError as error:
        corpus.notes.append(str(error))
        parts = corpus.split_rows(rows, test_only=True)
    return {row.id: name for name, part_rows in vars(parts).items() for row in part_rows}


def _add_statistics(
    summary: CorpusSummary, rows: list[Utterance], measurements: MeasurementsById, parts: dict[str, str]
) -> None:
    summary.utterances, summary.speakers = len(rows), len({row.speaker for row in rows} - {""})
    totals: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for row in rows:
        duration_s = measurements[row.id].seconds or 0
        summary.seconds += duration_s
        summary.histogram[bisect_left(HISTOGRAM_BIN_ENDS_S, duration_s)] += 1
        totals["part"][parts.get(row.id, "unused")] += duration_s
        for name in METADATA_FIELDS[1:]:
            value = getattr(row, name)
            label = _LABEL_PARSERS[name](value) if value and name in _LABEL_PARSERS else value
            totals[name][label or "unknown"] += duration_s
    summary.seconds_by = {name: dict(total) for name, total in totals.items() if total.keys() != {"unknown"}}


def _find_error(text: str, unmapped: set[str], measurement: UtteranceMeasurement) -> tuple[str, str] | None:
    """Return the reason and the detail if a job could not train on the row."""
    if error := measurement.error:
        return _AUDIO_ERROR_REASONS.get(type(error), "unreadable_audio"), str(error)
    if not text:
        return "empty_text", "the transcript has no words."
    if unmapped:
        return "unknown_letters", f"the alphabet lacks {' '.join(sorted(unmapped))}. Check the language."
    if (duration_s := measurement.seconds or 0) > MAX_CLIP_S:
        return "too_long", f"expected at most {MAX_CLIP_S} s, found {duration_s:.0f} s. Add segment times."
    frame_count = max(0, (round(duration_s * SAMPLE_RATE_HZ) - _FRAME_SAMPLES) // _HOP_SAMPLES + 1)
    if frame_count < (min_frame_count := count_min_ctc_frames(text + " ")):
        detail = f"the transcript needs {min_frame_count} frames, but {duration_s:.2f} s give {frame_count}."
        return "too_many_letters", f"{detail} Check that it belongs to this recording."
    return None


def _find_duplicates(
    rows: Sequence[Utterance], measurements: MeasurementsById, parts: dict[str, str]
) -> Iterator[RowProblem]:
    """Report repeated audio, then the first test row of each speaker who is also in the training part."""
    first_rows: dict[str, Utterance] = {}
    for row in rows:
        if (first := first_rows.setdefault(measurements[row.id].audio_hash, row)) is not row:
            is_leak = {parts.get(row.id), parts.get(first.id)} == {"train", "test"}
            detail = f"the same audio as {first.id} ({first.manifest_position})."
            yield _build_problem(row, "train_test_overlap" if is_leak else "duplicate", detail)
    train_speakers = {row.speaker for row in rows if row.speaker and parts.get(row.id) == "train"}
    for row in rows:
        if row.speaker in train_speakers and parts.get(row.id) == "test":
            train_speakers.remove(row.speaker)
            detail = f"the test speaker {row.speaker} is also in the training part."
            yield _build_problem(row, "train_test_overlap", detail)


def _check_labels(rows: Sequence[Utterance], overlaps: dict[str, Utterance]) -> Iterator[RowProblem]:
    for row in rows:
        if timestamp := find_timestamp(row):
            detail = f"the transcript contains {timestamp!r}, which is trained on as spoken numbers."
            yield _build_problem(row, "timestamp_in_text", detail)
        if other := overlaps.get(row.id):
            speaker = other.speaker or "an unnamed speaker"
            detail = f"the clip overlaps speech of {speaker}, in {other.id} ({other.manifest_position})."
            yield _build_problem(row, "overlapping_speech", detail)
