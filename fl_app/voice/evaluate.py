"""Validates the systems on a corpus, and writes the directory that a comparison reads."""

from collections import Counter
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from fl_app.common.files import atomic_write, require_empty_directory
from fl_app.common.process_pool import map_in_processes
from fl_app.common.text_files import escape_surrogates
from fl_app.corpus.load import Corpus
from fl_app.corpus.utterance import Utterance
from fl_app.corpus.writer import check_outside_corpus
from fl_app.errors import UserError
from fl_app.models.hub import ModelUnavailable
from fl_app.rendering.csv_writer import CsvRow, format_csv
from fl_app.voice.cross_validation import MAX_BACKGROUND_SPEAKERS, CrossValidationResult, cross_validate
from fl_app.voice.features import VoiceFeatureExtractor
from fl_app.voice.impostors import find_targets, read_impostors
from fl_app.voice.results import ConditionResults, ExcludedItem, VoiceValidation
from fl_app.voice.speaker_embedding import DEFAULT_MODEL, SpeakerEncoder, find_encoder
from fl_app.voice.speakers import (
    UNKNOWN,
    LoadedSpeakers,
    LogCallback,
    ValidationSpeaker,
    group_rows_by_speaker,
    read_speakers,
)
from fl_app.voice.speech_extraction import MIN_SPEECH_S
from fl_app.voice.system import CONDITIONS, ValidatedLimits, VoiceSystem, write_members
from fl_app.voice.trials import Impostor, make_trial_blocks
from fl_app.voice.validation_metrics import MIN_SPEAKERS, compute_results, compute_validated_limits
from fl_app.voice.validation_report import render_validation_report

_MIN_BACKGROUND_SPEAKERS = 3
_TRIAL_COLUMNS = "condition kind known questioned known_s questioned_s questioned_length_s whole"


@dataclass(frozen=True, kw_only=True)
class ValidationOptions:
    """The options of `fedasr voice evaluate`. No `embedding` means the default model, if it is available."""

    max_speaker_count: int
    embedding: str | None = None
    formant_bandwidths: bool = True
    formant_deltas: bool = False
    background: Sequence[Corpus] = ()
    impostors: Path | None = None


@threadpool_limits.wrap(limits=1)  # Processes use the cores, and one thread fixes the order of summation.
def validate_systems(
    corpus: Corpus, output_directory: Path, options: ValidationOptions, log: LogCallback
) -> VoiceValidation:
    """Cross-validate every system on `corpus`. `output_directory` is created only on success."""
    require_empty_directory(output_directory)
    if (max_count := options.max_speaker_count) < MIN_SPEAKERS:
        raise UserError(f"--max-speakers: expected {MIN_SPEAKERS} or more, found {max_count}.")
    rows_by_speaker = group_rows_by_speaker(rows := _read_rows(corpus, output_directory))
    candidates = [speaker_rows for speaker_rows in rows_by_speaker.values() if len(speaker_rows) > 1]
    _check_speaker_count(corpus, len(candidates), [])
    background_rows = [row for other in options.background for row in _read_rows(other, output_directory)]
    targets = find_targets(options.impostors, rows_by_speaker) if options.impostors else {}
    encoder, skipped_systems = _load_encoder(options.embedding)
    extractor = VoiceFeatureExtractor(
        formant_bandwidths=options.formant_bandwidths, formant_deltas=options.formant_deltas, encoder=encoder
    )
    with atomic_write(output_directory.resolve()) as directory:
        directory.mkdir()
        log(f"Reading speakers for the systems {', '.join(extractor.systems)}.")
        speakers, excluded = read_speakers(candidates, extractor, max_count, log)
        _check_speaker_count(corpus, len(speakers), excluded)
        background = LoadedSpeakers([], [])
        if options.background:
            background = _read_background(background_rows, rows_by_speaker, speakers, extractor, log)
        impostors, excluded_impostors = read_impostors(targets, speakers, extractor) if targets else ([], [])
        log(f"Cross-validating on {len(speakers)} speakers.")
        validate = partial(_validate_condition, speakers, background.speakers, impostors)
        scored, results, limits = (
            dict(zip(CONDITIONS, column, strict=True))
            for column in zip(*map_in_processes(validate, list(CONDITIONS)), strict=True)
        )
        single_row_labels = [label for label, group in rows_by_speaker.items() if len(group) == 1]
        excluded = [
            *((row.id, row.error or "has no speaker") for row in rows if row.error or not row.speaker),
            *((f"speaker {label}", "has one utterance") for label in single_row_labels),
            *(excluded + background.excluded + excluded_impostors),
        ]
        validation = VoiceValidation(
            corpus=escape_surrogates(corpus.path.name),
            systems=results["recorded"].systems,
            systems_run=list(extractor.systems),
            systems_not_run=skipped_systems,
            extractor=extractor,
            groups=dict(sorted(Counter(speaker.group for speaker in speakers).items())),
            background_corpora=[escape_surrogates(other.path.name) for other in options.background],
            background_speakers=len(background.speakers),
            impostors=len(impostors),
            cautions=list(_generate_warnings(speakers, len(candidates) > len(speakers) == max_count)),
            conditions=results,
            left_out=[
                ExcludedItem(id=escape_surrogates(name), reason=escape_surrogates(reason))
                for name, reason in excluded
            ],
        )
        _write_outputs(directory, validation, speakers, scored, limits)
    return validation


def _read_rows(corpus: Corpus, output_directory: Path) -> list[Utterance]:
    check_outside_corpus(output_directory, corpus, rows := list(corpus))
    return rows


def _load_encoder(name: str | None) -> tuple[SpeakerEncoder | None, dict[str, str]]:
    """Return the speaker model, or else the reason why the embedding system is skipped."""
    if name == "none":
        return None, {"embedding": "It was switched off."}
    try:
        return find_encoder(name or DEFAULT_MODEL), {}
    except ModelUnavailable as error:
        if name:
            raise
        return None, {"embedding": str(error)}


def _check_speaker_count(corpus: Corpus, speaker_count: int, excluded: list[tuple[str, str]]) -> None:
    if speaker_count < MIN_SPEAKERS:
        example = "".join(f" First exclusion: {name}: {reason}" for name, reason in excluded[:1])
        raise UserError(
            f"{corpus.path}: expected at least {MIN_SPEAKERS} labelled speakers, each with two sets of "
            f"utterances that hold {MIN_SPEECH_S} s of speech; found {speaker_count}. Add speakers.{example}"
        )


def _read_background(
    rows: list[Utterance],
    corpus_labels: Container[str],
    speakers: list[ValidationSpeaker],
    extractor: VoiceFeatureExtractor,
    log: LogCallback,
) -> LoadedSpeakers:
    """Exclude any speaker who shares a label or audio with the corpus, and so may be one of `speakers`."""
    log("Reading the background.")
    used_hashes = frozenset[bytes]().union(*(speaker.audio_hashes for speaker in speakers))
    rows_by_speaker = group_rows_by_speaker(rows)
    candidates = [group for label, group in rows_by_speaker.items() if label not in corpus_labels]
    background, excluded = read_speakers(candidates, extractor, MAX_BACKGROUND_SPEAKERS, log, 1, used_hashes)
    shared_labels = [label for label in rows_by_speaker if label in corpus_labels]
    excluded += [(f"speaker {label}", "is also in the corpus") for label in shared_labels]
    if len(background) < _MIN_BACKGROUND_SPEAKERS:
        raise UserError(
            f"--background: expected at least {_MIN_BACKGROUND_SPEAKERS} speakers who share no label or "
            f"audio with the corpus, found {len(background)}. Name another corpus."
        )
    return LoadedSpeakers(background, [(f"background {name}", reason) for name, reason in excluded])


def _validate_condition(
    speakers: list[ValidationSpeaker],
    background: list[ValidationSpeaker],
    impostors: list[Impostor],
    condition: str,
) -> tuple[CrossValidationResult, ConditionResults, ValidatedLimits]:
    scored = cross_validate(
        speakers, background, make_trial_blocks(speakers, impostors, condition), condition
    )
    return scored, compute_results(scored, speakers), compute_validated_limits(scored, speakers, condition)


def _generate_warnings(speakers: list[ValidationSpeaker], is_subset: bool) -> Iterator[str]:
    yield (
        "If each speaker of the corpus was recorded in one session, these error rates are too low: the "
        "microphone and the room then help to identify the speaker. Validate across sessions for casework."
    )
    if count := sum(speaker.in_one_recording for speaker in speakers):
        yield f"Both sides come from one recording for {count} of the {len(speakers)} speakers."
    if count := sum(UNKNOWN in (speaker.gender, speaker.age) for speaker in speakers):
        yield (
            f"The gender or the age of {count} of the {len(speakers)} speakers is unknown, so their pairs "
            "may be easier to distinguish than those of a case."
        )
    if is_subset:
        yield f"Only {len(speakers)} of the corpus's speakers were used, because of --max-speakers."


def _write_outputs(
    directory: Path,
    validation: VoiceValidation,
    speakers: list[ValidationSpeaker],
    scored: dict[str, CrossValidationResult],
    limits: dict[str, ValidatedLimits],
) -> None:
    VoiceSystem(
        corpus=validation.corpus,
        groups=validation.groups,
        cautions=validation.cautions,
        extractor=validation.extractor,
        conditions=limits,
        members=len(scored["recorded"].members),
        arrays_sha256=write_members(directory, {name: result.members for name, result in scored.items()}),
    ).write(directory)
    validation.write(directory)
    (directory / "validation.html").write_bytes(render_validation_report(validation, scored, limits).encode())
    csv_text = format_csv(" ".join([_TRIAL_COLUMNS, *validation.systems]), _generate_rows(scored, speakers))
    (directory / "trials.csv").write_bytes(csv_text.encode())


def _generate_rows(
    scored: dict[str, CrossValidationResult], speakers: list[ValidationSpeaker]
) -> Iterator[CsvRow]:
    labels = np.array([speaker.label for speaker in speakers])
    for condition, (trials, log10_lrs, _) in scored.items():
        columns = {
            "kind": np.select([trials.is_impostor, trials.is_same], ["impostor", "same"], "different"),
            "known": labels[trials.known],
            "questioned": labels[trials.questioned],
            "known_s": trials.known_s,
            "questioned_s": trials.questioned_s,
            "questioned_length_s": trials.questioned_length_s,
            "whole": trials.questioned_is_whole.astype(int),
        } | log10_lrs
        for row in zip(*(column[trials.known_is_whole].tolist() for column in columns.values()), strict=True):
            yield {"condition": condition} | dict(zip(columns, row, strict=True))
