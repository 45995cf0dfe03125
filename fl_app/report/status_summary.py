"""The JSON and text output of `fedasr status`."""

from statistics import mean
from typing import Any

from fl_app.federation.protocol.run_record import Report
from fl_app.federation.protocol.run_status import RunStatus
from fl_app.report.text_report import format_round_line, format_wer_table


def summarise_status(status: RunStatus, report: Report | None) -> dict[str, Any]:
    """Return the JSON object for one run. `roster` and `wer` are those of the last committed round."""
    rounds = report.committed_rounds if report else []
    return status.model_dump(include={"run", "state", "cause", "activity", "links", "awaiting_approval"}) | {
        "round": len(rounds),
        "rounds": report.job.rounds if report else None,
        "roster": list(rounds[-1].roster) if rounds else [],
        "wer": {name: score.wer for name, score in rounds[-1].scores.items()} if rounds else {},
        "seconds_left": _estimate_remaining_s(report) if report and status.state == "running" else None,
    }


def format_status_line(status: RunStatus) -> str:
    """Return the line for one run in the list of all runs."""
    return f"{status.run}  {status.state}" + (f", {status.activity}" if status.awaiting_approval else "")


def format_status(status: RunStatus, report: Report | None) -> str:
    """Return the state of one run, followed by its final WER table or its latest round."""
    detail = status.activity if status.state in ("queued", "running") else status.cause
    lines = [f"{status.run}: {status.state}. {detail}".strip()]
    if report and report.finished:
        lines += ["", format_wer_table(report)]
    elif report and report.rounds:
        last_round = (report.committed_rounds or report.rounds)[-1]
        lines += [format_round_line(report, last_round), f"cohort: {', '.join(last_round.roster)}"]
        if status.state == "running" and (remaining_s := _estimate_remaining_s(report)):
            lines.append(f"about {remaining_s / 60:.0f} min until the last round ends")
    return "\n".join(lines)


def _estimate_remaining_s(report: Report) -> int | None:
    """Extrapolate from the last three rounds. The baselines are not included."""
    durations_s = [record.duration_s for record in report.committed_rounds[-3:]]
    remaining_count = report.job.rounds - len(report.committed_rounds)
    return round(mean(durations_s) * remaining_count) if durations_s else None
