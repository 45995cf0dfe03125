"""Checks that a job would accept a node's corpora, decoding only a sample of each split."""

import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from fl_app.audio.decoding import MAX_CLIP_S
from fl_app.audio.segment_reader import read_audio
from fl_app.corpus.source_config import Location
from fl_app.corpus.transcript_cleanup import extract_spoken_text
from fl_app.corpus.utterance import Utterance
from fl_app.errors import UserError
from fl_app.federation.host.config import SiteSettings
from fl_app.federation.protocol.error_codes import RequestRejected
from fl_app.federation.protocol.job import DataLimits
from fl_app.federation.site.corpus_rows import CorpusErrorMonitor, CorpusRows, read_rows
from fl_app.federation.site.language_selection import (
    check_text_language,
    find_small_languages,
    sample_corpus_words,
)
from fl_app.federation.site.selection import SetKind
from fl_app.federation.site.selection_check import predict_selection_conflict
from fl_app.preflight.check_result import CheckMessages
from fl_app.text.language_id import detect_language, find_other_language
from fl_app.text.languages import LANGUAGE_TABLE, get_normaliser_language
from fl_app.text.normalise import normalise

SAMPLE_ROW_COUNT = 50


def check_corpora(locations: Sequence[Location], settings: SiteSettings) -> CheckMessages:
    """Check the corpora of one site. The dummy node uses no training split, the pooled node no test split."""
    labelled = [
        item.model_copy(update={"language": item.language or settings.language}) for item in locations
    ]
    try:
        train_rows, test_rows = read_rows(labelled, None, test_only=settings.role == "dummy")
    except RequestRejected as error:
        raise UserError(error.local_detail) from error
    yield from _check_languages(locations, labelled, train_rows + test_rows)
    if settings.role != "dummy":
        yield from _check_split(locations[0].path, settings, "training", train_rows)
    if settings.role != "pooled":
        yield from _check_split(locations[0].path, settings, "test", test_rows)


def _check_languages(
    locations: Sequence[Location], labelled: Sequence[Location], rows: CorpusRows
) -> CheckMessages:
    """`labelled` are the `locations`, with the site's language where they declare none."""
    admitted_languages = set(LANGUAGE_TABLE)  # Of the jobs that no undeclared corpus rejects.
    for declared, location in zip(locations, labelled, strict=True):
        if location.language:
            try:
                check_text_language(location, rows)
                yield "ok", f"{location.path}: language {location.language}"
            except RequestRejected as error:
                yield "note" if declared.language else "FAIL", error.local_detail
            continue
        words = sample_corpus_words(location, rows)
        if rejected := {code for code in LANGUAGE_TABLE if find_other_language(words, code)}:
            admitted_languages -= rejected
            code = detect_language(words)
            text = f"{location.path}: its text is in `{code}`. A multilingual job needs `language: {code}`"
            yield "note", f"{text} in site.yaml, for the site or in this corpus's entry."
    if not admitted_languages:
        yield "FAIL", "The corpora are in different languages. Set `language` in each entry in site.yaml."


def _check_split(path: Path, settings: SiteSettings, split: SetKind, rows: CorpusRows) -> CheckMessages:
    rows_by_corpus = defaultdict(list)
    for corpus, row in rows:
        rows_by_corpus[corpus].append(row)
    for corpus, corpus_rows in sorted(rows_by_corpus.items()):
        yield from _check_audio_files(corpus, split, corpus_rows)
    # A corpus that declares no language takes the job's, so it may enlarge any language.
    if all(row.language for _, row in rows):
        small_languages = dict(find_small_languages(split, rows, settings.min_utterances))
        yield from (("note", message) for message in small_languages.values())
        rows = [pair for pair in rows if pair[1].language not in small_languages]
    if conflict := predict_selection_conflict(settings, split, rows):
        yield "FAIL", conflict
    min_count = max(settings.min_utterances, settings.min_round_utterances if split == "training" else 0)
    max_clip_s = DataLimits().max_clip_s if split == "training" else MAX_CLIP_S
    if not (error := _find_admission_error(rows, split, min_count, max_clip_s)):
        return
    if max_clip_s < MAX_CLIP_S and not _find_admission_error(rows, split, min_count, MAX_CLIP_S):
        yield "note", f"{path}: {error} Only a job that raises `data.max_clip_s` is admitted."
    else:
        yield "FAIL", f"{path}: {error}"


def _check_audio_files(corpus: Path, split: str, rows: list[Utterance]) -> CheckMessages:
    if missing := [row for row in rows if row.error or not _is_readable(row.path)]:
        text = (
            f"{corpus}: the audio of {len(missing)} of {len(rows)} {split} utterances is missing, empty "
            f"or unreadable, first {missing[0].path or missing[0].id}. `fedasr corpus check` lists them."
        )
        yield "FAIL" if 2 * len(missing) >= len(rows) else "note", text
    else:
        yield "ok", f"{corpus}: {len(rows)} {split} utterances"


def _is_readable(path: str) -> bool:
    return os.access(path, os.R_OK) and Path(path).is_file() and Path(path).stat().st_size > 0


def _find_admission_error(rows: CorpusRows, split: str, min_count: int, max_clip_s: float) -> str:
    """Read `rows` in a job's order until SAMPLE_ROW_COUNT were read and `min_count` were usable."""
    monitor, usable_count, first_error = CorpusErrorMonitor(), 0, ""
    try:
        for index, (corpus, row) in enumerate(rows):
            if index >= SAMPLE_ROW_COUNT and usable_count >= min_count:
                return ""
            error = row.error or _find_row_error(row, max_clip_s, needs_text=split == "training")
            monitor.record_row(corpus, row, error)
            usable_count += not error
            first_error = first_error or (error and f" First unusable: {row.manifest_position}: {error}")
        monitor.check_error_rates()
    except RequestRejected as rejection:
        return f"most of the {split} split is unusable. {rejection.local_detail}"
    if usable_count >= min_count:
        return ""
    return (
        f"a job needs {min_count} usable {split} utterances, but there are {usable_count}. "
        f"Add recordings and their transcripts.{first_error}"
    )


def _find_row_error(row: Utterance, max_clip_s: float, *, needs_text: bool) -> str:
    if needs_text and not normalise(extract_spoken_text(row), get_normaliser_language(row.language)):
        return "the transcript has no words."
    try:
        read_audio(row.path, row.segment, max_s=max_clip_s)
    except UserError as error:
        return str(error)
    return ""
