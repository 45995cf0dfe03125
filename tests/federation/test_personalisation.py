"""Personalised models: the federated model, trained further at one site."""

import logging

import pytest
from pydantic import ValidationError

from fl_app.errors import RunError
from fl_app.federation.site.training_session import TrainingSession
from fl_app.models.hashing import hash_tensors
from tests.federation.harness import make_tiny_job

JOB = make_tiny_job(trains="federated personalised", personalisation={"epochs": 3, "learning_rate": 0.001})


def test_each_site_continues_from_the_federated_model_and_sends_no_weights(federate, corpora):
    federation = federate(dummy=corpora[4], allow_model_release=True)
    report = federation.run(JOB)
    assert report.is_complete and not federation.list_traffic("release")
    assert "no model of its own" in report.nodes["dummy"].reasons["personalised"]

    equivalent_job = make_tiny_job({"epochs": 3, "learning_rate": 0.001}, rounds=1)
    session = TrainingSession(equivalent_job, federation.settings["b"], logging.getLogger())
    session.load_dataset(lambda _: None)
    store, scores = federation.get_store("b", JOB), report.nodes["b"].models
    randomness = federation.get_randomness("b", JOB, "personalised", resamples=False)
    expected = hash_tensors(
        session.train_round(store.load_model_weights("federated").tensors, {}, 1, randomness, lambda _: None)[
            0
        ]
    )
    assert expected == store.load_model_weights("personalised").hash == scores["personalised"].weights_hash
    assert scores["federated"].weights_hash == report.rounds[-1].weights_hash != expected


def test_a_job_without_personalisation_has_no_personalised_score(federate):
    assert "personalised" not in federate().run(make_tiny_job(rounds=1)).nodes["a"].models


def test_max_epochs_applies_to_personalisation(federate):
    with pytest.raises(RunError, match="max_epochs"):
        federate(max_epochs=2).run(JOB)


@pytest.mark.parametrize("changes", [{"trains": "personalised site"}, {"personalisation": {"epochs": 1}}])
def test_settings_without_effect_are_rejected(changes):
    with pytest.raises(ValidationError, match="to `trains`"):
        make_tiny_job(**changes)
