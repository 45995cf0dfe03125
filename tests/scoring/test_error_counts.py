import random

import jiwer
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from rapidfuzz.distance import Levenshtein

from fl_app.scoring.error_counts import (
    ErrorCounts,
    align_words,
    count_character_errors,
    count_errors,
    count_errors_per_utterance,
)
from tests.sclite import needs_sclite, run_sclite


def test_each_kind_of_error_is_counted():
    assert count_errors(["a b c", "d e f", "g"], ["a x c", "d", "g h i j"]) == ErrorCounts(7, 1, 2, 3)


def test_counts_are_summed_before_dividing():
    counts = count_errors(["a b", ""], ["a b", "x"])
    assert (counts, counts.wer) == (ErrorCounts(2, 0, 0, 1), 0.5)


def test_no_reference_words_give_no_rate():
    assert count_errors([], []) == count_errors([""], [""]) == ErrorCounts(0, 0, 0, 0)
    assert count_errors([""], ["x"]) == ErrorCounts(0, 0, 0, 1)
    assert count_errors([""], ["x"]).wer is None


def test_lists_of_unequal_length_are_rejected():
    with pytest.raises(ValueError, match="0 references but 1 hypotheses"):
        count_errors([], ["a"])


SENTENCE = st.lists(st.sampled_from("abc"), max_size=6).map(" ".join)


@settings(derandomize=True, max_examples=50, deadline=None, database=None)
@given(SENTENCE, SENTENCE)
def test_every_word_is_accounted_for(reference, hypothesis):
    counts = count_errors([reference], [hypothesis])
    assert counts.words == len(reference.split())
    assert counts.words - counts.deletions + counts.insertions == len(hypothesis.split())


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(SENTENCE.filter(bool), SENTENCE)
def test_the_word_error_rate_equals_that_of_jiwer(reference, hypothesis):
    assert count_errors([reference], [hypothesis]).wer == pytest.approx(jiwer.wer(reference, hypothesis))


def count_aligned_errors(pairs):
    return ErrorCounts(
        words=sum(bool(reference) for reference, _ in pairs),
        substitutions=sum(all(pair) and pair[0] != pair[1] for pair in pairs),
        deletions=sum(not hypothesis for _, hypothesis in pairs),
        insertions=sum(not reference for reference, _ in pairs),
    )


@settings(derandomize=True, max_examples=500, deadline=None, database=None)
@given(*[st.lists(st.sampled_from("abcd"), max_size=12).map(" ".join)] * 2)
@example("be quiet for a moment", "be cars a full moment")
def test_the_alignment_has_every_word_and_the_reported_counts(reference, hypothesis):
    pairs = align_words(reference.split(), hypothesis.split())
    assert [word for word, _ in pairs if word] == reference.split()
    assert [word for _, word in pairs if word] == hypothesis.split()
    assert count_aligned_errors(pairs) == count_errors([reference], [hypothesis])


TEXT = st.text("ab é\u0301𝒳\t", max_size=12)


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(st.lists(st.tuples(TEXT, TEXT), max_size=3))
@example([])
@example([("", ""), ("", "ab"), (" a ", "")])
def test_character_errors_are_the_edit_distance_that_stored_runs_recorded(pairs):
    expected = sum(Levenshtein.distance(*pair) for pair in pairs)
    assert count_character_errors([pair[0] for pair in pairs], [pair[1] for pair in pairs]) == expected


@needs_sclite
def test_counts_equal_those_of_sclite(tmp_path):
    rng = random.Random(1)
    references, hypotheses = ["be quiet for a moment"], ["be cars a full moment"]
    for _ in range(450):
        words = [f"w{number}" for number in rng.sample(range(1000), rng.randint(0, 20))]
        hypothesis = [rng.choice([w, w, w, "x", "", f"{w} y"]) for w in words]
        references.append(" ".join(words))
        hypotheses.append(" ".join(" ".join(hypothesis).split()) if words else "z")
    assert count_errors_per_utterance(references, hypotheses) == run_sclite(tmp_path, references, hypotheses)
