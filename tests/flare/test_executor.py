"""The components of a site's job process, run in the test process."""

import threading
from types import SimpleNamespace

import pytest
from nvflare.apis.shareable import Shareable
from nvflare.private.admin_defs import Message
from nvflare.private.defs import RequestHeader, TrainingTopic

from fl_app.federation.protocol.error_codes import ErrorCode
from fl_app.federation.protocol.replies import REPLY_ADAPTER, DoneReply, ErrorReply, ProgressReply
from fl_app.federation.protocol.requests import ScoreRequest
from fl_app.federation.protocol.serialization import decode_message, encode_message
from fl_app.flare import executor
from fl_app.flare.job_definition import write_job_directory
from fl_app.flare.launchers import SiteLauncher
from fl_app.flare.patches.site_commands import _RestrictedProcessor
from tests.federation.harness import make_tiny_job

ENCODED_JOB = "eyJuYW1lIjoiYSIsImxhbmd1YWdlIjoiZW4ifQ=="


@pytest.fixture
def blocked_executor(monkeypatch):
    """An executor whose node blocks until the returned event is set."""
    monkeypatch.setattr(executor, "REPLY_TIMEOUT_S", 0.2)
    release, calls = threading.Event(), []

    def handle_request(request, on_progress):
        calls.append(request)
        release.wait()
        return DoneReply()

    site = executor.NodeExecutor(ENCODED_JOB)
    site._node = SimpleNamespace(handle_request=handle_request, log_reply=lambda reply: reply)

    def send_task(sequence, request=None):
        task = Shareable({"sequence": sequence} | (encode_message(request) if request else {}))
        return decode_message(site.execute("fedasr", task, None, None), REPLY_ADAPTER)

    yield send_task, release, calls
    release.set()


def test_a_task_delivered_twice_runs_once(blocked_executor):
    send_task, release, calls = blocked_executor
    assert send_task(1, ScoreRequest()) == send_task(1, ScoreRequest()) == ProgressReply(progress=0)
    release.set()
    while (reply := send_task(1)) != DoneReply():
        assert isinstance(reply, ProgressReply)
    assert len(calls) == 1


def test_a_stalled_request_and_the_one_queued_behind_it_time_out(blocked_executor, monkeypatch):
    send_task, _, _ = blocked_executor
    assert send_task(1, ScoreRequest()) == ProgressReply(progress=0)
    monkeypatch.setattr(executor, "STALL_TIMEOUT_S", 0)
    monkeypatch.setattr(executor, "QUEUE_TIMEOUT_S", 0)
    assert send_task(1) == send_task(2, ScoreRequest()) == ErrorReply(code=ErrorCode.STALLED)


def test_a_poll_for_an_unknown_request_returns_not_prepared(blocked_executor):
    assert blocked_executor[0](7) == ErrorReply(code=ErrorCode.NOT_PREPARED)


@pytest.mark.parametrize(
    ("job_id", "is_accepted"),
    [("state", False), ("local", False), ("0123abcd-0000-4000-8000-0123456789ab", True)],
)
def test_a_job_id_cannot_name_a_directory_of_the_kit(job_id, is_accepted):
    request = Message(TrainingTopic.DEPLOY, b"")
    request.set_header(RequestHeader.JOB_ID, job_id)
    upstream = SimpleNamespace(process=lambda *_: "deployed")
    assert (_RestrictedProcessor(upstream).process(request, None) == "deployed") == is_accepted


def test_a_job_directory_with_code_is_not_launched(tmp_path):
    write_job_directory(make_tiny_job(), tmp_path)
    (tmp_path / "app" / "custom").mkdir()
    workspace = SimpleNamespace(get_app_dir=lambda _: str(tmp_path / "app"))
    with pytest.raises(ValueError, match="no other job is allowed"):
        SiteLauncher().launch_job({"job_id": "any"}, SimpleNamespace(get_prop=lambda _: workspace))
