"""The sets of utterances that a site lets jobs use."""

import random
import shutil
from collections import Counter

import pytest

from fl_app.federation.protocol.error_codes import ErrorCode
from fl_app.federation.protocol.job import DataLimits
from fl_app.federation.protocol.replies import ErrorReply, round_coarsely
from fl_app.federation.protocol.requests import PrepareRequest
from fl_app.federation.site.corpus_rows import read_rows
from fl_app.federation.site.model_comparison import _admit_groups
from fl_app.federation.site.randomness import TrainingRandomness
from fl_app.federation.site.selection import MinimumSize, SelectionHistory, restrict_to_blocks, round_limits
from fl_app.federation.site.selection_check import predict_selection_conflict
from fl_app.scoring.speaker_statistics import SpeakerGroup
from tests.federation.harness import make_tiny_job
from tests.tiny import generate_sentences, synthesize_speech, write_corpus, write_split


@pytest.mark.parametrize(
    ("key", "requested", "expected"),
    [
        ("max_train_minutes", 0.001, 1),
        ("max_train_minutes", 20, 20),
        ("max_train_minutes", 29.99, 20),
        ("max_test_minutes", 4.5, 4),
        ("max_test_minutes", 12345, 10000),
        ("max_clip_s", 0.1, 5),
        ("max_clip_s", 29.9, 20),
        ("max_clip_s", 120, 120),
        ("validation_share", 0, 0),
        ("validation_share", 1e-9, 0.01),
        ("validation_share", 0.06, 0.05),
    ],
)
def test_limits_are_rounded_to_the_grid(key, requested, expected):
    assert getattr(round_limits(DataLimits(**{key: requested})), key) == expected


@pytest.mark.parametrize("seed", range(30))
def test_no_sequence_of_requests_isolates_a_small_block(seed):
    generator = random.Random(seed)
    corpus = {f"utterance-{index}": f"speaker-{generator.randrange(8)}" for index in range(120)}
    minimum, used_sets = MinimumSize(10, 3), []
    for _ in range(8):
        base = generator.choice([corpus, *used_sets])
        toggled = set(generator.sample(sorted(corpus), generator.choice([0, 1, 3, 15, 50])))
        candidate = {key: speaker for key, speaker in corpus.items() if (key in base) != (key in toggled)}
        used_sets.append(restrict_to_blocks(candidate, used_sets, minimum))
        assert used_sets[-1].keys() <= candidate.keys()
    blocks = {}
    for key, speaker in corpus.items():
        blocks.setdefault(tuple(key in used for used in used_sets), {})[key] = speaker
    blocks.pop((False,) * len(used_sets), None)
    assert blocks and all(len(block) >= 10 for block in blocks.values())
    assert all(len(set(used.values())) >= 3 for used in used_sets if used)


def test_a_set_that_was_used_before_is_allowed_unchanged():
    first = {str(index): str(index) for index in range(40)}
    smaller = restrict_to_blocks(dict(list(first.items())[:39]), [first], MinimumSize(10))
    assert len(smaller) == 30
    assert restrict_to_blocks(first, [first, smaller], MinimumSize(10)) == first
    assert restrict_to_blocks(first | {"new": "new"}, [first, smaller], MinimumSize(10)) == first


def prepare_node(federation, **settings):
    return federation.create_node("a", make_tiny_job({"layers": 0}, **settings)).handle_request(
        PrepareRequest()
    )


def test_an_alphabet_cannot_drop_one_utterance(federate, tmp_path):
    write_split(tmp_path / "corpus/train", generate_sentences(0, 29) | {"rare.wav": "bad zed"})
    write_split(tmp_path / "corpus/test", generate_sentences(1, 10))
    federation = federate([tmp_path / "corpus"], default_policy=True)
    with_z, without_z = (
        prepare_node(federation, language="other", letters=letters).speech
        for letters in ("abcdefz", "abcdef")
    )
    assert (with_z.train.utterances, without_z.train.utterances) == (30, 20)
    assert without_z.train.unusable == {} and (with_z.withheld, without_z.withheld) == (0, 10)
    assert prepare_node(federation, language="other", letters="abcdef").speech == without_z


@pytest.mark.parametrize(("train_count", "test_count"), [(12, 9), (9, 12)])
def test_a_part_below_the_minimum_is_rejected(federate, tmp_path, train_count, test_count):
    federation = federate(
        [write_corpus(tmp_path / "corpus", 0, train_count, test_count)], default_policy=True
    )
    assert prepare_node(federation) == ErrorReply(code=ErrorCode.MIN_UTTERANCES)


def test_a_training_loss_over_few_utterances_is_not_sent(federate, tmp_path):
    sites = [write_corpus(tmp_path / str(count), count, count, 10) for count in (10, 11, 60)]
    report = federate(sites, default_policy=True).run(make_tiny_job({"layers": 0}, rounds=1))
    losses = {name: contributor.loss for name, contributor in report.rounds[0].roster.items()}
    assert losses["a"] is None and losses["c"] == round_coarsely(losses["c"]) > 0


def test_losses_are_rounded_to_a_coarse_grid():
    assert len(Counter(round_coarsely(100 + index / 10) for index in range(100))) <= 6
    assert all(abs(round_coarsely(value) / value - 1) < 0.017 for value in (1e-4, 0.3, 101, 5e6))


def test_a_group_is_withheld_if_it_is_small_or_nearly_one_of_an_earlier_run(tmp_path):
    keys = [str(index) for index in range(60)]

    def admit(run_id, test_count, *members):
        history = SelectionHistory(tmp_path, run_id)
        history.select("test", {key: key for key in keys[:test_count]}, MinimumSize(10))
        groups = [SpeakerGroup("gender", "female", 5, list(indices)) for indices in members]
        return [len(group.utterance_indices) for group in _admit_groups(groups, keys, history, 10)]

    assert admit("first", 40, range(9), range(32), range(20)) == [20]
    assert admit("first", 40, range(20)) == [20]
    assert admit("second", 60, [*range(20), 59], [*range(20), *range(50, 60)]) == [30]


def test_recordings_of_one_new_speaker_join_a_corpus():
    first = {str(index): str(index % 8) for index in range(40)}
    grown = first | {f"new-{index}": "newcomer" for index in range(10)}
    assert restrict_to_blocks(grown, [first], MinimumSize(10, 3)) == grown


def test_a_language_cannot_isolate_the_utterance_with_a_number(federate, tmp_path):
    write_split(tmp_path / "corpus/train", generate_sentences(0, 10))
    write_split(
        tmp_path / "corpus/test",
        generate_sentences(1, 29) | {"number.wav": ("bad 417", synthesize_speech("bad cab"))},
    )
    federation = federate([tmp_path / "corpus"], default_policy=True)
    english, german, french = (
        prepare_node(federation, language=language).speech for language in ("en", "de", "fr")
    )
    assert (english.test.utterances, german.test.utterances) == (30, 20)
    assert german.test_fingerprint == french.test_fingerprint


def test_jobs_that_send_no_weights_cannot_divide_a_corpus_without_limit(federate, tmp_path):
    federation = federate([write_corpus(tmp_path / "corpus", 0, 100, 10)], default_policy=True)
    replies = [
        prepare_node(federation, name=name, trains="site", data={"validation_share": fraction})
        for name, fraction in zip("abcdef", (0, 0.1, 0.2, 0.5, 0.5, 0.5), strict=True)
    ]
    assert [reply.kind for reply in replies] == ["prepared"] * 6
    assert prepare_node(federation, trains="site", data={"max_train_minutes": 1}) == ErrorReply(
        code=ErrorCode.APPROVAL
    )


@pytest.mark.parametrize("seed", range(10))
def test_a_resample_keeps_the_minimum_of_distinct_utterances(seed):
    drawn = TrainingRandomness(seed, resamples=True).draw_examples(range(10), 1, range(1, 10), 8)
    assert len(drawn) == 10 and len(set(drawn[1:])) >= 8


def test_a_small_corpus_that_loses_one_utterance_is_rejected_until_it_is_restored(federate, tmp_path):
    corpus = write_corpus(tmp_path / "corpus", 0, 14, 10)
    federation = federate([corpus], default_policy=True)
    before = prepare_node(federation).speech
    moved = (corpus / "train/0-3.wav").rename(tmp_path / "0-3.wav")
    assert prepare_node(federation) == ErrorReply(code=ErrorCode.SELECTION_CONFLICT)
    moved.rename(corpus / "train/0-3.wav")
    assert prepare_node(federation).speech == before


def test_a_small_test_part_is_not_reported_as_a_conflict_when_the_validation_part_is_dropped(
    federate, tmp_path
):
    corpus = write_corpus(tmp_path / "corpus", 0, 60, 10)
    federation, smaller_validation = federate([corpus], default_policy=True), {"validation_share": 0.1}
    assert prepare_node(federation, data={"validation_share": 0.2}).speech.validation.utterances > 10
    assert prepare_node(federation, data=smaller_validation).speech.validation.utterances == 0
    shutil.rmtree(corpus / "test")
    write_split(corpus / "test", generate_sentences(7, 5))
    assert prepare_node(federation, data=smaller_validation) == ErrorReply(code=ErrorCode.MIN_UTTERANCES)
    logs = federation.directory.glob("a/runs/*/site.log")
    assert any("The test part has 5 utterances" in path.read_text() for path in logs)


@pytest.mark.parametrize(
    ("part", "kind", "count", "is_rejected"),
    [
        ("train", "training", 14, True),
        ("test", "test", 14, True),
        ("train", "training", 25, False),
        ("test", "test", 25, False),
    ],
)
def test_a_selection_conflict_is_predicted_without_writing(
    federate, tmp_path, part, kind, count, is_rejected
):
    corpus = write_corpus(tmp_path / "corpus", 0, count, count)
    federation = federate([corpus], default_policy=True)
    settings = federation.settings["a"]

    def predict_conflict():
        files_before = {path: path.stat().st_mtime_ns for path in federation.directory.rglob("*")}
        rows = read_rows(settings.all_corpora, None, test_only=False)[part == "test"]
        message = predict_selection_conflict(settings, kind, rows)
        assert {path: path.stat().st_mtime_ns for path in federation.directory.rglob("*")} == files_before
        return message

    assert predict_conflict() is None
    assert prepare_node(federation).kind == "prepared"
    assert predict_conflict() is None
    min(corpus.glob(f"{part}/*.wav")).unlink()
    assert (f"The {kind} part differs" in (predict_conflict() or "")) == is_rejected
    assert (prepare_node(federation) == ErrorReply(code=ErrorCode.SELECTION_CONFLICT)) == is_rejected
