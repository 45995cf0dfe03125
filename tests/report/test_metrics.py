"""Intervals, verdicts, groups and joined runs, from real runs."""

import json

import pytest

from fl_app.cli.main import main
from fl_app.federation.protocol.run_record import Report
from fl_app.federation.site.hypothesis_store import read_hypotheses
from fl_app.report.bundle import ReportBundle
from fl_app.report.metrics import ReportMetrics
from fl_app.scoring.confidence_interval import compute_ratio_interval
from fl_app.scoring.error_counts import count_errors
from fl_app.scoring.verdict import classify_interval


def read_metrics(*directories):
    return ReportMetrics(ReportBundle.read(*directories).reports)


@pytest.mark.parametrize(
    ("low", "high", "expected"),
    [
        (-3, -0.1, "better"),
        (0.1, 3, "worse"),
        (-0.9, 0.9, "equivalent"),
        (0.2, 0.9, "equivalent"),
        (-0.5, 1.5, "undecided"),
        (-5, 5, "undecided"),
        (-1, 0, "undecided"),
    ],
)
def test_an_interval_is_classified_against_zero_and_the_margin(low, high, expected):
    assert classify_interval(low, high, margin=1) == expected


def test_an_interval_is_computed_from_the_speakers_paired_errors(finished_run, federation):
    metrics = read_metrics(finished_run)
    hypotheses = read_hypotheses(federation.get_store("north", metrics.main_report.job))

    def count_errors_by_speaker(model):
        speakers = sorted({line.speaker for line in hypotheses[model].lines})
        lines_by_speaker = (
            [line for line in hypotheses[model].lines if line.speaker == speaker] for speaker in speakers
        )
        return [
            count_errors([line.said for line in lines], [line.heard for line in lines])
            for lines in lines_by_speaker
        ]

    assert any(item.difference for item in metrics.nodes["north"].comparisons.values())
    for baseline in ("initial", "site", "pooled"):
        pairs = list(
            zip(count_errors_by_speaker("federated"), count_errors_by_speaker(baseline), strict=True)
        )
        extra_errors, words = [a.errors - b.errors for a, b in pairs], [a.words for a, _ in pairs]
        comparison = metrics.nodes["north"].comparisons[baseline]
        assert (comparison.unit, comparison.units, comparison.difference) == (
            "speaker",
            12,
            pytest.approx(sum(extra_errors) / sum(words)),
        )
        assert comparison.interval == pytest.approx(compute_ratio_interval(extra_errors, words), abs=1e-4)
    dummy = metrics.nodes["dummy"].comparisons
    assert {name: item.unit for name, item in dummy.items()} == {
        "pooled": "utterance",
        "initial": "utterance",
    }
    without_interval = metrics.nodes["=1+1"].comparisons["pooled"]
    assert (without_interval.interval, without_interval.verdict) == (None, "undecided")


def test_only_listed_groups_of_five_or_more_leave_a_site(finished_run, run_job, federation):
    def read_groups(directory):
        return {(group.label, group.speakers) for group in read_metrics(directory).nodes["north"].groups}

    north = read_metrics(finished_run).nodes["north"]
    assert read_groups(finished_run) == {("female", 6), ("male", 6), ("20-29", 12)}
    for model, result in north.results.items():
        gender_groups = [group for group in north.groups if group.attribute == "gender"]
        assert sum(group.wer[model] * group.words for group in gender_groups) == pytest.approx(result.errors)
    assert not read_metrics(finished_run).nodes["dummy"].groups
    all_text = "".join(file.read_text().lower() for file in finished_run.glob("*.*"))
    assert not any(secret in all_text for secret in ("secret", "person-", "trainer", "wales", ".wav"))

    federation.update_settings("north", accents=["Secret Valley"])
    allowed = run_job(name="accents", rounds=1, trains="site")
    federation.update_settings("north", accents=[])
    assert ("Secret Valley", 6) in read_groups(allowed)


def test_sizes_bytes_and_overlaps_are_reported(finished_run):
    metrics = read_metrics(finished_run)
    north, record = metrics.nodes["north"], metrics.main_report.rounds[1]
    assert (north.speech.train.speakers, north.speech.test.speakers) == (1, 12)
    assert record.bytes_up * 4 == record.bytes_down * 3 > 0
    assert north.results["initial"].characters > 3 * north.results["initial"].words
    shared = [warning for warning in metrics.warnings if "both its training and its test" in warning]
    assert [warning.split(" has ")[0] for warning in shared if "speakers" in warning] == list(metrics.sites)[
        1:
    ]


def test_separate_runs_join_with_intervals_between_them(run_job, verify, tmp_path):
    directories = [run_job(name=model, rounds=1, trains=model) for model in ("site", "federated", "pooled")]
    assert main(["report", *map(str, directories), "--out", str(tmp_path / "joined")]) == 0
    north = read_metrics(tmp_path / "joined").nodes["north"]
    for model, directory in zip(("site", "federated", "pooled"), directories, strict=True):
        assert north.results[model] == Report.read(directory).nodes["north"].models[model]
    assert all(north.comparisons[model].interval for model in ("initial", "site", "pooled"))
    assert [len(group.wer) for group in north.groups] == [4, 4, 4]
    assert verify(tmp_path / "joined")[0] == 0

    file = tmp_path / "joined" / "report.json"
    content = json.loads(file.read_text())
    content["nodes"]["north"]["models"]["site"]["insertions"] += 1
    file.write_text(json.dumps(content))
    assert "north > models > site > insertions" in verify(tmp_path / "joined")[1]
    del content["nodes"]["north"]
    file.write_text(json.dumps(content))
    assert "nodes: does not match the joined runs" in verify(tmp_path / "joined")[1]


def test_runs_on_different_test_sets_are_not_joined(
    run_job, federation, corpora, tmp_path, capsys, monkeypatch
):
    first = run_job(name="federated", rounds=1)
    monkeypatch.setattr(federation, "settings", dict(federation.settings))
    federation.update_settings("north", corpora=[corpora[4]])
    second = run_job(name="other-corpus", rounds=1, trains="site")
    assert main(["report", str(first), str(second), "--out", str(tmp_path / "joined")]) == 2
    assert "test sets differ at north" in capsys.readouterr().err and not (tmp_path / "joined").exists()


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ({"language": "de"}, "normalisers differ"),
        ({"trains": "federated"}, "both train a `federated` model"),
    ],
)
def test_runs_that_cannot_be_compared_are_not_joined(run_job, tmp_path, capsys, overrides, cause):
    directories = (
        run_job(name="federated", rounds=1),
        run_job(**{"name": "other", "rounds": 1, "trains": "site"} | overrides),
    )
    assert main(["report", *map(str, directories), "--out", str(tmp_path / "joined")]) == 2
    assert cause in capsys.readouterr().err and not (tmp_path / "joined").exists()
