import numpy as np
import pytest

from fl_app.scoring.confidence_interval import compute_ratio_interval


def test_the_interval_matches_a_naive_bootstrap():
    rng = np.random.default_rng(1)
    words = rng.integers(0, 30, 200)
    errors = rng.binomial(words + 1, rng.beta(1, 5, 200))
    indices = rng.integers(0, 200, (20_000, 200))
    expected = np.quantile(errors[indices].sum(1) / words[indices].sum(1), [0.025, 0.975])
    assert compute_ratio_interval(errors.tolist(), words.tolist()) == pytest.approx(expected, abs=0.002)


@pytest.mark.parametrize(("errors", "words"), [([], []), ([1], [5]), ([1, 2], [0, 0])])
def test_there_is_no_interval_without_two_units_with_words(errors, words):
    assert compute_ratio_interval(errors, words) is None


@pytest.mark.parametrize("speaker_count", [5, 12, 60])
def test_a_paired_interval_has_95_percent_coverage(speaker_count):
    """Speakers differ in word count, in error rate, and in the difference between the two models."""
    rng, trial_count, covered_count = np.random.default_rng(speaker_count), 3000, 0
    for _ in range(trial_count):
        words = np.ceil(rng.lognormal(4.5, 0.6, speaker_count)).astype(int)
        shared = rng.binomial(words, rng.beta(2, 8, speaker_count))
        first, second = (shared + rng.binomial(words, rng.beta(2, b, speaker_count)) for b in (38, 23))
        low, high = compute_ratio_interval((first - second).tolist(), words.tolist(), draws=500)
        covered_count += low <= 2 / 40 - 2 / 25 <= high
    print(f"{speaker_count} speakers: {covered_count / trial_count:.1%}")
    assert covered_count / trial_count == pytest.approx(0.95, abs=0.015)


def test_zero_errors_in_few_words_give_a_wide_interval():
    low, high = compute_ratio_interval([0] * 6, [10] * 6)
    assert low == pytest.approx(-0.05, abs=0.001) and high == pytest.approx(0.05, abs=0.001)
