"""A run's report as plain text."""

from collections.abc import Mapping, Sequence

from fl_app.common.text_table import format_table
from fl_app.federation.protocol.replies import UnusableReason
from fl_app.federation.protocol.run_record import Report, RoundRecord, ScoreRecord
from fl_app.report.metrics import MODEL_LABELS, ReportMetrics, compute_mean_rate


def format_wer_table(report: Report) -> str:
    """Return each model's WER at each node, followed by notes and warnings."""
    metrics = ReportMetrics([report])
    scores = {
        MODEL_LABELS[model]: {name: node.results[model] for name, node in metrics.nodes.items()}
        for model in metrics.models
    }
    lines = [_format_wer_matrix(metrics, "WER %", scores), ""]
    if cross_scores := {
        owner: {name: node.site_models.get(owner) for name, node in report.nodes.items()}
        for owner in report.nodes
        if owner in report.nodes[owner].site_models
    }:
        lines += [_format_wer_matrix(metrics, "WER % of the site-only model from", cross_scores, "at "), ""]
    if metrics.is_multilingual:
        lines += [_format_language_table(metrics), ""]
    lines.append("The mean is unweighted, and leaves out the dummy node.")
    lines += metrics.language_notes if metrics.is_multilingual else []
    for name, node in metrics.nodes.items():
        for model in filter(node.reasons.get, metrics.models):
            lines.append(f"No {MODEL_LABELS[model]} score at {name}: {node.reasons[model]}.")
        if node.speech:
            splits = {"left out of training": node.speech.train, "scored as deletions": node.speech.test}
            for treatment, split in splits.items():
                if split.unusable:
                    lines.append(f"{name}: {treatment}: {format_unusable_counts(split.unusable)}.")
    return "\n".join([*lines, *(f"Warning: {warning}" for warning in metrics.warnings)])


def _format_wer_matrix(
    metrics: ReportMetrics, title: str, columns: dict[str, dict[str, ScoreRecord | None]], prefix: str = ""
) -> str:
    """Tabulate `columns`, each a model's scores by node, with the mean over the sites as the last row."""
    nodes_by_label = {prefix + name: [name] for name in metrics.nodes} | {
        "mean of sites": list(metrics.sites)
    }
    rows = (
        [label, *(_format_mean_wer([scores[name] for name in names]) for scores in columns.values())]
        for label, names in nodes_by_label.items()
    )
    return format_table([[title, *columns], *rows])


def _format_language_table(metrics: ReportMetrics) -> str:
    rows = [["WER % / CER % by language", *(MODEL_LABELS[model] for model in metrics.models)]]
    for language, node, scores in metrics.language_rows:
        cells = {model: f"{100 * score.wer:.1f} / {100 * score.cer:5.1f}" for model, score in scores.items()}
        rows.append([f"{language} at {node or 'all sites'}", *(cells.get(m, "-") for m in metrics.models)])
    return format_table(rows)


def format_round_line(report: Report, record: RoundRecord) -> str:
    """Return a summary of the round `record`, with a further line for each absent site."""
    site_scores = [score for name, score in record.scores.items() if report.nodes[name].role == "site"]
    fields = [f"{len(record.roster)} sites", f"{record.duration_s:.0f} s"]
    if site_scores:
        empty_fraction = sum(score.empty_share for score in site_scores) / len(site_scores)
        fields += [f"mean WER {_format_mean_wer(site_scores)}%", f"{empty_fraction:.0%} empty transcripts"]
    absences = "".join(f"\n  without {name}: {reason}" for name, reason in record.absent.items())
    return f"round {record.round} {record.outcome}: {', '.join(fields)}{absences}"


def _format_mean_wer(scores: Sequence[ScoreRecord | None]) -> str:
    rate = compute_mean_rate(scores)
    return "-" if rate is None else f"{100 * rate:.1f}"


def format_unusable_counts(counts: Mapping[UnusableReason, int]) -> str:
    """Return, for example, "2 too short, 1 unreadable"."""
    return ", ".join(f"{count} {reason.replace('_', ' ')}" for reason, count in counts.items())
