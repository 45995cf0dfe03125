"""The report's CSV files. Rates and differences are fractions, and an empty cell is unknown."""

from collections.abc import Iterator

from fl_app.federation.protocol.replies import DatasetSummary
from fl_app.federation.protocol.run_record import ScoreRecord
from fl_app.rendering.csv_writer import CsvRow, format_csv
from fl_app.report.metrics import MODEL_LABELS, BaselineComparison, ReportMetrics
from fl_app.report.text_report import format_unusable_counts

_SCORE_COLUMNS = "wer cer words substitutions deletions insertions characters character_errors"
_REPORT_COLUMNS = (
    f"node role model {_SCORE_COLUMNS} test_hours test_utterances test_speakers train_hours train_utterances "
    "train_speakers left_out_of_training scored_as_deletions federated_minus_model interval_low "
    "interval_high resampled_by resampled_units verdict no_score_because"
)
_GROUP_COLUMNS = "node attribute group speakers words model wer"
_ROUND_COLUMNS = (
    "round outcome node took_part share steps training_s absent_because wer cer "
    "round_s round_bytes_up round_bytes_down"
)
_LANGUAGE_COLUMNS = "language node role model wer cer words errors characters character_errors"
_SITE_MODEL_COLUMNS = f"trained_at scored_at {_SCORE_COLUMNS}"


def render_csv_files(metrics: ReportMetrics) -> dict[str, str]:
    """Return the files by name. Even an empty one is included, so that it replaces a stale file."""
    return {
        "report.csv": format_csv(_REPORT_COLUMNS, _iter_score_rows(metrics)),
        "groups.csv": format_csv(_GROUP_COLUMNS, _iter_group_rows(metrics)),
        "rounds.csv": format_csv(_ROUND_COLUMNS, _iter_round_rows(metrics)),
        "site_models.csv": format_csv(_SITE_MODEL_COLUMNS, _iter_site_model_rows(metrics)),
    }


def render_language_csv(metrics: ReportMetrics) -> str:
    """Return the text of languages.csv. A total over several sites has no `node`."""
    rows = (
        {
            "language": language,
            "node": node,
            "role": metrics.nodes[node].role if node else "all sites",
            "model": MODEL_LABELS[model],
            **score.model_dump(),
        }
        for language, node, scores in metrics.language_rows
        for model, score in scores.items()
    )
    return format_csv(_LANGUAGE_COLUMNS, rows)


def _iter_score_rows(metrics: ReportMetrics) -> Iterator[CsvRow]:
    for name, node in metrics.nodes.items():
        for model in metrics.models:
            yield {
                "node": name,
                "role": node.role,
                "model": MODEL_LABELS[model],
                **_get_score_cells(node.results[model]),
                **(_get_dataset_cells(node.speech) if node.speech else {}),
                **(_get_comparison_cells(node.comparisons[model]) if model in node.comparisons else {}),
                "no_score_because": node.reasons.get(model),
            }


def _get_score_cells(result: ScoreRecord | None, columns: str = _SCORE_COLUMNS) -> CsvRow:
    return {column: getattr(result, column) for column in columns.split()} if result else {}


def _get_dataset_cells(dataset: DatasetSummary) -> CsvRow:
    row: CsvRow = {
        "left_out_of_training": format_unusable_counts(dataset.train.unusable),
        "scored_as_deletions": format_unusable_counts(dataset.test.unusable),
    }
    for name, split in (("test", dataset.test), ("train", dataset.train)):
        row[f"{name}_hours"] = split.seconds / 3600
        row[f"{name}_utterances"] = split.utterances
        row[f"{name}_speakers"] = split.speakers or None
    return row


def _get_comparison_cells(comparison: BaselineComparison) -> CsvRow:
    low, high = comparison.interval or (None, None)
    return {
        "federated_minus_model": comparison.difference,
        "interval_low": low,
        "interval_high": high,
        "resampled_by": comparison.unit,
        "resampled_units": comparison.units or None,
        "verdict": comparison.verdict,
    }


def _iter_group_rows(metrics: ReportMetrics) -> Iterator[CsvRow]:
    for name, node in metrics.nodes.items():
        for group in node.groups:
            for model, wer in group.wer.items():
                yield {
                    "node": name,
                    "attribute": group.attribute,
                    "group": group.label,
                    "speakers": group.speakers,
                    "words": group.words,
                    "model": MODEL_LABELS[model],
                    "wer": wer,
                }


def _iter_round_rows(metrics: ReportMetrics) -> Iterator[CsvRow]:
    for record in metrics.main_report.rounds:
        for name in metrics.main_report.nodes:
            site = record.roster.get(name)
            yield {
                "round": record.round,
                "outcome": record.outcome,
                "node": name,
                "took_part": "yes" if site else "no",
                **({"share": site.share, "steps": site.steps, "training_s": site.duration_s} if site else {}),
                "absent_because": record.absent.get(name),
                **_get_score_cells(record.scores.get(name), "wer cer"),
                "round_s": record.duration_s,
                "round_bytes_up": record.bytes_up,
                "round_bytes_down": record.bytes_down,
            }


def _iter_site_model_rows(metrics: ReportMetrics) -> Iterator[CsvRow]:
    for owner in metrics.sites:
        for name, node in metrics.nodes.items():
            if result := node.results["site"] if name == owner else node.site_models.get(owner):
                yield {"trained_at": owner, "scored_at": name, **_get_score_cells(result)}
