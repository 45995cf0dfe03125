"""Formats an evaluation as an HTML report, CSV files and a table for the terminal."""

from collections.abc import Iterable
from pathlib import Path

from fl_app.common.files import write_text
from fl_app.evaluation.results import ErrorRates, Evaluation, EvaluationScope, WerDifference
from fl_app.rendering.csv_writer import format_csv
from fl_app.rendering.html import render_page
from fl_app.rendering.number_formats import format_percent, format_points
from fl_app.scoring.suppression import MIN_CELL_SPEAKERS


def write_evaluation(evaluation: Evaluation, output_directory: Path) -> None:
    """Write evaluation.json, evaluation.html, scores.csv and differences.csv."""
    report = render_page(
        "fl_app.evaluation",
        "evaluation.html",
        evaluation=evaluation,
        MIN_CELL_SPEAKERS=MIN_CELL_SPEAKERS,
        main_rows=_group_by_scope(_select_main_scopes(evaluation, evaluation.scores)),
        group_rows=_group_by_scope(score for score in evaluation.scores if score.group),
        differences=_select_main_scopes(evaluation, evaluation.differences),
    )
    score_csv = format_csv(" ".join(ErrorRates.model_fields), map(dict, evaluation.scores))
    difference_rows = (
        item.model_dump(exclude={"interval"}) | dict(zip(("low", "high"), item.interval or (), strict=False))
        for item in evaluation.differences
    )
    difference_columns = " ".join(WerDifference.model_fields).replace("interval", "low high")
    evaluation.write(output_directory)
    write_text(output_directory / "evaluation.html", report)
    write_text(output_directory / "scores.csv", score_csv)
    write_text(output_directory / "differences.csv", format_csv(difference_columns, difference_rows))


def format_evaluation(evaluation: Evaluation) -> str:
    """Return the error rates as a table, followed by the overall comparison of each pair of models."""
    numbers = {model.name: number for number, model in enumerate(evaluation.models, 1)}
    lines = [f"{number}: {model.name}" for number, model in enumerate(evaluation.models, 1)]
    table = [["", "language", "speech", "words", *(f"WER (CER) of {number}" for number in numbers.values())]]
    for row in _group_by_scope(_select_main_scopes(evaluation, evaluation.scores)):
        rates = (f"{format_percent(score.wer)} ({format_percent(score.cer)})" for score in row)
        table.append([row[0].label, row[0].language or "", row[0].condition, str(row[0].words), *rates])
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines += ["", *("  ".join(map(str.ljust, row, widths, strict=False)).rstrip() for row in table), ""]
    lines += [
        f"{numbers[item.model]} against {numbers[item.baseline]}, {item.condition}: "
        f"{format_points(item.difference)} points ({format_interval(item.interval)}), {item.verdict}."
        for item in evaluation.differences
        if not item.language
    ]
    lines += [
        f"{numbers[test.model]} against {numbers[test.baseline]}, {test.condition}: "
        f"Mann-Whitney p = {test.p:.3f} over {test.corpora} corpora."
        for test in evaluation.mann_whitney
    ]
    return "\n".join(lines).rstrip()


def format_interval(interval: tuple[float, float] | None) -> str:
    """Return the interval of a WER difference in percentage points."""
    return " to ".join(map(format_points, interval)) if interval else "no interval"


def _select_main_scopes[S: EvaluationScope](evaluation: Evaluation, results: Iterable[S]) -> list[S]:
    """Exclude speaker groups, and each total that would repeat another row."""
    languages = [corpus.language for corpus in evaluation.corpora]
    total_languages: list[str | None] = [None] if len(languages) > 1 else []
    total_languages += [language for language in languages if 1 < languages.count(language) < len(languages)]
    return [item for item in results if not item.group and (item.corpus or item.language in total_languages)]


def _group_by_scope(scores: Iterable[ErrorRates]) -> list[list[ErrorRates]]:
    rows: dict[tuple, list[ErrorRates]] = {}
    for score in scores:
        rows.setdefault((score.condition, score.corpus, score.group, score.language), []).append(score)
    return list(rows.values())
