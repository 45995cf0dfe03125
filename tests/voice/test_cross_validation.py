"""Nothing fitted on a speaker affects that speaker's trials."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.mixture import GaussianMixture

from fl_app.errors import UserError
from fl_app.voice import background_model
from fl_app.voice.cross_validation import cross_validate
from fl_app.voice.features import VoiceFeatures
from fl_app.voice.metrics import RankedTrials
from fl_app.voice.scorers import GmmUbm
from fl_app.voice.speakers import ValidationSpeaker
from fl_app.voice.trials import Impostor, Trials, make_trial_blocks


@pytest.fixture(autouse=True)
def small_mixtures(monkeypatch):
    monkeypatch.setattr(background_model, "_COMPONENT_COUNTS", {"formants": 2})


def make_side(voice, rng):
    frames = {"formants": 40, "embedding": 1}
    by_system = {name: list(rng.normal(voice, 0.5, (2, count, len(voice)))) for name, count in frames.items()}
    return {"recorded": VoiceFeatures([3.0, 3.0], 8000, {}, by_system)}


def make_speakers(count, seed=0, groups=2):
    rng = np.random.default_rng(seed)
    return [
        ValidationSpeaker(
            f"s{index}", "female", str(index % groups), "", (make_side(voice, rng), make_side(voice, rng))
        )
        for index, voice in enumerate(rng.normal(size=(count, 6)))
    ]


def run_cross_validation(speakers, background_speakers=(), impostors=()):
    return cross_validate(
        speakers, background_speakers, make_trial_blocks(speakers, impostors, "recorded"), "recorded"
    )


@pytest.mark.parametrize("background_speakers", [[], make_speakers(4, seed=1)], ids=["own", "outside"])
def test_no_trial_is_scored_or_calibrated_by_anything_fitted_on_its_speakers(background_speakers):
    """Replacing one side changes anything fitted on the speaker, but no trial of the other side."""
    speakers, rng = make_speakers(14), np.random.default_rng(2)
    impostors = [Impostor(index, make_side(np.zeros(6), rng)) for index in range(14)]
    before = run_cross_validation(speakers, background_speakers, impostors)
    trials = before.trials
    for index, side_index in [(0, 0), (1, 1), (2, 1), (5, 0), (13, 1)]:
        sides = list(speakers[index].sides)
        sides[side_index] = make_side(np.full(6, 5.0), rng)
        changed = [
            replace(speaker, sides=sides) if speaker is speakers[index] else speaker for speaker in speakers
        ]
        is_known, is_questioned = trials.known == index, (trials.questioned == index) & ~trials.is_impostor
        is_other_side = is_known & ~is_questioned if side_index else is_questioned & ~is_known
        assert is_other_side.sum() > 20
        for name, after in run_cross_validation(changed, background_speakers, impostors).log10_lrs.items():
            has_changed = after != before.log10_lrs[name]
            assert not has_changed[is_other_side].any()
            assert has_changed[~is_known & ~is_questioned].mean() > 0.5


def test_impostors_change_no_other_trial():
    speakers = make_speakers(12)
    without_impostor, with_impostor = (
        run_cross_validation(speakers),
        run_cross_validation(speakers, impostors=[Impostor(0, speakers[1].sides[0])]),
    )
    assert with_impostor.log10_lrs["fused"][~with_impostor.trials.is_impostor] == pytest.approx(
        without_impostor.log10_lrs["fused"], abs=1e-9
    )
    assert (
        RankedTrials(without_impostor.log10_lrs["fused"], without_impostor.trials.is_same).compute_metrics()[
            1
        ]
        < 0.4
    )


def test_speakers_who_do_not_differ_give_no_evidence():
    rng = np.random.default_rng(0)
    identical_speakers = [
        replace(speaker, sides=[make_side(np.zeros(6), rng) for _ in "ab"]) for speaker in make_speakers(36)
    ]
    result = run_cross_validation(identical_speakers)
    eer, cllr, _ = RankedTrials(result.log10_lrs["fused"], result.trials.is_same).compute_metrics()
    assert eer > 0.4
    assert 0.97 < cllr < 1.2


def test_pairs_are_matched_and_grow_linearly_with_the_speakers():
    speakers = make_speakers(200, groups=3)
    trials = Trials.from_blocks(make_trial_blocks(speakers, [], "recorded"))
    assert (trials.known % 3 == trials.questioned % 3).all()
    assert trials.speaker_count == 200
    assert 200 * 7 < trials.pair_count <= 200 * 19 / 2


def test_groups_of_one_speaker_are_rejected():
    with pytest.raises(UserError, match="too few speakers of one gender and age group"):
        run_cross_validation(make_speakers(12, groups=12))


def test_map_adaptation_matches_the_textbook_formula():
    rng = np.random.default_rng(0)
    mixture = GaussianMixture(4, covariance_type="diag", random_state=0).fit(rng.normal(size=(500, 3)))
    frames = rng.normal(0.5, 1, (60, 3))
    responsibilities = mixture.predict_proba(frames)
    counts = responsibilities.sum(0)[:, None]
    adaptation = counts / (counts + 16)
    model = GmmUbm(mixture.weights_, mixture.means_, mixture.covariances_, np.empty((0, 12)))
    expected = adaptation * (responsibilities.T @ frames) / counts + (1 - adaptation) * mixture.means_
    assert model.adapt_means(frames) == pytest.approx(expected)
