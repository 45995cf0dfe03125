"""Fits and cross-validates a router. Axes: U utterances, N chunks, F features, C recognisers."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path

import numpy as np
from sklearn.cluster import KMeans
from sklearn.metrics import f1_score
from sklearn.model_selection import GroupKFold
from sklearn.preprocessing import scale

from fl_app.errors import UserError
from fl_app.evaluation.test_set import EvaluationSet
from fl_app.recognition.pipeline import rescore_segments, transcribe_recordings
from fl_app.recognition.recogniser import Recogniser
from fl_app.recognition.segmentation import split_into_chunks
from fl_app.routing.classifiers import (
    CLASSIFIER_KINDS,
    Classifier,
    ClassifierKind,
    TreeEnsemble,
    fit_classifier,
)
from fl_app.routing.features import FRAME_FEATURES, STATISTICS, compute_features
from fl_app.routing.router import Route, Router
from fl_app.routing.validation_results import ChunkCluster, ClassifierMetrics, RouterValidation
from fl_app.scoring.error_counts import count_word_errors
from fl_app.scoring.speaker_statistics import compute_paired_interval

_FOLD_COUNT, _CLUSTER_COUNT = 5, 4
# Bonferroni correction, because the best classifier is selected after validation.
_CONFIDENCE = 1 - 0.05 / len(CLASSIFIER_KINDS)


@dataclass
class RoutingExample:
    """An utterance, with the features of each chunk and each recogniser's hypothesis for it."""

    corpus: str
    speaker: str
    reference: str
    features: list[np.ndarray]
    hypotheses: list[list[str]]  # By recogniser, then by chunk. Normalised.

    def count_errors(self, choices: Iterable[int]) -> int:
        """Return the word errors if each chunk goes to the recogniser that `choices` gives for it."""
        hypothesis = " ".join(self.hypotheses[choice][index] for index, choice in enumerate(choices))
        return count_word_errors(self.reference.split(), hypothesis.split()).errors

    def count_errors_by_recogniser(self) -> list[int]:
        """Return the word errors of each recogniser alone."""
        return [self.count_errors([choice] * len(self.features)) for choice in range(len(self.hypotheses))]


def fit_router(
    datasets: Sequence[EvaluationSet],
    recognisers: Sequence[Recogniser],
    *,
    denoise: bool = False,
    progress: Callable[[], object] = lambda: None,
) -> Router:
    """Fit a router on the output of every recogniser. `progress` is called after each transcription."""
    if len({recogniser.hash for recogniser in recognisers}) < max(len(recognisers), 2):
        raise UserError("A router needs two or more different models. Give each with --model.")
    if (speaker_count := len({speaker for data in datasets for speaker in _list_speakers(data)})) < 2:
        raise UserError(
            f"Cross-validation by speaker needs two or more speakers, found {speaker_count}. "
            "Name the speakers in the corpus, or add another corpus."
        )
    examples = [item for data in datasets for item in _build_examples(data, recognisers, denoise, progress)]
    validation, classifier = select_classifier(examples, [recogniser.name for recogniser in recognisers])
    routes = [
        Route(model=str(path.resolve()) if (path := Path(item.name)).is_dir() else item.name, hash=item.hash)
        for item in recognisers
    ]
    return Router(findings=validation, routes=routes, denoise=denoise, classifier=classifier)


def _list_speakers(dataset: EvaluationSet) -> list[str]:
    """Treat a corpus's unnamed speakers as one person, and also equal names in different corpora."""
    return [utterance.speaker or f"/{dataset.name}" for utterance in dataset.utterances]


def _build_examples(
    dataset: EvaluationSet, recognisers: Sequence[Recogniser], denoise: bool, progress: Callable[[], object]
) -> list[RoutingExample]:
    examples = []
    rows = zip(dataset.read_recordings(), _list_speakers(dataset), dataset.get_references(), strict=True)
    for recording, speaker, reference in rows:
        # The same order as the segments from `transcribe_recordings`.
        chunks = sorted(split_into_chunks(recording.blocks), key=lambda chunk: (chunk.start, chunk.channel))
        features = [compute_features(chunk.samples_without_context, denoise=denoise) for chunk in chunks]
        examples.append(RoutingExample(dataset.name, speaker, reference, features, []))
    for recogniser in recognisers:
        recogniser.set_language(dataset.known_language)
        recordings = transcribe_recordings(recogniser, dataset.read_recordings())
        for example, recording in zip(examples, recordings, strict=True):
            segments = rescore_segments(recogniser, recording.segments)
            example.hypotheses.append([dataset.normalise_text(segment.text) for segment in segments])
            progress()
    return list(compress(examples, (item.id not in dataset.read_errors for item in dataset.utterances)))


def select_classifier(
    examples: Sequence[RoutingExample], names: Sequence[str]
) -> tuple[RouterValidation, Classifier]:
    """Cross-validate each kind by speaker, and refit the best unless a recogniser in `names` is as good."""
    words_U = np.array([len(example.reference.split()) for example in examples])
    chunk_counts_U = [len(example.features) for example in examples]
    utterances_N = np.repeat(np.arange(len(examples)), chunk_counts_U)
    speakers_U = [example.speaker for example in examples]
    speakers_N = np.array(speakers_U)[utterances_N]
    if (speaker_count := len(set(speakers_N))) < 2 or not words_U.any():
        raise UserError(
            f"A router needs transcribed speech from two or more speakers, found speech from {speaker_count} "
            f"and {words_U.sum()} reference words. Add a corpus."
        )
    errors_UC = np.array([example.count_errors_by_recogniser() for example in examples])
    features_NF = np.array([features for example in examples for features in example.features])
    errors_NC, best = errors_UC[utterances_N], int(errors_UC.sum(0).argmin())
    folds = list(GroupKFold(min(_FOLD_COUNT, speaker_count)).split(utterances_N, groups=speakers_N))
    labels_N, decided_N = _select_labels(errors_NC), np.ptp(errors_NC, axis=1) > 0

    def fit_rows(kind: ClassifierKind, rows: np.ndarray) -> Classifier:
        if not len(rows := rows[decided_N[rows]]):
            return TreeEnsemble.from_constant(0)
        return fit_classifier(kind, features_NF[rows], _select_labels(errors_NC[rows]))

    def validate_kind(kind: ClassifierKind) -> ClassifierMetrics:
        choices_N = np.empty(len(utterances_N), int)
        for training_rows, held_out_rows in folds:
            classifier = fit_rows(kind, training_rows)
            choices_N[held_out_rows] = [classifier.predict(features_NF[row]) for row in held_out_rows]
        choices_U = np.split(choices_N, np.cumsum(chunk_counts_U)[:-1])
        errors_U = np.array(list(map(RoutingExample.count_errors, examples, choices_U, strict=True)))
        paired = compute_paired_interval(speakers_U, errors_U - errors_UC[:, best], words_U, _CONFIDENCE)
        return ClassifierMetrics(
            f1=f1_score(labels_N[decided_N], choices_N[decided_N], average="macro") if decided_N.any() else 0,
            wer=errors_U.sum() / words_U.sum(),
            interval=paired[:2] if paired else None,
        )

    metrics = {kind: validate_kind(kind) for kind in CLASSIFIER_KINDS}
    kind = min(CLASSIFIER_KINDS, key=lambda kind: metrics[kind].wer)
    single_wers = dict(zip(names, (errors_UC.sum(0) / words_U.sum()).tolist(), strict=True))
    is_better, interval = metrics[kind].wer < single_wers[names[best]], metrics[kind].interval
    corpora_N = np.array([example.corpus for example in examples])[utterances_N]
    validation = RouterValidation(
        utterances=len(examples),
        chunks=len(utterances_N),
        decided_chunks=int(decided_N.sum()),
        speakers=len(set(speakers_U)),
        folds=len(folds),
        single=single_wers,
        best_single=names[best],
        oracle_wer=errors_UC.min(1).sum() / words_U.sum(),
        classifiers=metrics,
        chosen=kind if is_better else None,
        routed_wer=metrics[kind].wer,
        helps=bool(interval and interval[1] < 0),
        clusters=_cluster_chunks(features_NF, corpora_N, np.where(decided_N, labels_N, -1), names),
    )
    all_rows = np.arange(len(utterances_N))
    return validation, fit_rows(kind, all_rows) if is_better else TreeEnsemble.from_constant(best)


def _select_labels(errors_NC: np.ndarray) -> np.ndarray:
    """Return the recogniser with the fewest errors on each chunk. A tie goes to the better one overall."""
    order = np.argsort(errors_NC.sum(0), kind="stable")
    return order[errors_NC[:, order].argmin(1)]


def _cluster_chunks(
    features_NF: np.ndarray, corpora_N: np.ndarray, labels_N: np.ndarray, names: Sequence[str]
) -> list[ChunkCluster]:
    cluster_count = min(_CLUSTER_COUNT, len(np.unique(features_NF, axis=0)))
    clusters_N = KMeans(cluster_count, n_init=4, random_state=0).fit_predict(scale(features_NF.astype(float)))
    medians = features_NF.reshape(len(features_NF), len(FRAME_FEATURES), -1)[:, :, STATISTICS.index("median")]
    clusters = [
        ChunkCluster(
            chunks=int(mask_N.sum()),
            centroid_hz=round(medians[mask_N, FRAME_FEATURES.index("centroid_hz")].mean()),
            bandwidth_hz=round(medians[mask_N, FRAME_FEATURES.index("bandwidth_hz")].mean()),
            commonest_corpus=Counter(corpora_N[mask_N].tolist()).most_common(1)[0][0],
            wins={name: int((labels_N[mask_N] == index).sum()) for index, name in enumerate(names)},
        )
        for mask_N in (clusters_N == cluster for cluster in np.unique(clusters_N))
    ]
    return sorted(clusters, key=lambda cluster: -cluster.chunks)
