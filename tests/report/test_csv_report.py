"""The CSV files contain the values of report.json, and nothing that a spreadsheet would evaluate."""

import csv
import io
import json
from pathlib import Path

import pytest

from fl_app.federation.protocol.run_record import Report
from fl_app.report.csv_report import render_csv_files
from fl_app.report.metrics import MODEL_LABELS, ReportMetrics

RELEASED = Path(__file__).parents[1] / "released" / "1"


def parse_csv(text):
    assert text.startswith("\ufeff")
    return list(csv.DictReader(io.StringIO(text[1:], newline="")))


def read_csv(file):
    return parse_csv(file.read_bytes().decode())


def test_report_csv_has_a_row_for_each_node_and_model(finished_run):
    nodes = json.loads((finished_run / "report.json").read_text())["nodes"]
    rows = {(row["node"], row["model"]): row for row in read_csv(finished_run / "report.csv")}
    assert len(rows) == 20
    for name, node in nodes.items():
        for model, result in node["models"].items():
            row = rows["'=1+1" if name == "=1+1" else name, MODEL_LABELS[model]]
            if not result:
                assert (row["wer"], row["no_score_because"]) == ("", node["reasons"][model])
                continue
            for key in ("wer", "cer", "words", "substitutions", "deletions", "insertions"):
                assert float(row[key]) == pytest.approx(result[key], abs=1e-6)
    row, north = rows["north", "pooled"], nodes["north"]
    pooled = north["models"]["pooled"]["weights_hash"]
    signed = next(
        interval
        for interval in north["assessed"]["findings"]["differences"]
        if interval["baseline"] == pooled
    )
    for bound in ("low", "high"):
        assert float(row[f"interval_{bound}"]) == pytest.approx(signed[bound], abs=1e-6)
    assert (row["resampled_by"], row["resampled_units"], row["test_speakers"]) == ("speaker", "12", "12")


def test_the_other_files_contain_groups_rounds_and_site_models(finished_run):
    groups = read_csv(finished_run / "groups.csv")
    assert {row["group"] for row in groups if row["attribute"] == "gender"} == {"female", "male"}
    rounds = read_csv(finished_run / "rounds.csv")
    assert [row["took_part"] for row in rounds] == ["yes", "yes", "yes", "no"] * 3
    owners = [row["trained_at"] for row in read_csv(finished_run / "site_models.csv")]
    assert owners == ["north"] * 4 + ["<script>alert(1)</script>", "'=1+1"]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        *((name, f"'{name}") for name in ("=1+1", "+1", "-1", "@SUM(A1)", " =1", "\tx", "＝1")),
        ("a;=1+1", "a;'=1+1"),
        ("a\n=1+1", "a\n'=1+1"),
        *((name, name) for name in ("Łódź-north", 'a, "b"', "<script>")),
    ],
)
def test_no_text_becomes_a_formula(name, expected):
    report = Report.read(RELEASED)
    report.nodes = {name: report.nodes["dummy"]}
    report.nodes[name].reasons["site"] = name
    rows = parse_csv(render_csv_files(ReportMetrics([report]))["report.csv"])
    assert {row["node"] for row in rows} == {expected} and rows[2]["no_score_because"] == expected


def test_a_negative_difference_stays_a_number_and_an_unknown_value_is_empty():
    report = Report.read(RELEASED)
    report.nodes["a"].models["federated"].deletions -= 3
    row = parse_csv(render_csv_files(ReportMetrics([report]))["report.csv"])[0]
    assert (row["federated_minus_model"], row["verdict"], row["insertions"]) == ("-0.5", "undecided", "0")
    assert row["cer"] == row["test_speakers"] == row["interval_low"] == ""
