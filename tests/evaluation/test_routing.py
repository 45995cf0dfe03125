import json

import numpy as np
import pytest
from scipy import signal
from sklearn.tree import DecisionTreeClassifier

from fl_app.audio.decoding import Block
from fl_app.errors import UserError
from fl_app.recognition.segmentation import split_into_chunks
from fl_app.routing import classifiers
from fl_app.routing.classifiers import CLASSIFIER_KINDS, DecisionTree, TreeEnsemble
from fl_app.routing.features import FEATURE_COUNT, FRAME_FEATURES, STATISTICS, compute_features
from fl_app.routing.router import Router
from fl_app.routing.training import RoutingExample, select_classifier
from tests.evaluation.helpers import write_probe_corpus
from tests.sample_audio import BASE, RATE_HZ, WATER, WHISPER, make_silence, read_probe_clip, write_audio

CENTROID = FRAME_FEATURES.index("centroid_hz") * len(STATISTICS) + STATISTICS.index("median")


def generate_examples(*, is_separable, speaker_count=40):
    """One recogniser is best for each speaker. The features predict which only if `is_separable`."""
    rng = np.random.default_rng(0)
    for speaker in range(speaker_count):
        best_index = int(rng.random() < 0.3)
        centre = rng.normal(size=FEATURE_COUNT) + 4 * best_index * is_separable
        for _ in range(5):
            hypotheses = [["a b"], ["a x"]][:: 1 - 2 * best_index]
            yield RoutingExample(
                "c", f"s{speaker}", "a b", [centre + 0.01 * rng.normal(size=FEATURE_COUNT)], hypotheses
            )


def test_routing_helps_if_features_predict_the_best_model():
    validation, _ = select_classifier(list(generate_examples(is_separable=True)), ["A", "B"])
    assert (
        validation.helps
        and validation.routed_wer == validation.oracle_wer == 0 < validation.single[validation.best_single]
    )
    assert (
        validation.classifiers[validation.chosen].f1 == 1 and "Routing helps" in validation.format_summary()
    )
    assert sum(cluster.chunks for cluster in validation.clusters) == 200


def test_speakers_do_not_leak_between_folds():
    """A speaker or an oversampled copy on both sides of a fold would give an F1 near 1."""
    validation, _ = select_classifier(list(generate_examples(is_separable=False)), ["A", "B"])
    assert max(metrics.f1 for metrics in validation.classifiers.values()) < 0.7
    assert not validation.helps and "does not help" in validation.format_summary()


def test_stored_tree_predicts_as_scikit_learn_does():
    rng = np.random.default_rng(0)
    points, labels = rng.normal(size=(300, FEATURE_COUNT)), np.arange(300) % 3
    queries = rng.normal(size=(99, FEATURE_COUNT))
    reference = DecisionTreeClassifier(max_depth=6, min_samples_leaf=5, random_state=0).fit(points, labels)
    restored = TreeEnsemble.model_validate_json(
        classifiers.fit_classifier("decision tree", points, labels).model_dump_json()
    )
    assert list(map(restored.predict, queries)) == reference.predict(queries).tolist()


def apply_low_pass(samples):
    return signal.sosfilt(signal.butter(8, 1500, fs=RATE_HZ, output="sos"), samples)


def test_features_depend_on_the_spectrum_but_not_on_the_level():
    def extract_features(samples, denoise=False):
        chunk = next(split_into_chunks([Block(0, samples.astype(np.float32)[:, None])]))
        return compute_features(chunk.samples_without_context, denoise=denoise)

    clean = read_probe_clip()
    assert extract_features(0.01 * clean) == pytest.approx(extract_features(clean), rel=0.01, abs=0.05)
    assert extract_features(apply_low_pass(clean))[CENTROID] < 900
    noisy = clean + np.random.default_rng(0).normal(0, 0.01, len(clean))
    noisy_centroid = extract_features(noisy)[CENTROID]
    assert extract_features(clean)[CENTROID] < noisy_centroid
    assert extract_features(noisy, denoise=True)[CENTROID] < noisy_centroid


@pytest.mark.usefixtures("wav2vec2", "whisper")
def test_a_fitted_router_transcribes(analyst, tmp_path):
    corpus_directory = write_probe_corpus(tmp_path / "c", [f"{WATER},{name}," for name in "abc"])
    router_directory = tmp_path / "router"
    output = analyst(
        "route",
        "fit",
        corpus_directory,
        "--model",
        BASE,
        "--model",
        WHISPER,
        "--out",
        router_directory,
        "--json",
    )
    validation = json.loads(output.out)
    assert list(validation["classifiers"]) == list(CLASSIFIER_KINDS)
    assert (validation["helps"], validation["chosen"]) == (False, None)

    router = Router.read(router_directory)
    centroid_tree = DecisionTree(
        left=[1, -1, -1], right=[2, -1, -1], feature=[CENTROID] * 3, threshold=[900] * 3, choice=[0, 1, 0]
    )
    router.model_copy(update={"classifier": TreeEnsemble(trees=[centroid_tree])}).write(router_directory)
    path = write_audio(
        tmp_path / "a.wav", read_probe_clip(), make_silence(3), apply_low_pass(read_probe_clip())
    )
    line = json.loads(analyst("transcribe", path, "--router", router_directory, "--json").out)
    assert [segment["model_hash"] for segment in line["passages"]] == [route.hash for route in router.routes]
    assert line["text"].startswith(WATER) and len(line["words"]) > 9

    single_model_router = router.model_copy(
        update={"classifier": TreeEnsemble.from_constant(0), "routes": router.routes[:1]}
    )
    single_model_router.write(tmp_path / "single")
    unknown_model_options = ("--router", tmp_path / "single", "--model", WHISPER)
    assert "not fitted with" in analyst("transcribe", path, *unknown_model_options, status=2).err
    evaluation = json.loads(
        analyst("evaluate", corpus_directory, *unknown_model_options, "--clean-only", "--json").out
    )
    assert [model["name"] for model in evaluation["models"]] == [WHISPER, str(tmp_path / "single")]

    router.routes[0].hash = "0"
    router.write(router_directory)
    assert "Fit the router again" in analyst("transcribe", path, "--router", router_directory, status=2).err


def test_router_with_a_cycle_or_an_invalid_index_is_rejected(tmp_path):
    findings, classifier = select_classifier(
        list(generate_examples(is_separable=True, speaker_count=8)), ["A", "B"]
    )
    routes = [{"model": name, "hash": name} for name in "AB"]
    content = Router(findings=findings, routes=routes, denoise=False, classifier=classifier).model_dump()
    tree = TreeEnsemble.from_constant(0).trees[0].model_dump()
    for change in ({"left": [0], "right": [0]}, {"choice": [2]}, {"feature": [FEATURE_COUNT]}):
        (tmp_path / Router.FILE).write_text(json.dumps(content | {"classifier": {"trees": [tree | change]}}))
        with pytest.raises(UserError, match="corrupt"):
            Router.read(tmp_path)
