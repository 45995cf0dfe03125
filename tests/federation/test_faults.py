"""Faults injected into the in-process federation. tests/flare repeats them with real processes."""

import errno
import shutil

import numpy as np
import pytest

from fl_app.errors import RunError
from fl_app.federation.host import run_store
from fl_app.federation.protocol.error_codes import ErrorCode
from fl_app.federation.protocol.replies import DoneReply, ErrorReply, UploadReply
from fl_app.federation.protocol.run_record import Report
from fl_app.federation.server.transport import AwaitingApproval, RunPaused
from tests.federation.harness import ServerCrash, make_tiny_job

JOB = make_tiny_job({"mask_time_prob": 0.1}, rounds=3, data={"validation_share": 0.2})


def inject_once(federation, node_name, kind, replacement, skip=0):
    """Handle one request of `kind` at `node_name` with `replacement`, after `skip` normal ones."""
    matching_requests = []

    def inject_fault(name, request, handle_request):
        if (name, request.kind) == (node_name, kind):
            matching_requests.append(request)
            if len(matching_requests) == skip + 1:
                return replacement(request, handle_request)
        return handle_request(request)

    federation.inject_fault = inject_fault


def crash_after_reply(request, handle_request):
    handle_request(request)
    raise ServerCrash


def list_cohorts(report):
    return [(record.outcome, "".join(record.roster)) for record in report.rounds]


@pytest.mark.parametrize(
    ("kind", "replacement", "reason"),
    [
        ("train", lambda *_: None, "it did not answer in time"),
        ("train", lambda *_: DoneReply(), "its reply was malformed"),
        ("upload", lambda *_: None, "it did not answer in time"),
        (
            "upload",
            lambda request, handle_request: UploadReply(payload=handle_request(request).payload[1:]),
            "its upload was malformed",
        ),
    ],
)
def test_a_round_continues_without_a_failed_site_which_then_rejoins(federate, kind, replacement, reason):
    federation = federate(4)
    inject_once(federation, "d", kind, replacement, skip=1)
    report = federation.run(JOB)
    assert list_cohorts(report) == [("kept", "abcd"), ("kept", "abc"), ("kept", "abcd")]
    assert report.rounds[1].absent == {"d": reason}
    assert [
        request.optimizer_round for name, request, _ in federation.list_traffic("train") if name == "d"
    ] == [
        0,
        1,
        1,
    ]

    # The sum after masking again equals that of a round in which the site never trained.
    reference = federate(4)
    inject_once(reference, "d", "train", lambda *_: None, skip=1)
    assert report.rounds[-1].weights_hash == reference.run(JOB).rounds[-1].weights_hash


def test_a_missing_mask_seed_aborts_the_round_without_advancing_the_schedule(federate):
    federation = federate(4)
    inject_once(federation, "b", "unlock", lambda *_: None)
    report = federation.run(JOB)
    assert list_cohorts(report) == [("spent", "abcd"), *[("kept", "abcd")] * 3]
    assert [
        (request.round, request.position)
        for name, request, _ in federation.list_traffic("train")
        if name == "a"
    ] == [(1, 1), (2, 1), (3, 2), (4, 3)]


def test_an_offline_site_gets_null_scores_with_a_reason(federate):
    federation = federate(4)
    federation.offline_nodes = {"c"}
    report = federation.run(JOB)
    assert list_cohorts(report) == [("kept", "abd")] * 3
    assert report.nodes["c"].reasons["federated"] == "it is not connected"


def test_a_lost_quorum_pauses_the_run_and_names_the_site(federate):
    federation = federate()
    inject_once(federation, "c", "train", lambda *_: None, skip=1)
    with pytest.raises(RunPaused, match=r"Round 2 needs 3 sites and has 2\. c: it did not answer in time"):
        federation.run(JOB)
    assert federation.run(JOB).rounds[-1].weights_hash == federate().run(JOB).rounds[-1].weights_hash


@pytest.mark.parametrize(("kind", "skip"), [("train", 1), ("upload", 2), ("keep", 0), ("train_alone", 0)])
def test_a_resumed_run_ends_on_the_same_weights(federate, kind, skip):
    job = JOB.model_copy(update={"trains": ("federated", "site")})
    federation = federate()
    inject_once(federation, "c", kind, crash_after_reply, skip)
    with pytest.raises(ServerCrash):
        federation.run(job)
    resumed, uninterrupted = federation.run(job), federate().run(job)
    assert [record.weights_hash for record in resumed.rounds] == [
        record.weights_hash for record in uninterrupted.rounds
    ]
    without_signatures = {"models": {"__all__": {"signature"}}}  # RSA-PSS is randomized.
    for name, node in resumed.nodes.items():
        assert (
            node.model_dump(exclude=without_signatures)["models"]
            == uninterrupted.nodes[name].model_dump(exclude=without_signatures)["models"]
        )


@pytest.mark.parametrize("kind", ["unlock", "apply"])
def test_a_crash_after_unmasking_aborts_only_that_round(federate, kind):
    federation = federate()
    inject_once(federation, "a", kind, crash_after_reply, skip=1)
    with pytest.raises(ServerCrash):
        federation.run(JOB)
    assert [record.outcome for record in federation.run(JOB).rounds] == ["kept", "spent", "kept", "kept"]


def test_a_site_with_a_nan_loss_sends_no_update(federate, monkeypatch):
    def reply_with_nan_loss(request, handle_request):
        with monkeypatch.context() as patch:
            patch.setattr(
                "fl_app.models.ctc_model.ctc_loss",
                lambda log_probs, *_, **__: log_probs.sum() * np.nan,
            )
            return handle_request(request)

    for epochs in (1, 3):  # Two skipped steps, or a stop at the third.
        federation = federate(4)
        inject_once(federation, "a", "train", reply_with_nan_loss)
        report = federation.run(make_tiny_job({"epochs": epochs}))
        assert list_cohorts(report) == [("kept", "bcd"), ("kept", "abcd")]
        assert "not finite" in report.rounds[0].absent["a"]


def scale_update(federation, site, factors):
    """`site` multiplies its update by `factors[round]`, and signs for it."""

    def inject_fault(name, request, handle_request):
        node = federation.nodes[name]
        if (name, request.kind) != (site, "train") or request.round not in factors:
            return handle_request(request)
        train = node.session.train_round

        def train_and_scale(initial, *arguments):
            weights, *rest = train(initial, *arguments)
            factor = factors[request.round]
            return {key: initial[key] + factor * (weights[key] - initial[key]) for key in weights}, *rest

        node.session.train_round = train_and_scale
        reply = handle_request(request)
        del node.session.train_round
        return reply

    federation.inject_fault = inject_fault


def inject_losses(federation, nats_by_round):
    """Every node reports these losses per label. Round 0 is the initial model."""

    def inject_fault(name, request, handle_request):
        reply = handle_request(request)
        if reply.kind != "scores":
            return reply
        nats = nats_by_round[max((sent.round for _, sent, _ in federation.list_traffic("train")), default=0)]
        return reply.model_copy(update={"validation_loss_sum": nats * reply.validation_labels})

    federation.inject_fault = inject_fault


@pytest.mark.parametrize("factor", [100, -6])
def test_a_scaled_update_is_excluded_and_its_site_is_named(federate, factor):
    federation = federate(4)
    scale_update(federation, "d", {2: factor})
    report = federation.run(JOB)
    assert list_cohorts(report) == [("kept", "abcd"), ("kept", "abc"), ("kept", "abcd")]
    assert "times the largest that the job's optimizer can produce" in report.rounds[1].absent["d"]
    assert [warning[:19] for warning in report.warnings if "left out" in warning] == ["Round 2 left out d:"]


def test_an_outlier_that_breaks_the_quorum_pauses_the_run(federate):
    federation = federate()
    scale_update(federation, "a", {2: 100})
    with pytest.raises(RunPaused, match=r"Round 2 needs 3 sites and has 2\. a: its update was"):
        federation.run(JOB)


def test_a_jump_in_loss_is_rolled_back_with_its_optimizer_state(federate):
    federation = federate()
    inject_losses(federation, [2, 1, 3, 1, 1])
    report = federation.run(JOB)
    assert [record.outcome for record in report.rounds] == ["kept", "undone", "kept", "kept"]
    assert "Round 2 was undone." in report.warnings and "with the largest norm" in report.warnings[0]
    retries = [request for _, request, _ in federation.list_traffic("train") if request.round == 3]
    assert {(retry.weights_hash, retry.optimizer_round) for retry in retries} == {
        (report.rounds[0].weights_hash, 1)
    }


def test_two_consecutive_jumps_fail_the_run(federate):
    federation = federate()
    inject_losses(federation, [2, 1, 3, 3])
    with pytest.raises(RunError, match="Two rounds in a row"):
        federation.run(JOB)


@pytest.mark.parametrize(
    ("losses", "outcomes"),
    [
        ([2, 1, 1.3, 1.6, 1.2, 1.1], "kept kept undone kept kept"),
        ([2, 1, 1.1, 1.2, 1.3], "kept kept kept kept"),  # Mild overfitting.
        ([2, 1, 1.3, 1.6, 1.7], "kept kept undone undone"),
    ],
)
def test_a_steady_rise_in_loss_is_rolled_back_and_the_run_still_produces_a_model(federate, losses, outcomes):
    federation, job = federate(), JOB.model_copy(update={"rounds": 4})
    inject_losses(federation, losses)
    report = federation.run(job)
    assert [record.outcome for record in report.rounds] == outcomes.split()
    assert report.is_complete
    assert report.nodes["a"].models["federated"].weights_hash == report.committed_rounds[-1].weights_hash
    assert any("stopped after 2 of 4" in warning for warning in report.warnings) == outcomes.endswith(
        "undone"
    )
    assert federation.run(job).rounds == report.rounds


def test_a_round_without_site_scores_is_aborted(federate):
    federation = federate()
    federation.inject_fault = lambda name, request, handle_request: (
        None
        if request.kind == "score" and len(federation.list_traffic("apply")) == 3
        else handle_request(request)
    )
    assert [record.outcome for record in federation.run(JOB).rounds] == ["spent", "kept", "kept", "kept"]


@pytest.mark.parametrize("failing_checkpoint", ["weights-2", "optimizer-2"])
def test_a_full_disk_loses_no_finished_round(federate, monkeypatch, failing_checkpoint):
    write_tensors = run_store.write_tensors_direct

    def write_or_fail(file, tensors):
        if file.stem == failing_checkpoint:
            file.write_bytes(b"half")
            raise OSError(errno.ENOSPC, "No space left on device")
        write_tensors(file, tensors)

    federation = federate()
    with (
        monkeypatch.context() as patch,
        pytest.raises((OSError, RunPaused), match=r"No space left|its disk is full"),
    ):
        patch.setattr(run_store, "write_tensors_direct", write_or_fail)
        federation.run(JOB)
    [first] = Report.read(federation.get_store("server", JOB).directory).committed_rounds
    report = federation.run(JOB)
    assert report.finished and report.rounds[0] == first


def test_an_edited_job_is_a_new_run_and_a_changed_corpus_does_not_continue_one(federate, corpora, tmp_path):
    assert make_tiny_job().run_id != make_tiny_job(seed=1).run_id
    assert make_tiny_job().run_id == make_tiny_job(seed=0).run_id
    shutil.copytree(corpora[0], tmp_path / "edited")
    federation = federate([tmp_path / "edited", *corpora[1:3]])
    inject_once(federation, "a", "train", crash_after_reply, skip=1)
    with pytest.raises(ServerCrash):
        federation.run(JOB)
    manifest = tmp_path / "edited" / "train" / "metadata.csv"
    manifest.write_text(manifest.read_text().replace(" ", " bad ", 1))
    with pytest.raises(RunPaused, match="a: its corpus has changed since the run began"):
        federation.run(JOB)


def test_a_site_that_was_offline_gets_the_model_when_the_job_is_resubmitted(federate):
    job = JOB.model_copy(update={"trains": ("federated", "site", "pooled")})
    federation = federate(4, pooled=True)
    federation.offline_nodes = {"c"}
    first = federation.run(job)
    assert first.finished and first.waiting_for == ["c"]
    federation.offline_nodes, federation.traffic = set(), []
    second = federation.run(job)
    assert second.is_complete and second.rounds == first.rounds and not second.nodes["c"].reasons
    assert [
        name for name, _, _ in federation.list_traffic("train") + federation.list_traffic("train_alone")
    ] == ["c"]
    assert federation.get_store("c", job).find_main_model()


def test_a_timeout_during_preparation_is_not_a_rejection(federate):
    federation = federate(4)
    inject_once(federation, "d", "prepare", lambda *_: None)
    assert list_cohorts(federation.run(JOB)) == [("kept", "abc"), ("kept", "abcd"), ("kept", "abcd")]


def test_a_step_that_fails_after_backward_leaves_no_gradient(federate, monkeypatch):
    def fail_after_backward(request, handle_request):
        with monkeypatch.context() as patch:
            patch.setattr("torch.nn.utils.get_total_norm", lambda *_: 1 / 0)
            return handle_request(request)

    hashes = set()
    for replacement in (fail_after_backward, lambda *_: None):
        federation = federate(4)
        inject_once(federation, "d", "train", replacement)
        hashes.add(federation.run(JOB).rounds[-1].weights_hash)
    assert len(hashes) == 1


def test_a_site_with_another_normaliser_is_named(federate):
    federation = federate()
    inject_once(
        federation,
        "b",
        "prepare",
        lambda request, handle_request: handle_request(request).model_copy(update={"normaliser_version": 99}),
    )
    with pytest.raises(RunError, match="b cannot take part: it normalises text differently"):
        federation.run(JOB)


def require_approval(request, handle_request):
    return ErrorReply(code=ErrorCode.APPROVAL)


@pytest.mark.parametrize("kind", ["train", "upload"])
def test_a_round_whose_quorum_requires_an_approval_waits_and_runs_again(federate, kind):
    federation, waits = federate(), []
    federation.wait_for_approval = waits.append
    inject_once(federation, "c", kind, require_approval, skip=1)
    report = federation.run(JOB)
    assert waits == [["c"]] and list_cohorts(report) == [("kept", "abc")] * 3
    assert [name for name, _, _ in federation.list_traffic("prepare")] == list("abcc")
    assert report.rounds[-1].weights_hash == federate().run(JOB).rounds[-1].weights_hash


def test_a_run_that_waits_for_an_approval_can_yield_to_another_job(federate):
    federation = federate()
    inject_once(federation, "c", "train", require_approval)
    with pytest.raises(AwaitingApproval, match="sysadmin of c"):
        federation.run(JOB)


def test_a_site_that_requires_an_approval_does_not_block_a_round_with_a_quorum(federate):
    federation = federate(4)
    inject_once(federation, "d", "train", require_approval, skip=1)
    assert list_cohorts(federation.run(JOB)) == [("kept", "abcd"), ("kept", "abc"), ("kept", "abcd")]
    assert [name for name, _, _ in federation.list_traffic("prepare")] == list("abcdd")
