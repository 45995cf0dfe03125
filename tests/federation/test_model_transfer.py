"""Where a job's initial model comes from."""

import pytest

from fl_app.errors import RunError
from fl_app.federation.host import initial_model
from fl_app.federation.protocol.error_codes import ErrorCode
from fl_app.federation.protocol.replies import ErrorReply
from fl_app.federation.protocol.requests import ImportModelRequest
from tests.federation.harness import make_tiny_job

FIRST = make_tiny_job(name="first", rounds=1)
SECOND = make_tiny_job({"layers": 1}, name="second", model="run:first", rounds=1)
THIRD = make_tiny_job({"layers": 0}, name="third", model="run:second", rounds=1)


@pytest.fixture
def federation(federate):
    """Site d was offline during two runs, of which the second started from the first."""
    federation = federate(4)
    federation.offline_nodes = {"d"}
    federation.run(FIRST)
    federation.run(SECOND)
    federation.offline_nodes, federation.traffic = set(), []
    return federation


def test_a_site_that_missed_the_earlier_runs_gets_their_model_and_joins(federation):
    report = federation.run(THIRD)
    assert report.is_complete and list(report.rounds[0].roster) == list("abcd") and not report.warnings
    assert {name for name, _, _ in federation.list_traffic("import_model")} == {"d"}


def test_a_site_rejects_a_model_that_does_not_descend_from_a_listed_one(federation):
    federation.update_settings("d", models=[])
    with pytest.raises(RunError, match="d cannot take part: the rule `models`"):
        federation.run(THIRD)


def test_a_site_rejects_an_unrequested_model(federate):
    request = ImportModelRequest(
        job=FIRST, model_revision=None, final_delimiter=True, piece=0, weights_hash="0" * 64
    )
    assert federate().create_node("a", SECOND).handle_request(request) == ErrorReply(
        code=ErrorCode.BAD_REQUEST
    )


def test_every_host_uses_the_revision_with_which_the_run_started(federate, headless, monkeypatch):
    hub_main, requested = ["a" * 40], []

    def download(hub_id, revision):
        requested.append(revision or hub_main[0])
        return headless

    monkeypatch.setattr(initial_model, "download_snapshot", download)
    monkeypatch.setattr(initial_model, "get_revision", lambda _: requested[-1])
    federation = federate(4, models=["org/tiny"])
    federation.server_settings = federation.server_settings.model_copy(
        update={"models": federation.settings["a"].models}
    )
    job = make_tiny_job(model="org/tiny", rounds=1)
    federation.offline_nodes = {"d"}
    assert federation.run(job).model_revision == "a" * 40
    federation.offline_nodes, hub_main[0] = set(), "b" * 40
    assert federation.run(job).is_complete
    assert requested == ["a" * 40] * 9
