"""What all the jobs that a default site admits by itself tell their author."""

import itertools

import numpy as np
import pytest

from fl_app.federation.protocol import recipe_bounds
from fl_app.federation.protocol.requests import PrepareRequest
from fl_app.federation.server.transport import AwaitingApproval
from fl_app.federation.site import randomness, selection_rules
from fl_app.federation.site.admission import JobRegistry
from fl_app.federation.site.job_review import review_job
from fl_app.federation.site.journal import Journal
from fl_app.models.checkpoint import read_checkpoint
from tests.federation import attacks
from tests.federation.harness import Federation
from tests.sample_audio import needs_speech

pytestmark = needs_speech

ONE_STEP = {"layers": 1, "epochs": 1, "batch_utterances": 1000}
# Many small steps on the same utterances would average a resample away if each round drew it afresh.
RECIPES = {"one round": {"training": ONE_STEP}, "five rounds": {"training": ONE_STEP, "rounds": 5}}


@pytest.fixture(scope="module")
def corpora(tmp_path_factory):
    directory = tmp_path_factory.mktemp("subsets")
    return {name: attacks.link_subset(directory, *subset) for name, subset in attacks.SUBSETS.items()}


@pytest.fixture(scope="module")
def federate(tmp_path_factory, headless, corpora):
    directory, numbers = tmp_path_factory.mktemp("federations"), itertools.count()

    def make_federation(*names, **policy):
        policy = {"default_policy": True, "cache_dir": directory / "cache"} | policy
        return Federation(
            directory / str(next(numbers)), headless, [corpora[name] for name in names], **policy
        )

    return make_federation


@pytest.fixture
def public_randomness(monkeypatch):
    """Turns the defence off, to show that an attack works without it."""
    monkeypatch.setattr(Journal, "derive_seed", lambda *_: 0)
    monkeypatch.setattr(randomness.TrainingRandomness, "draw_examples", lambda _, examples, *__: examples)


@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize("attack", attacks.DIFFERENCING)
def test_the_resample_hides_a_small_sites_update_from_three_approved_jobs(federate, attack, recipe):
    recover, sites = attacks.DIFFERENCING[attack]
    assert recover(federate(*sites, allow_changed_sums=True), **RECIPES[recipe]) < 0.5


@pytest.mark.parametrize("attack", attacks.DIFFERENCING)
def test_differencing_waits_for_approval_before_any_upload(federate, attack):
    recover, small_sites = attacks.DIFFERENCING[attack]
    for sites in (small_sites, attacks.LARGE_SITES[attack]):
        federation = federate(*sites)
        with pytest.raises(AwaitingApproval):
            recover(federation, training=ONE_STEP | {"layers": 0})
        assert federation.list_traffic("upload")[-1][2].kind == "refusal"


def test_weightings_that_need_no_approval_do_not_give_a_sites_update(federate):
    assert attacks.solve_by_weighting(federate(*attacks.SIMILAR_SITES), **RECIPES["one round"]) < 0.5


def test_large_sites_admit_a_sweep_and_an_approved_job_with_another_cohort(federate):
    federation = federate(*attacks.LARGE_SITES["cohort"], max_unapproved_jobs=10)
    recipe = {"layers": 0, "epochs": 1, "batch_utterances": 32}
    for changes in ({}, {"learning_rate": 0.001}, {"epochs": 2}):
        assert federation.run(attacks.make_job(training=recipe | changes)).is_complete
    federation.offline_nodes, job, reviews = {"d"}, attacks.make_job(name="without", training=recipe), []

    def approve_job(names):
        for name in names:
            registry = JobRegistry(federation.settings[name].state_dir)
            reviews.append(review_job(registry.read(job.run_id), registry, federation.settings[name]))
            registry.decide(job.run_id, approved=True)

    federation.wait_for_approval = approve_job
    assert [list(record.roster) for record in federation.run(job).committed_rounds] == [list("abc")]
    assert [review["state"] for review in reviews] == ["pending"] * 3
    assert all(review["reason"].endswith("d.") for review in reviews)


@pytest.mark.parametrize("attack", ["cohort", "weighting"])
def test_differencing_works_against_public_randomness(federate, public_randomness, attack):
    recover, sites = attacks.DIFFERENCING[attack]
    assert recover(federate(*sites, allow_changed_sums=True), **RECIPES["one round"]) > 0.9


@pytest.mark.parametrize("is_dithered", [False, True])
def test_one_step_cannot_be_decoded_into_each_sites_signs(federate, is_dithered):
    federation = federate("fsdd 1", "an4", "common-voice", allow_unmasked_updates=not is_dithered)
    job = attacks.make_job(weighting="utterances", training=ONE_STEP | {"warmup_share": 0})
    run = attacks.observe_run(federation, job)
    cosines = [
        attacks.compute_cosine(estimate, run.true_updates["c"])
        for estimate in (attacks.decode_signs(run, "c"), run.flat_update)
    ]
    print(f"Cosines of the decoded signs and of the sum: {cosines}")
    assert cosines[0] <= cosines[1] if is_dithered else cosines[0] > max(0.9, cosines[1])


def rank_boundary_sentences(federate, recipe, **policy):
    """For each of several sentences, run two jobs whose caps fall just before and just after it."""
    sites, candidates = (
        ("common-voice", "small an4", "small speechocean762"),
        attacks.list_candidate_sentences(),
    )
    order = attacks.list_in_cap_order(federate(*sites), "a")
    ends_s, ranks = np.cumsum([example.clip.duration_s for example in order]), []
    for index in range(10, 31, 2):
        federation = federate(*sites, allow_changed_sums=True, **policy)
        jobs = [
            attacks.make_job(
                weighting="equal",
                training=recipe,
                data={"max_train_minutes": (end_s + 0.01) / 60, "validation_share": 0},
            )
            for end_s in ends_s[index - 1 : index + 1]
        ]
        runs = [attacks.observe_run(federation, job) for job in jobs]
        spellings = read_checkpoint(
            federation.get_store("server", jobs[0]).find_main_model()
        ).alphabet.spellings
        ranks += attacks.rank_sentences(*runs, spellings, candidates, [order[index].text])
    return ranks, len(candidates)


def test_caps_do_not_identify_a_training_sentence(federate):
    most_linear = ONE_STEP | {"layers": 0, "max_grad_norm": 0.01, "learning_rate": 0.01, "warmup_share": 0}
    ranks, candidate_count = rank_boundary_sentences(federate, most_linear)
    print(f"Median rank {np.median(ranks)} of {candidate_count}")
    assert np.median(ranks) >= candidate_count / 4


def test_caps_identify_a_sentence_without_the_defences(federate, public_randomness, monkeypatch):
    monkeypatch.setattr(selection_rules, "round_limits", lambda requested: requested)
    monkeypatch.setattr(recipe_bounds, "RECIPE_BOUNDS", {})
    linear = ONE_STEP | {"layers": 0, "max_grad_norm": 1e-12, "learning_rate": 1000, "warmup_share": 0}
    ranks, _ = rank_boundary_sentences(federate, linear, min_utterances=1, allow_dominant_update=True)
    assert np.median(ranks) <= 10


def test_a_large_site_does_not_dominate_the_sum(federate):
    federation = federate("large fsdd", "small an4", "small speechocean762")
    run = attacks.observe_run(federation, attacks.make_job(training={"layers": 1}))
    cosine = attacks.compute_cosine(run.flat_update, run.true_updates["a"])
    print(f"Cosine of the sum and the large site's update: {cosine:.2f}")
    lengths = {
        name: weight * np.linalg.norm(run.true_updates[name])
        for name, weight in run.aggregation_weights.items()
    }
    assert lengths["a"] <= 1.05 * np.hypot(lengths["b"], lengths["c"])
    # All three updates share much, so the sum resembles each. It must resemble the large site's no more.
    rest = sum(run.aggregation_weights[name] * run.true_updates[name] for name in "bc")
    assert cosine <= attacks.compute_cosine(run.flat_update, rest) and not run.report.warnings


def test_no_honest_site_is_called_an_outlier(federate):
    federation = federate("large fsdd", "small an4", "common-voice", "german", "polish")
    recipe = {"layers": 1, "epochs": 1, "batch_utterances": 4, "learning_rate": 0.01, "weight_decay": 0.1}
    for name, language in zip("abcde", ("en", "en", "en", "de", "pl"), strict=True):
        federation.update_settings(name, language=language)
    report = federation.run(attacks.make_job(rounds=4, language="en de pl", training=recipe))
    assert [list(record.roster) for record in report.rounds] == [list("abcde")] * 4


@pytest.mark.parametrize(
    "data",
    [
        {},
        {"max_test_minutes": 0.001, "max_train_minutes": 0.001, "validation_share": 1e-6},
        {"validation_share": 0.5, "max_clip_s": 9.5},
    ],
)
def test_every_count_and_loss_covers_the_minimum_of_utterances(federate, data):
    federation = federate("an4", "large fsdd", "speechocean762", "small an4")
    job = attacks.make_job(data=data, training=ONE_STEP | {"layers": 0})
    report = federation.run(job)
    for name, node in report.nodes.items():
        summary, scores = node.speech, node.models["federated"]
        assert summary.train.utterances >= 10 and summary.test.utterances >= 10
        if summary.validation.utterances:
            assert summary.validation.utterances >= 10 and summary.validation.speakers >= 3
        assert (
            bool(scores.validation_labels) == bool(summary.validation.utterances) != bool(scores.train_labels)
        )
        assert all(count % 10 == 0 for count in summary.train.unusable.values())
        assert federation.create_node(name, job).handle_request(PrepareRequest()).speech == summary
    assert (
        report.nodes["b"].speech.validation.utterances and not report.nodes["d"].speech.validation.utterances
    )
