"""Runs the coordinator in the server's job process, for the duration of one NVFlare job."""

import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import override

from nvflare.apis.fl_context import FLContext
from nvflare.apis.impl.controller import Controller
from nvflare.apis.signal import Signal

from fl_app.errors import RunError, UserError
from fl_app.federation.host.run_store import RunStore
from fl_app.federation.protocol.run_record import Report
from fl_app.federation.protocol.run_status import JobProgress, ProgressEvent, RunState, Stage, describe_state
from fl_app.federation.server.coordinator import Coordinator
from fl_app.federation.server.transport import AwaitingApproval, MembershipChanged, RunPaused
from fl_app.flare.job_definition import decode_job
from fl_app.flare.patches.buffer_repr import disable_buffer_repr
from fl_app.flare.patches.frames import reduce_frame_copies
from fl_app.flare.server.transport import MAX_APPROVAL_POLL_S, AbortSignalled, TaskTransport
from fl_app.kit.startup_kit import Kit
from fl_app.models.checkpoint import read_checkpoint

RESERVE_BYTES = 1 << 16  # Freed when the disk is full, so that the cause can still be recorded.

log = logging.getLogger(__name__)


class RunController(Controller):
    """Continues a run from its stored state. `job` is the encoded job from the job directory."""

    def __init__(self, job: str) -> None:
        super().__init__()
        self._job = decode_job(job)
        self._written_at = 0.0

    @override
    def start_controller(self, fl_ctx: FLContext) -> None:
        disable_buffer_repr()
        reduce_frame_copies()
        self._kit = Kit.open(Path(fl_ctx.get_workspace().get_root_dir()), "server")
        self._settings = self._kit.load_server_settings()
        self._store = RunStore(self._settings.state_dir, self._job.run_id)
        self._progress = JobProgress(job_id=fl_ctx.get_job_id())
        self._set_state("running")

    @override
    def control_flow(self, abort_signal: Signal, fl_ctx: FLContext) -> None:
        transport = TaskTransport(self, fl_ctx, abort_signal, self._kit, self._report_progress)
        reserve_file = self._store.directory / "reserve"
        try:
            reserve_file.write_bytes(bytes(RESERVE_BYTES))
            report = Report.read(self._store.directory)
            if not (report and report.is_complete):
                report = Coordinator(self._job, self._settings, self._kit.read_membership(), transport).run()
            # `download_job` returns this directory.
            results_directory = Path(fl_ctx.get_workspace().get_run_dir(fl_ctx.get_job_id()))
            report.write(results_directory)
            if model_directory := self._store.find_main_model():
                read_checkpoint(model_directory).save(results_directory / "model")
            self._set_state("finished")
        except MembershipChanged, AbortSignalled:
            pass  # The state stays `running`, and the run supervisor decides whether to queue another job.
        except AwaitingApproval as error:
            self._set_state("paused", str(error), error.names)
        except RunPaused as error:
            self._set_state("paused", str(error))
        except OSError as error:
            reserve_file.unlink(missing_ok=True)
            self._set_state("paused", f"The server cannot store the run: {error.strerror}.")
        except (RunError, UserError) as error:
            self._set_state("failed", str(error))
            self.system_panic(str(error), fl_ctx)
        except Exception as error:
            log.exception("Unexpected error in run %s.", self._job.run_id)
            self._set_state("paused", f"Unexpected {type(error).__name__} at the server; see its log.")
        finally:
            transport.long_poll.close()

    def _report_progress(self, event: ProgressEvent, fraction: float) -> None:
        progress, elapsed_s = self._progress, time.monotonic() - self._written_at
        # Each approval poll is a short prepare request, which must not replace the approval wait on display.
        is_approval_poll = progress.awaiting_approval and elapsed_s < MAX_APPROVAL_POLL_S + 5
        if is_approval_poll and event.stage is Stage.PREPARING:
            return
        if event != progress.event or elapsed_s > 1:
            progress.event, progress.fraction = event, round(fraction, 2)
            progress.awaiting_approval = list(event.nodes) if event.stage is Stage.AWAITING_APPROVAL else []
            self._write_progress()

    def _set_state(self, state: RunState, cause: str = "", awaiting_approval: Sequence[str] = ()) -> None:
        log.info(describe_state(self._job.run_id, state, cause))
        self._progress.state, self._progress.cause = state, cause
        self._progress.awaiting_approval = list(awaiting_approval)
        self._write_progress()

    def _write_progress(self) -> None:
        self._written_at = time.monotonic()
        with suppress(OSError):  # A full disk must not abort the current round.
            self._progress.write(self._store.directory)

    @override
    def stop_controller(self, fl_ctx: FLContext) -> None:
        self.cancel_all_tasks()

    def process_result_of_unknown_task(self, *_: object, **__: object) -> None:
        """Discard a reply that arrives after its deadline."""
