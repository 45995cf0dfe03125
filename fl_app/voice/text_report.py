"""Formats a validation and a comparison for a terminal."""

from collections.abc import Iterator, Sequence

from fl_app.errors import escape_unprintable
from fl_app.rendering.number_formats import format_percent
from fl_app.voice import messages
from fl_app.voice.case_recordings import RecordingDetails
from fl_app.voice.compare import VoiceComparison
from fl_app.voice.messages import describe_trials, format_cllr, format_interval
from fl_app.voice.results import VoiceValidation
from fl_app.voice.system import CONDITIONS, FUSED, TrialMetrics


def format_systems(validation: VoiceValidation) -> str:
    """Return a line that names the systems that ran, and says why any other did not."""
    skipped = "".join(f" Not run: {name}. {reason}" for name, reason in validation.systems_not_run.items())
    return f"Systems run: {', '.join(validation.systems_run)}.{skipped}"


def format_validation(validation: VoiceValidation) -> str:
    """Return the output of `fedasr voice evaluate`."""
    lines = [format_systems(validation)]
    for condition, results in validation.conditions.items():
        trials = describe_trials(results.systems[FUSED])
        lines += ["", f"Questioned side {CONDITIONS[condition]}; {trials}, with 95% intervals:"]
        lines += [f"  {name:19}{_format_metrics(metrics)}" for name, metrics in results.systems.items()]
        lines.append("  Fused, by questioned speech:")
        for length in results.by_length:
            lines.append(f"  {length.mean_speech_s:6.1f} s{'':11}{_format_metrics(length.systems[FUSED])}")
        if validation.impostors:
            rows = (row for row in results.thresholds[FUSED] if row.log10_lr in (0, 1, 2))
            rates = ", ".join(
                f"{format_percent(row.impostors_passed)} reach {row.log10_lr:g}" for row in rows
            )
            lines.append(f"  Of {validation.impostors} impostors, by log10 ratio: {rates}.")
    if validation.left_out:
        lines += ["", f"Left out: {len(validation.left_out):,}, listed in {VoiceValidation.FILE}."]
    return "\n".join(map(escape_unprintable, [*lines, "", *validation.cautions]))


def format_comparisons(comparisons: Sequence[VoiceComparison]) -> str:
    """Return the output of `fedasr voice compare`."""
    first = comparisons[0]
    lines = list(_format_recording("Known", first.known))
    for comparison in comparisons:
        rank = f", rank {comparison.rank}" if comparison.rank and len(comparisons) > 1 else ""
        lines += ["", *_format_recording(f"Questioned{rank}", comparison.questioned)]
        lines += [f"  {line}" for line in _format_result(comparison)]
    groups = "; ".join(f"{group}: {count}" for group, count in first.groups.items())
    lines += [
        "",
        f"System: {', '.join(first.systems)}, with SHA-256 {first.system_sha256}",
        f"Validated on {first.corpus}, with the questioned side {CONDITIONS[first.condition]}.",
        f"Its speakers: {groups}.",
    ]
    return "\n".join(map(escape_unprintable, [*lines, "", *first.cautions]))


def _format_recording(title: str, details: RecordingDetails) -> Iterator[str]:
    yield f"{title}: {details.path}"
    if details.sha256:
        yield f"  SHA-256 {details.sha256}"
        band = f", bandwidth {details.bandwidth_hz:,} Hz" if details.bandwidth_hz else ""
        channel = f", in channel {details.channel}" if details.channel else ""
        yield f"  Net speech {'at least ' * details.has_more_speech}{details.speech_s:.1f} s{band}{channel}"


def _format_result(result: VoiceComparison) -> list[str]:
    if result.log10_lr is None or not result.validation:
        return [result.statement, *result.reasons]
    bounds = messages.format_bounds(result.validation.log10_lr_bounds)
    return [
        f"log10 likelihood ratio {messages.format_log10_lr(result.log10_lr)}, within bounds of {bounds}",
        result.statement,
        f"It uses {messages.describe_used_speech(result.known.used_s, result.questioned.used_s)}.",
        f"Validation at these lengths, on {describe_trials(result.validation.figures)}:",
        _format_metrics(result.validation.figures),
    ]


def _format_metrics(metrics: TrialMetrics) -> str:
    return (
        f"EER {format_percent(metrics.eer):>5} {format_interval(metrics.eer_interval):16}  "
        f"Cllr {format_cllr(metrics.cllr)} {format_interval(metrics.cllr_interval, format_cllr)}  "
        f"minimum {format_cllr(metrics.min_cllr)}"
    )
