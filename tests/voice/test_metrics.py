"""The metrics, against lir and scikit-learn."""

from unittest.mock import Mock

import numpy as np
import pytest
from lir.algorithms.bayeserror import elub
from lir.data.models import LLRData
from lir.metrics import cllr, cllr_min
from lir.plotting import tippett
from scipy.optimize import brentq
from scipy.stats import norm
from sklearn.metrics import precision_recall_fscore_support, roc_curve

from fl_app.voice import metrics
from fl_app.voice.calibration import build_design_matrix, fit_calibration
from fl_app.voice.metrics import RankedTrials, compute_lr_bounds, generate_bootstrap_weights
from fl_app.voice.validation_metrics import sweep_thresholds


def draw_trials(seed):
    """Return random ratios and labels. Odd seeds have many ties."""
    rng = np.random.default_rng(seed)
    is_same = np.repeat([True, False], rng.integers(5, 300, 2))
    ratios = rng.normal(rng.uniform(0, 3) * np.where(is_same, 1, -1), rng.uniform(0.5, 2))
    return ratios.round(1 if seed % 2 else 9), is_same


@pytest.mark.parametrize("seed", range(20))
def test_metrics_match_lir_and_scikit_learn(seed):
    ratios, is_same = draw_trials(seed)
    reference = LLRData(features=ratios, labels=is_same.astype(int))
    alarms, hits, _ = roc_curve(is_same, ratios, drop_intermediate=False)
    indices = np.arange(len(hits))
    crossing = brentq(lambda x: np.interp(x, indices, 1 - hits - alarms), 0, indices[-1])
    expected = [np.interp(crossing, indices, alarms), cllr(reference), cllr_min(reference)]
    assert RankedTrials(ratios, is_same).compute_metrics() == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("gap", [0.5, 1, 2])
def test_the_eer_is_where_the_tippett_curves_of_lir_cross(gap):
    """lir has no EER function."""
    is_same, axes = np.arange(8000) < 2000, Mock()
    ratios = np.random.default_rng(0).normal(np.where(is_same, gap, -gap), np.where(is_same, 1, 1.5))
    tippett(LLRData(features=ratios, labels=is_same.astype(int)), plot_type=2, ax=axes)
    missed, passed = (call.args for call in axes.plot.call_args_list)
    crossing = brentq(lambda x: np.interp(x, *missed) - np.interp(x, *passed), -gap, gap)
    assert RankedTrials(ratios, is_same).compute_metrics()[0] == pytest.approx(
        np.interp(crossing, *missed) / 100, abs=0.002
    )


@pytest.mark.parametrize("seed", range(20))
def test_bounds_match_lir_for_independent_trials(seed):
    ratios, is_same = draw_trials(2 * seed)
    actual = compute_lr_bounds(ratios, is_same, is_same.sum(), (~is_same).sum())
    assert actual == pytest.approx(
        elub(LLRData(features=ratios.copy(), labels=is_same.astype(int))), abs=0.0101
    )


def test_more_clips_of_the_same_speakers_do_not_widen_the_bounds():
    ratios, is_same = np.tile([8.0, -8.0], 5000), np.tile([True, False], 5000)
    low, high = compute_lr_bounds(ratios, is_same, speaker_count=10, pair_count=45)
    assert -np.log10(11) < low < -0.9
    assert 1.5 < high < np.log10(46)
    assert compute_lr_bounds(-ratios, is_same, speaker_count=10, pair_count=45) == (0, 0)


def test_a_weight_counts_as_repeats():
    ratios, is_same = draw_trials(3)
    counts = np.random.default_rng(0).integers(0, 4, len(ratios))
    repeated = RankedTrials(ratios.repeat(counts), is_same.repeat(counts)).compute_metrics()
    assert RankedTrials(ratios, is_same).compute_metrics(counts) == pytest.approx(repeated)


def test_intervals_by_speaker_cover_the_truth_where_those_by_trial_would_not(monkeypatch):
    monkeypatch.setattr(metrics, "BOOTSTRAP_DRAW_COUNT", 100)
    known, questioned = np.indices((30, 30)).reshape(2, -1)
    known, questioned = (np.append(side, np.arange(30).repeat(30)) for side in (known, questioned))
    is_same, rng, covered_count = known == questioned, np.random.default_rng(0), 0
    for _ in range(40):  # All same-speaker trials of one speaker have the same ratio.
        ratios = np.where(is_same, rng.normal(1, 1, 30)[known], rng.normal(-1, 1, len(known)))
        ranked = RankedTrials(ratios, is_same)
        low, high = np.quantile(
            [ranked.compute_metrics(weights)[0] for weights in generate_bootstrap_weights(known, questioned)],
            (0.025, 0.975),
        )
        covered_count += low <= norm.cdf(-1) <= high
    assert covered_count >= 33


@pytest.mark.filterwarnings("error")  # A validation fits about a thousand calibrations, and would print each.
def test_calibration_finds_the_true_ratio_whatever_the_mix_of_trials():
    rng = np.random.default_rng(0)
    is_same, length_s = rng.random(30000) < 0.1, rng.choice([3.0, 30.0], 30000)
    gap = np.where(length_s == 3, 1, 2)
    scores = rng.normal(gap * is_same, 1)
    rows = build_design_matrix(scores[:, None], length_s, length_s)
    truth = (norm.logpdf(scores, gap) - norm.logpdf(scores)) / np.log(10)
    assert np.abs(rows @ fit_calibration(rows, is_same, speaker_count=1000) - truth).mean() < 0.03


def test_the_threshold_sweep_matches_scikit_learn():
    ratios, is_same = draw_trials(1)
    for row in sweep_thresholds(ratios, is_same, impostors=np.array([-1, 0.5, 0.5, 3])):
        passes = ratios >= row.log10_lr
        reference = precision_recall_fscore_support(is_same, passes, average="binary", zero_division=0)
        assert (row.precision or 0, row.recall, row.f1) == pytest.approx(reference[:3])
        assert row.impostors_passed == np.select([row.log10_lr <= x for x in (-1, 0.5, 3)], [1, 0.75, 0.25])
