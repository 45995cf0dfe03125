"""Prints the progress of a run to stderr."""

import sys
import time

from fl_app.federation.protocol.run_record import Report
from fl_app.federation.protocol.run_status import RunStatus
from fl_app.report.text_report import format_round_line

_LOG_INTERVAL_S = 30


class ProgressPrinter:
    """Redraws one line on a terminal. Elsewhere it prints a line at each change, and every 30 s."""

    def __init__(self) -> None:
        self._started_at = time.monotonic()
        self._printed_lines: set[str] = set()
        self._activity, self._printed_at = "", 0.0
        self._erase_line = "\r\033[K" if sys.stderr.isatty() else ""

    def __call__(self, status: RunStatus, report: Report | None) -> None:
        if report:
            # A round without a duration is still in progress, although it is recorded as aborted.
            lines = [format_round_line(report, record) for record in report.rounds if record.duration_s]
            for line in (*lines, *(f"Warning: {warning}" for warning in report.warnings)):
                if line not in self._printed_lines:
                    self._printed_lines.add(line)
                    self.print_line(line)
        activity = {"finished": "fetching the results", "paused": f"paused: {status.cause}"}.get(
            status.state, status.activity if status.is_active else status.state
        )
        percentage = f" {status.progress:.0%}" if status.progress and status.state == "running" else ""
        if self._erase_line:
            self.print_line(activity + percentage, end="")
        elif activity != self._activity or time.monotonic() > self._printed_at + _LOG_INTERVAL_S:
            self._activity, self._printed_at = activity, time.monotonic()
            self.print_line(activity + percentage)

    def print_line(self, text: str, end: str = "\n") -> None:
        """Print `text`, prefixed with the elapsed time."""
        minutes, seconds = divmod(int(time.monotonic() - self._started_at), 60)
        print(f"{self._erase_line}[{minutes:2}:{seconds:02}] {text}", end=end, file=sys.stderr, flush=True)

    def close(self) -> None:
        """Erase the progress line."""
        print(self._erase_line, end="", file=sys.stderr, flush=True)
