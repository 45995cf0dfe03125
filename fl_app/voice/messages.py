"""The sentences and number formats of the voice reports. None of them states who spoke."""

from collections.abc import Callable

from fl_app.rendering.number_formats import MISSING_VALUE, format_percent
from fl_app.voice.system import FloatRange, TrialMetrics

_HYPOTHESES = ("the known speaker", "another speaker of like gender and age")


def describe_likelihood_ratio(log10_lr: float, is_at_bound: bool) -> str:
    """Return a sentence that says which hypothesis the evidence supports, and by what factor."""
    factor = float(f"{10 ** abs(log10_lr):.2g}")
    supported, alternative = _HYPOTHESES if log10_lr >= 0 else reversed(_HYPOTHESES)
    degree, conjunction = ("as", "as") if factor == 1 else (f"{factor:,g} times more", "than")
    bound_note = " The validation data can support no stronger figure." if is_at_bound else ""
    return (
        f"The measurements are about {degree} probable if the questioned voice is that of {supported} "
        f"{conjunction} if it is that of {alternative}.{bound_note}"
    )


def list_assumptions(condition: str) -> list[str]:
    """Return the warnings that accompany every ratio under `condition`."""
    telephone_warning = (
        "Both recordings were filtered to the telephone band. The channel of the validation was simulated, "
        "and real calls vary more."
    )
    return [
        "The ratio is not the probability that the known speaker spoke. That depends on all the evidence.",
        "It assumes one undisguised, natural voice in each recording, and a language, a manner of speaking, "
        "microphones, rooms and a population like those of the validation.",
        *([telephone_warning] if condition == "telephone" else []),
    ]


def describe_search_size(file_count: int) -> str:
    """Return the warning for a comparison with many questioned recordings."""
    return (
        f"{file_count:,} recordings were compared. The more there are, the likelier it is that another "
        "speaker's ranks high by chance."
    )


def describe_used_speech(known_s: float | None, questioned_s: float | None) -> str:
    """Return a phrase for the speech from which a ratio was computed."""
    return f"the first {known_s:.1f} s of known speech and {questioned_s:.1f} s of questioned speech"


def describe_trials(metrics: TrialMetrics) -> str:
    """Return a phrase with the numbers of trials and speakers."""
    return f"{metrics.same_trials + metrics.different_trials:,} trials of {metrics.speakers:,} speakers"


def format_cllr(cllr: float | None) -> str:
    """Format a Cllr, or a difference of two."""
    return MISSING_VALUE if cllr is None else f"{cllr:z.3f}".replace("-", "−")


def format_log10_lr(log10_lr: float) -> str:
    """Format a log10 ratio with its sign."""
    return f"{log10_lr:+.2f}".replace("-", "−") if log10_lr else "0.00"


def format_bounds(bounds: FloatRange) -> str:
    """Format the bounds of a log10 ratio."""
    return " to ".join(map(format_log10_lr, bounds))


def format_interval(interval: FloatRange | None, format_end: Callable[[float], str] = format_percent) -> str:
    """Format a confidence interval in parentheses, or return "" for None."""
    return f"({' to '.join(map(format_end, interval))})" if interval else ""
