"""Scores several recognisers on the same test sets."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, astuple
from itertools import combinations

import numpy as np
from scipy.stats import mannwhitneyu

from fl_app.corpus.degradation import Degrader
from fl_app.evaluation import results
from fl_app.evaluation.results import Condition, EvaluatedModel, EvaluationScope, MannWhitneyResult
from fl_app.evaluation.test_set import EvaluationSet
from fl_app.recognition.duplicates import remove_duplicates
from fl_app.recognition.pipeline import rescore_segments, transcribe_recordings
from fl_app.recognition.recogniser import Recogniser
from fl_app.scoring.error_counts import ErrorCounts, count_character_errors, count_word_errors
from fl_app.scoring.speaker_statistics import compute_paired_interval, find_speaker_groups
from fl_app.scoring.verdict import classify_interval

EQUIVALENCE_MARGIN = 0.01
# By model, a row per utterance: words, substitutions, deletions, insertions, characters, character errors.
Counts = dict[str, np.ndarray]
_WORDS, _WORD_ERRORS = 0, slice(1, 4)


def evaluate_recognisers(
    test_sets: Sequence[EvaluationSet],
    recognisers: Sequence[Recogniser],
    degrader: Degrader | None = None,
    progress: Callable[[], object] = lambda: None,
) -> results.Evaluation:
    """Score the clean audio and, with `degrader`, a noisy copy. `progress` is called after each utterance."""
    all_counts: dict[Condition, list[Counts]] = {}
    all_counts["clean"] = [_count_errors(item, recognisers, None, progress) for item in test_sets]
    if degrader:
        all_counts["noisy"] = [_count_errors(item, recognisers, degrader, progress) for item in test_sets]
    evaluation = results.Evaluation(
        margin=EQUIVALENCE_MARGIN,
        noise=_describe_degradation(degrader) if degrader else None,
        models=[model for recogniser in recognisers for model in _list_models(recogniser)],
        corpora=[
            results.EvaluatedCorpus(
                name=test_set.name,
                language=test_set.language,
                utterances=len(test_set.utterances),
                speakers=len(set(test_set.get_speakers()) - {""}),
                unusable=len(test_set.read_errors),
            )
            for test_set in test_sets
        ],
    )
    for condition, corpus_counts in all_counts.items():
        for scope, speakers, counts in _iter_scopes(condition, test_sets, corpus_counts):
            evaluation.scores += [_compute_rates(scope, model, rows) for model, rows in counts.items()]
            evaluation.differences += [] if scope.group else _compute_differences(scope, speakers, counts)
        evaluation.mann_whitney += _run_rank_tests(condition, corpus_counts)
    return evaluation


def _list_models(recogniser: Recogniser) -> list[EvaluatedModel]:
    """A recogniser that has a language model is scored both without it and with it."""
    greedy = EvaluatedModel(name=recogniser.name, hash=recogniser.hash, lm_hash=None)
    fused = EvaluatedModel(name=f"{recogniser.name} + LM", hash=recogniser.hash, lm_hash=recogniser.lm_hash)
    return [greedy, fused] if recogniser.lm_hash else [greedy]


def _count_errors(
    test_set: EvaluationSet,
    recognisers: Sequence[Recogniser],
    degrader: Degrader | None,
    progress: Callable[[], object],
) -> Counts:
    rows, references = defaultdict(list), test_set.get_references()
    for recogniser in recognisers:
        recogniser.set_language(test_set.known_language)
        recordings = transcribe_recordings(recogniser, test_set.read_recordings(degrader))
        for recording, reference in zip(recordings, references, strict=True):
            for model in _list_models(recogniser):
                segments = recording.segments
                segments = rescore_segments(recogniser, segments) if model.lm_hash else segments
                text = " ".join(segment.text for segment in remove_duplicates(segments))
                hypothesis = test_set.normalise_text(text)
                word_counts = astuple(count_word_errors(reference.split(), hypothesis.split()))
                character_errors = count_character_errors([reference], [hypothesis])
                rows[model.name].append((*word_counts, len(reference), character_errors))
            progress()
    return {name: np.array(model_rows) for name, model_rows in rows.items()}


def _iter_scopes(
    condition: Condition, test_sets: Sequence[EvaluationSet], corpus_counts: Sequence[Counts]
) -> Iterator[tuple[EvaluationScope, list[str], Counts]]:
    """Yield each scope with the speakers and the counts of its utterances."""
    pairs = list(zip(test_sets, corpus_counts, strict=True))
    for test_set, counts in pairs:
        scope = EvaluationScope(condition=condition, corpus=test_set.name, language=test_set.language)
        yield scope, test_set.get_speakers(), counts
        for group in find_speaker_groups(test_set.utterances, next(iter(counts.values()))[:, _WORDS]):
            group_scope = scope.model_copy(update={"group": f"{group.attribute}: {group.label}"})
            yield group_scope, [], {model: rows[group.utterance_indices] for model, rows in counts.items()}
    for language in (*dict.fromkeys(test_set.language for test_set in test_sets), None):
        selected = [pair for pair in pairs if language in (None, pair[0].language)]
        speakers = [speaker for test_set, _ in selected for speaker in test_set.get_speakers()]
        pooled = {model: np.vstack([counts[model] for _, counts in selected]) for model in corpus_counts[0]}
        yield EvaluationScope(condition=condition, language=language), speakers, pooled


def _compute_rates(scope: EvaluationScope, model: str, rows: np.ndarray) -> results.ErrorRates:
    *word_counts, characters, character_errors = rows.sum(0).tolist()
    counts = ErrorCounts(*word_counts)
    return results.ErrorRates(
        **scope.model_dump(),
        **asdict(counts),
        model=model,
        wer=counts.wer,
        cer=character_errors / characters if characters else None,
        characters=characters,
        character_errors=character_errors,
    )


def _compute_differences(
    scope: EvaluationScope, speakers: list[str], counts: Counts
) -> Iterator[results.WerDifference]:
    for baseline, model in combinations(counts, 2):
        if not (word_counts := counts[model][:, _WORDS]).any():
            return
        extra_errors = (counts[model] - counts[baseline])[:, _WORD_ERRORS].sum(1)
        paired = compute_paired_interval(speakers, extra_errors, word_counts)
        yield results.WerDifference(
            **scope.model_dump(),
            model=model,
            baseline=baseline,
            difference=extra_errors.sum() / word_counts.sum(),
            verdict=classify_interval(paired.low, paired.high, EQUIVALENCE_MARGIN) if paired else "undecided",
            interval=paired[:2] if paired else None,
            unit=paired.unit if paired else None,
            units=paired.units if paired else 0,
        )


def _run_rank_tests(condition: Condition, corpus_counts: Sequence[Counts]) -> Iterator[MannWhitneyResult]:
    wers = defaultdict(list)
    for counts in corpus_counts:
        for model, rows in counts.items():
            if word_count := rows[:, _WORDS].sum():
                wers[model].append(rows[:, _WORD_ERRORS].sum() / word_count)
    for baseline, model in combinations(wers, 2):
        if (corpora := len(wers[model])) > 1:
            u, p = mannwhitneyu(wers[model], wers[baseline])
            p = 1 if np.isnan(p) else p  # NaN means that all WERs are equal.
            yield MannWhitneyResult(
                condition=condition, model=model, baseline=baseline, corpora=corpora, u=u, p=p
            )


def _describe_degradation(degrader: Degrader) -> str:
    room_count, noise_count = len(degrader.room_paths), len(degrader.noise_paths)
    room = f"one of {room_count} recorded rooms" if room_count else "a simulated room"
    noise = f"one of {noise_count} recorded noises" if noise_count else "coloured noise"
    steps = [room] if degrader.reverberate else []
    if degrader.snr_db:
        steps.append("{} at an SNR of {:g} to {:g} dB".format(noise, *degrader.snr_db))
    return "; ".join([*steps, f"a codec out of {', '.join(degrader.codecs)}", f"seed {degrader.seed}"])
