"""The quota of unapproved jobs, the sysadmin's decisions, and the bounds on a recipe."""

import json
import shutil

import pytest

from fl_app.errors import RunError
from fl_app.federation.host.retention import delete_paths
from fl_app.federation.protocol.error_codes import ErrorCode
from fl_app.federation.protocol.job import Job
from fl_app.federation.protocol.recipe_bounds import RECIPE_BOUNDS
from fl_app.federation.protocol.replies import ErrorReply
from fl_app.federation.protocol.requests import LocalTrainingRequest, PrepareRequest
from fl_app.federation.server.transport import AwaitingApproval
from fl_app.federation.site.admission import JobRegistry
from fl_app.federation.site.job_review import review_job
from fl_app.federation.site.purge import list_run_files
from tests.federation.harness import make_tiny_job
from tests.tiny import write_split


def make_job(name, training=(), **changes):
    return make_tiny_job({"layers": 0} | dict(training), **{"name": name, "rounds": 1} | changes)


def open_registry(federation, name):
    return JobRegistry(federation.settings[name].state_dir)


def get_pending_nodes(federation, job):
    with pytest.raises(AwaitingApproval) as wait:
        federation.run(job)
    return wait.value.names


def test_the_fourth_federated_job_waits_whatever_was_purged_or_moved(federate, corpora, tmp_path):
    federation = federate(dummy=corpora[4], max_unapproved_jobs=3)
    jobs = [make_job(name) for name in ("one", "two", "three", "four")]
    federation.create_node("a", make_job("never-trained")).handle_request(PrepareRequest())
    for job in jobs[:3]:
        assert federation.run(job).is_complete
        delete_paths(list_run_files(federation.get_store("a", job)))
    federation.update_settings("b", corpora=[shutil.copytree(corpora[1], tmp_path / "moved")])
    federation.traffic = []
    assert get_pending_nodes(federation, jobs[3]) == ["a", "b", "c"]
    assert not federation.list_traffic("train")
    assert federation.run(jobs[0]).is_complete
    assert federation.run(make_job("local", trains="site")).is_complete

    for part in ("train", "test"):
        write_split(tmp_path / "unrelated" / part, {f"{index}.wav": "bad cab fed" for index in range(5)})
    federation.update_settings("c", corpora=[tmp_path / "unrelated"])
    assert get_pending_nodes(federation, jobs[3]) == ["a", "b"]


def test_a_waiting_run_goes_on_once_each_site_has_approved(federate):
    federation, job = federate(require_approval=True), make_job("first")
    waits = []

    def approve_one(names):
        waits.append(names)
        if names == ["c"]:
            federation.update_settings("c", approved_jobs=[job.hash])
        else:
            open_registry(federation, names[0]).decide(job.run_id, approved=True)

    federation.wait_for_approval = approve_one
    report = federation.run(job)
    assert waits == [["a", "b", "c"], ["b", "c"], ["c"]]
    assert report.is_complete and not report.warnings
    logged = json.loads((federation.settings["a"].state_dir / "journal/decisions.jsonl").read_text())
    assert (logged["job_hash"], logged["approved"]) == (job.hash, True) and logged["user"]


def test_a_job_with_a_quorum_starts_without_a_site_which_joins_once_it_approves(federate):
    federation, job = federate(4), make_job("first", rounds=2, min_sites=3)
    federation.update_settings("d", require_approval=True)

    def approve_in_round_one(name, request, handle_request):
        if request.kind == "unlock":
            open_registry(federation, "d").decide(job.run_id, approved=True)
        return handle_request(request)

    federation.inject_fault = approve_in_round_one
    first, second = federation.run(job).rounds
    assert first.absent == {"d": "the job awaits its sysadmin's approval"} and "d" in second.roster


def test_a_rejection_ends_the_wait_and_stops_a_running_job(federate):
    federation, job = federate(4), make_job("first", rounds=2)
    federation.update_settings("d", require_approval=True)
    get_pending_nodes(federation, job)
    open_registry(federation, "d").decide(job.run_id, approved=False)
    with pytest.raises(RunError, match="d cannot take part: its sysadmin rejected the job"):
        federation.run(job)

    def reject_in_round_one(name, request, handle_request):
        if request.kind == "unlock":
            open_registry(federation, "d").decide(job.run_id, approved=False)
        return handle_request(request)

    open_registry(federation, "d").decide(job.run_id, approved=True)
    federation.inject_fault = reject_in_round_one
    assert [list(record.roster) for record in federation.run(job).rounds] == [list("abcd"), list("abc")]


def test_a_sweep_admits_its_number_of_like_jobs_from_one_submitter(federate):
    federation = federate(1, require_approval=True)

    def is_admitted(job):
        return federation.create_node("a", job).handle_request(PrepareRequest()).kind == "prepared"

    first = make_job("first")
    assert not is_admitted(first)
    open_registry(federation, "a").decide(first.run_id, approved=True, sweep_size=2)
    assert not is_admitted(make_job("weighted", weighting="equal"))
    assert not is_admitted(make_job("capped", data={"max_train_minutes": 1}))
    submitter, federation.submitter = federation.submitter, "other@example.org"
    assert not is_admitted(make_job("foreign"))
    federation.submitter = submitter
    rates = (0.001, 0.003, 0.001, 0.004)
    assert [is_admitted(make_job("sweep", {"learning_rate": rate})) for rate in rates] == [
        True,
        True,
        True,
        False,
    ]


def test_a_released_model_counts_against_the_quota(federate):
    federation = federate(1, allow_model_release=True, max_unapproved_jobs=1)
    nodes = [federation.create_node("a", make_job(name, trains="site")) for name in ("one", "two")]
    assert [node.handle_request(PrepareRequest()).kind for node in nodes] == ["prepared"] * 2
    assert nodes[0].handle_request(LocalTrainingRequest()).kind == "trained_alone"
    assert nodes[1].handle_request(LocalTrainingRequest()) == ErrorReply(code=ErrorCode.APPROVAL)


def test_an_approval_does_not_pass_to_another_job_with_the_same_run_id(federate, monkeypatch):
    monkeypatch.setattr(Job, "run_id", "first-0123456789ab")
    federation = federate(1)
    assert federation.create_node("a", make_job("first")).handle_request(PrepareRequest()).kind == "prepared"
    assert federation.create_node("a", make_job("first", seed=1)).handle_request(
        PrepareRequest()
    ) == ErrorReply(code=ErrorCode.BAD_REQUEST)


def test_the_review_shows_the_submitter_the_differences_and_what_leaves(federate):
    federation, first = federate(max_unapproved_jobs=1, allow_unmasked_updates=True), make_job("first")
    federation.run(first)
    get_pending_nodes(federation, second := make_job("first", weighting="equal"))
    get_pending_nodes(federation, unmasked := make_job("first", updates="fp32"))
    registry, settings = open_registry(federation, "a"), federation.settings["a"]
    review = review_job(registry.read(second.run_id), registry, settings)
    assert (review["state"], review["submitter"]) == ("pending", "engineer@example.org")
    assert review["differences"] == {first.run_id: {"weighting": ["seconds", "equal"]}}
    assert review["cautions"] and "masked, and readable only as the sum of 3" in review["leaves"][-1]
    assert "NOT MASKED" in review_job(registry.read(unmasked.run_id), registry, settings)["leaves"][-1]


@pytest.mark.parametrize("key", RECIPE_BOUNDS)
def test_a_setting_out_of_bounds_is_rejected_by_key_and_range_even_if_approved(federate, key):
    (low, high), (section, name) = RECIPE_BOUNDS[key], key.split(".")
    settings = {"trains": "federated personalised", section: {name: low / 2 or (high + 1) / 2}}
    job = make_tiny_job(**settings)
    with pytest.raises(RunError, match=f"a cannot take part: `{key}` must be (from|at least) {low:g}"):
        federate(approved_jobs=[job.hash]).run(job)
