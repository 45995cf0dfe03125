"""The transitions of a run's status, and the text of progress events."""

from functools import reduce

import pytest

from fl_app.federation.protocol.run_status import (
    JobAborted,
    JobFailed,
    JobProgress,
    JobQueued,
    ProgressEvent,
    RunStatus,
    Stage,
    StopRequested,
    apply_event,
    apply_job_progress,
    describe_state,
)

UNMASKING = ProgressEvent(Stage.UNMASKING, round=3, round_count=10)
FIRST_RUNNING = JobProgress(job_id="first", event=UNMASKING, fraction=0.5)


def apply_events(*events):
    return reduce(apply_event, events, RunStatus(run="tiny"))


@pytest.mark.parametrize(
    ("event", "expected"),
    [
        (UNMASKING, "round 3/10: unmasking the sum"),
        (ProgressEvent(Stage.SCORING_MODEL, model="site"), "scoring the site-only model"),
        (ProgressEvent(Stage.FETCHING_MODEL, nodes=("a",)), "fetching the model of a"),
    ],
)
def test_an_event_has_a_display_text(event, expected):
    assert event.describe() == expected


def test_stored_progress_names_the_stage_and_starts_a_new_run(tmp_path):
    assert apply_job_progress(None, tmp_path) is None
    FIRST_RUNNING.write(tmp_path)
    assert '"stage": "UNMASKING"' in (tmp_path / JobProgress.FILE).read_text()
    assert JobProgress.read(tmp_path) == FIRST_RUNNING
    status = apply_job_progress(None, tmp_path)
    assert (status.run, status.state, status.links) == (tmp_path.name, "running", ["first"])
    assert (status.activity, status.progress) == (UNMASKING.describe(), 0.5)


def test_a_transition_does_not_modify_its_input():
    status = apply_events(FIRST_RUNNING)
    before = status.model_dump()
    assert apply_event(status, JobQueued("second")).links == ["first", "second"]
    assert status.model_dump() == before


@pytest.mark.parametrize(
    ("event", "expected_state"),
    [(JobQueued("second"), "queued"), (JobFailed("FINISHED:ABNORMAL"), "paused"), (JobAborted(), "stopped")],
)
def test_the_record_of_an_ended_job_does_not_undo_a_later_transition(event, expected_state):
    status = apply_events(FIRST_RUNNING, event)
    assert status.state == expected_state
    assert apply_event(status, FIRST_RUNNING) == status


def test_only_a_job_from_an_admin_resets_the_idle_count():
    queued = apply_events(FIRST_RUNNING, JobQueued("clone", milestones=2, idle_job_count=3))
    assert apply_event(queued, JobProgress(job_id="clone")).idle_links == 3
    assert apply_event(queued, JobProgress(job_id="submitted")).idle_links == 0


def test_a_queued_job_that_starts_late_becomes_the_current_one():
    status = apply_events(JobQueued("clone"), JobProgress(job_id="submitted"), JobProgress(job_id="clone"))
    assert (status.state, status.links) == ("running", ["submitted", "clone"])


def test_a_stop_request_survives_the_start_of_its_job_but_not_a_resubmission():
    stopping = apply_events(JobQueued("first"), StopRequested(), FIRST_RUNNING)
    assert stopping.stop_requested_job == stopping.links[-1]
    resumed = apply_event(apply_event(stopping, JobAborted()), JobProgress(job_id="second"))
    assert (resumed.state, resumed.cause) == ("running", "")
    assert resumed.stop_requested_job != resumed.links[-1]


def test_an_approval_wait_stays_visible_while_the_next_job_is_queued():
    event = ProgressEvent(Stage.AWAITING_APPROVAL, nodes=("b",))
    paused = JobProgress(job_id="first", state="paused", event=event, awaiting_approval=["b"])
    status = apply_events(paused, JobQueued("second"))
    assert (status.state, status.awaiting_approval, status.activity) == ("queued", ["b"], event.describe())
    assert apply_event(status, JobAborted()).awaiting_approval == []


def test_admins_do_not_see_the_supervisors_counters():
    assert not apply_events(FIRST_RUNNING).to_public_dict().keys() & {"milestones", "idle_links"}


def test_a_state_is_described_in_a_sentence():
    assert describe_state("tiny", "failed", "No quorum.") == "Run tiny has failed. No quorum."
    assert describe_state("tiny", "paused", "") == "Run tiny is paused."
