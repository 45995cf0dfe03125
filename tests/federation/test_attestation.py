"""Which reports a node countersigns, and that an honest run verifies after any interruption."""

import shutil

import pytest

from fl_app.federation.protocol import ledger
from fl_app.federation.protocol.error_codes import ErrorCode
from fl_app.federation.protocol.replies import ErrorReply
from fl_app.federation.protocol.requests import CountersignRequest
from fl_app.report.bundle import ReportBundle
from fl_app.report.verify import find_data_errors
from tests.federation.harness import ServerCrash, get_root_certificate, make_membership, make_tiny_job

JOB = make_tiny_job()


def find_errors(federation, job=JOB):
    directory = federation.get_store("server", job).directory
    return list(find_data_errors(directory, ReportBundle.read(directory), get_root_certificate()))


def build_request(report):
    report.ledger = []
    ledger.append_entries(report, with_results=True)
    return CountersignRequest(report=report)


@pytest.mark.parametrize(
    "falsify",
    [
        lambda report: report.rounds.pop(),
        lambda report: report.rounds[0].roster.pop("a"),
        lambda report: setattr(report, "model_hash", "0" * 64),
        lambda report: setattr(report, "start_weights_hash", "0" * 64),
        lambda report: setattr(report.nodes["a"], "baseline_hash", "0" * 64),
    ],
)
def test_a_site_does_not_countersign_a_report_that_contradicts_its_records(federate, falsify):
    federation = federate()
    federation.inject_fault = lambda name, request, handle: (
        None if request.kind == "countersign" else handle(request)
    )
    report = federation.run(make_tiny_job(rounds=1, trains="federated site"))
    assert not report.is_complete
    falsified = report.model_copy(deep=True)
    falsify(falsified)
    assert federation.nodes["a"].handle_request(build_request(falsified)) == ErrorReply(
        code=ErrorCode.BAD_LEDGER
    )
    assert federation.nodes["a"].handle_request(build_request(report)).kind == "countersignature"


def test_a_node_countersigns_only_ledgers_that_extend_the_last(federate):
    federation = federate()
    report = federation.run(JOB)
    report.warnings.append("Something was learnt later.")
    assert federation.nodes["a"].handle_request(CountersignRequest(report=report)) == ErrorReply(
        code=ErrorCode.BAD_LEDGER
    )
    assert federation.nodes["a"].handle_request(build_request(report.model_copy(deep=True))) == ErrorReply(
        code=ErrorCode.BAD_LEDGER
    )
    ledger.append_entries(report, with_results=True)
    assert federation.nodes["a"].handle_request(CountersignRequest(report=report)).kind == "countersignature"


@pytest.mark.parametrize("kind", ["unlock", "apply", "keep", "assess", "countersign"])
def test_a_run_verifies_after_the_server_crashed(federate, kind):
    def crash(name, request, handle):
        reply = handle(request)
        if (name, request.kind) == ("b", kind):
            raise ServerCrash
        return reply

    federation = federate()
    no_fault, federation.inject_fault = federation.inject_fault, crash
    with pytest.raises(ServerCrash):
        federation.run(JOB)
    assert find_errors(federation)
    federation.inject_fault = no_fault
    assert federation.run(JOB).is_complete and find_errors(federation) == []


def test_a_run_verifies_before_and_after_a_late_node_adds_its_scores(federate, corpora):
    federation, job = federate(4, dummy=corpora[4]), make_tiny_job(trains="federated site")
    federation.offline_nodes = {"d"}
    first = federation.run(job)
    assert find_errors(federation, job) == []
    federation.offline_nodes = set()
    federation.membership = make_membership(
        {name: role for name, role in federation.roles.items() if name != "c"}, serial=2
    )
    second = federation.run(job)
    assert find_errors(federation, job) == []
    assert second.ledger[: len(first.ledger)] == first.ledger and len(second.rolls) == 2
    assert second.is_complete and second.nodes["d"].assessed


def test_a_recording_in_both_parts_is_counted(federate, corpora, tmp_path):
    overlapping = shutil.copytree(corpora[0], tmp_path / "overlapping")
    shutil.copy(next(overlapping.glob("train/*.wav")), next(overlapping.glob("test/*.wav")))
    report = federate([overlapping, *corpora[1:3]]).run(make_tiny_job(rounds=1))
    assert [node.speech.shared_recordings for node in report.nodes.values()] == [1, 0, 0]


def test_a_missing_comparison_is_added_by_the_next_submission(federate):
    federation = federate()
    no_fault = federation.inject_fault
    federation.inject_fault = lambda name, request, handle: (
        None if (name, request.kind) == ("b", "assess") else handle(request)
    )
    assert federation.run(JOB).unsigned_nodes == ["b"]
    federation.inject_fault = no_fault
    assert federation.run(JOB).is_complete and find_errors(federation) == []
