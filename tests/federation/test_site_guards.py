"""The requests that a site rejects."""

import json
import logging

import numpy as np
import pytest

from fl_app.errors import RunError
from fl_app.federation.aggregation.cohort import Cohort
from fl_app.federation.host.initial_model import InitialModel
from fl_app.federation.protocol.error_codes import ErrorCode
from fl_app.federation.protocol.replies import ErrorReply, SignedStatement
from fl_app.federation.protocol.requests import (
    CompareRequest,
    LoadRequest,
    LocalTrainingRequest,
    PrepareRequest,
    ReleaseRequest,
    ResetRequest,
    ScoreRequest,
    TrainRequest,
    UnmaskRequest,
    UploadRequest,
)
from fl_app.federation.protocol.signatures import sign_message
from fl_app.federation.site.randomness import TrainingRandomness
from fl_app.federation.site.training_session import TrainingSession
from fl_app.models.hashing import hash_model_directory, hash_tensors
from tests.federation.harness import get_private_key, make_membership, make_tiny_job

JOB = make_tiny_job()


class ManualCoordinator:
    """Sends requests one at a time to four sites that have trained round 1."""

    def __init__(self, federation):
        self.federation = federation
        self.weights = InitialModel(JOB, federation.server_settings).load_weights().tensors
        self.nodes = {name: self.restart_node(name) for name in "abcd"}
        self.signed = {name: self.train(name).signed for name in "abcd"}

    def restart_node(self, name):
        node = self.federation.create_node(name, JOB)
        assert node.handle_request(PrepareRequest()).kind == "prepared"
        return node

    def train(self, name, round_number=1, weights=None):
        weights_hash = hash_tensors(weights or self.weights)
        return self.nodes[name].handle_request(
            TrainRequest(round=round_number, position=1, weights_hash=weights_hash, optimizer_round=0)
        )

    def upload(self, names, membership=None, **others):
        cohort = {name: self.signed[name] for name in names} | others
        return self.nodes["a"].handle_request(
            UploadRequest(roll=membership or self.federation.membership, roster=cohort, piece=0)
        )

    def unmask(self, names, round_number=1):
        cohort = Cohort(JOB, {name: self.signed[name] for name in names})
        return self.nodes["a"].handle_request(UnmaskRequest(round=round_number, roster_hash=cohort.hash))

    def forge_statement(self, signer, **changes):
        statement = self.signed["c"].statement.model_copy(update=changes)
        return SignedStatement(
            statement=statement, signature=sign_message(get_private_key(signer), statement)
        )


@pytest.fixture
def coordinator(federate, corpora):
    return ManualCoordinator(federate(4, dummy=corpora[4]))


BAD_ROSTER = ErrorReply(code=ErrorCode.BAD_ROSTER)


def test_forged_and_padded_cohorts_are_rejected(coordinator):
    swapped = coordinator.signed["c"].model_copy(
        update={"statement": coordinator.forge_statement("c", round_key="ab" * 32).statement}
    )
    assert coordinator.upload("ab", c=swapped) == BAD_ROSTER
    assert (
        coordinator.upload("ab", c=coordinator.forge_statement("server", round_key="ab" * 32)) == BAD_ROSTER
    )
    assert coordinator.upload("ab", dummy=coordinator.forge_statement("dummy")) == BAD_ROSTER
    assert coordinator.upload("ab", server=coordinator.forge_statement("server")) == BAD_ROSTER
    assert coordinator.upload("ab", c=coordinator.signed["b"]) == BAD_ROSTER
    assert (
        coordinator.upload(
            "ab", c=coordinator.forge_statement("c", round_key=coordinator.signed["b"].statement.round_key)
        )
        == BAD_ROSTER
    )
    assert coordinator.upload("ab", c=coordinator.forge_statement("c", job_hash="ab" * 32)) == BAD_ROSTER
    assert coordinator.upload("bcd") == BAD_ROSTER
    self_signed_membership = make_membership(
        coordinator.federation.roles | {"server": "site"}, signer="server"
    )
    assert (
        coordinator.upload("ab", self_signed_membership, server=coordinator.forge_statement("server"))
        == BAD_ROSTER
    )
    assert coordinator.upload("ab") == ErrorReply(code=ErrorCode.MIN_ROSTER)
    assert coordinator.upload("abc").kind == "update"


def test_a_replayed_round_key_is_rejected(coordinator):
    earlier_statements = dict(coordinator.signed)
    coordinator.signed = {name: coordinator.train(name, 2).signed for name in "abc"}
    assert coordinator.upload("ab", c=earlier_statements["c"]) == BAD_ROSTER
    assert coordinator.upload("bc", a=earlier_statements["a"]) == BAD_ROSTER
    assert coordinator.upload("abc").kind == "update"


def test_a_cohort_with_different_initial_weights_is_rejected(coordinator):
    other = coordinator.weights | {"lm_head.bias": coordinator.weights["lm_head.bias"] + 1}
    assert coordinator.train("c", weights=other) == ErrorReply(code=ErrorCode.WEIGHTS_DIFFER)
    coordinator.nodes["c"].handle_request(
        LoadRequest(piece=0, weights_hash=hash_tensors(other), payload=b"".join(other.values()))
    )
    assert coordinator.upload("ab", c=coordinator.train("c", weights=other).signed) == BAD_ROSTER


def test_a_membership_list_from_before_a_revocation_is_rejected(coordinator):
    without_d = make_membership(dict.fromkeys("abc", "site"), serial=2)
    assert coordinator.upload("abd", without_d) == BAD_ROSTER
    assert coordinator.upload("abc", without_d).kind == "update"
    assert coordinator.upload("abd") == BAD_ROSTER


def test_an_update_is_unmasked_for_one_cohort_only_even_after_a_restart(coordinator):
    assert coordinator.unmask("abcd") == ErrorReply(code=ErrorCode.BAD_REQUEST)
    assert coordinator.upload("abcd").payload != coordinator.upload("abc").payload
    seed = coordinator.unmask("abc")
    assert seed.kind == "mask_seed"
    for _ in range(2):
        assert coordinator.unmask("abc") == seed
        assert coordinator.unmask("abcd") == ErrorReply(code=ErrorCode.ALREADY_UNLOCKED)
        coordinator.nodes["a"] = coordinator.restart_node("a")
    assert coordinator.train("a") == ErrorReply(code=ErrorCode.ALREADY_UNLOCKED)


def test_training_again_after_unmasking_gives_another_update(coordinator):
    def get_update_hash(name, round_number):
        coordinator.train(name, round_number)
        return coordinator.nodes[name].pending_update.delta.hash

    assert get_update_hash("b", 2) == get_update_hash("b", 3)  # Site b has unmasked nothing.
    unmasked_hash = coordinator.nodes["a"].pending_update.delta.hash
    coordinator.upload("acd")
    coordinator.unmask("acd")
    assert len({unmasked_hash, get_update_hash("a", 2), get_update_hash("a", 3)}) == 3


def test_a_retry_differs_even_in_a_job_without_randomness(federate):
    job = make_tiny_job({"dropout": 0, "batch_utterances": 1000})
    session = TrainingSession(job, federate().settings["c"], logging.getLogger())
    session.load_dataset(lambda _: None)

    def compute_distance(seed):
        """Return the first layer's distance from the job seed's update, relative to that update's norm."""
        name = "wav2vec2.feature_projection.projection.weight"
        baseline, other = (
            session.train_round(
                session.weights.tensors, {}, 1, TrainingRandomness(value, resamples=True), lambda _: None
            )[0][name].copy()
            for value in (job.seed, seed)
        )
        return np.linalg.norm(other - baseline) / np.linalg.norm(baseline - session.weights.tensors[name])

    assert compute_distance(job.seed) == 0
    assert compute_distance(12345) > 0.1


def test_the_pooled_node_releases_no_model_trained_on_few_utterances(federate):
    federation = federate(pooled=True)
    federation.update_settings("pooled", min_round_utterances=3)
    with pytest.raises(RunError, match="pooled trained none: the rule `min_round_utterances`"):
        federation.run(make_tiny_job({"epochs": 0.1}, trains="pooled"))
    assert not federation.list_traffic("release")


def test_two_processes_cannot_unmask_one_update_in_two_rounds(coordinator):
    first, first_signed = coordinator.nodes["a"], coordinator.signed
    coordinator.upload("abcd")
    coordinator.nodes["a"] = coordinator.restart_node("a")
    coordinator.signed = {name: coordinator.train(name, 2).signed for name in "abc"}
    coordinator.upload("abc")
    assert coordinator.unmask("abc", 2).kind == "mask_seed"
    coordinator.nodes["a"], coordinator.signed = first, first_signed
    assert coordinator.unmask("abcd") == ErrorReply(code=ErrorCode.ALREADY_UNLOCKED)


def test_roles_and_the_round_limit_are_enforced(coordinator):
    coordinator.nodes["dummy"] = coordinator.restart_node("dummy")
    assert (
        coordinator.train("dummy")
        == coordinator.nodes["dummy"].handle_request(LocalTrainingRequest())
        == ErrorReply(code=ErrorCode.ROLE)
    )
    assert coordinator.train("a", JOB.max_round_number + 1) == ErrorReply(code=ErrorCode.MAX_ROUNDS)
    assert coordinator.nodes["a"].handle_request(LocalTrainingRequest()) == ErrorReply(
        code=ErrorCode.BAD_REQUEST
    )
    assert coordinator.nodes["a"].handle_request(ReleaseRequest(piece=0)) == ErrorReply(
        code=ErrorCode.MODEL_RELEASE
    )


@pytest.mark.parametrize(
    ("policy", "job", "rule"),
    [
        ({"max_rounds": 1}, {}, "max_rounds"),
        ({"max_epochs": 0.5}, {}, "max_epochs"),
        ({"models": []}, {}, "models"),
        ({}, {"updates": "fp32"}, "allow_unmasked_updates"),
        ({"min_roster": 4}, {}, "min_roster"),
        ({}, {"training": {"epochs": 0.3}}, "min_round_utterances"),
        ({}, {"data": {"validation_share": 0.5}}, "min_round_utterances"),
        ({}, {"language": "other", "letters": "abcde"}, "min_round_utterances"),
        (
            {"allow_model_release": True},
            {"trains": "site", "training": {"epochs": 0.1}},
            "min_round_utterances",
        ),
    ],
)
def test_an_error_reply_contains_only_the_name_of_the_rule(federate, policy, job, rule):
    federation = federate(allow_unmasked_updates=True)
    federation.update_settings("b", **{"allow_unmasked_updates": False, "min_round_utterances": 5} | policy)
    with pytest.raises(RunError, match=f"b.*: the rule `{rule}` in its site.yaml refuses this"):
        federation.run(make_tiny_job(**job))
    last = [reply for name, _, reply in federation.traffic if name == "b"][-1]
    assert last.model_dump() == {"kind": "refusal", "code": rule}


def test_an_approved_job_runs_only_if_the_model_has_the_pinned_hash(federate, headless):
    federation = federate(require_approval=True, approved_jobs=[JOB.hash])
    for pinned_hash, kind in ((hash_model_directory(headless), "prepared"), ("0" * 64, "refusal")):
        federation.update_settings("a", models=[{"name": "tiny", "folder": headless, "sha256": pinned_hash}])
        assert federation.create_node("a", JOB).handle_request(PrepareRequest()).kind == kind


def test_a_site_logs_everything_that_it_sent(federate):
    federation = federate()
    federation.run(JOB)
    lines = (federation.get_store("a", JOB).directory / "sent.jsonl").read_text().splitlines()
    sent = [reply.model_dump(mode="json") for name, _, reply in federation.traffic if name == "a"]
    assert [json.loads(line)["message"] for line in lines] == sent


@pytest.mark.parametrize("message", [ResetRequest(), ScoreRequest(), CompareRequest()])
def test_an_unprepared_node_rejects_requests_that_need_the_model(federate, message):
    assert federate().create_node("a", JOB).handle_request(message) == ErrorReply(code=ErrorCode.NOT_PREPARED)


def test_any_other_request_discards_the_pending_update(coordinator):
    assert coordinator.upload("abc").kind == "update"
    assert coordinator.nodes["a"].handle_request(ScoreRequest()).kind == "scores"
    assert coordinator.upload("abc") == coordinator.unmask("abc") == ErrorReply(code=ErrorCode.BAD_REQUEST)
