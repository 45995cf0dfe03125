"""The HTML report of a validation. It is apart from `html_report` because its plots import SciPy."""

from fl_app.voice.cross_validation import CrossValidationResult
from fl_app.voice.html_report import render_voice_report
from fl_app.voice.plots import build_det_plot, build_tippett_plot
from fl_app.voice.results import VoiceValidation
from fl_app.voice.system import ValidatedLimits


def render_validation_report(
    validation: VoiceValidation, scored: dict[str, CrossValidationResult], limits: dict[str, ValidatedLimits]
) -> str:
    """Return validation.html. `scored` and `limits` are keyed by condition."""
    plots = {}
    for condition, (trials, log10_lrs, _) in scored.items():
        mask = trials.is_full_length
        plots[condition] = {
            kind: {name: build(values[mask], trials.is_same[mask]) for name, values in log10_lrs.items()}
            for kind, build in (("tippett", build_tippett_plot), ("det", build_det_plot))
        }
    return render_voice_report("validation.html", validation=validation, plots=plots, limits=limits)
