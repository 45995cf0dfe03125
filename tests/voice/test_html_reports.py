"""The HTML reports, rendered in headless Chromium."""

import json
import re

import numpy as np
import pytest

from fl_app.voice import plots
from tests.report.test_html_report import DESKTOP, PHONE, read_table_rows, show  # noqa: F401
from tests.voice.voices import write_recording

OVERFLOWS = "document.documentElement.scrollWidth > innerWidth"


@pytest.mark.parametrize("size", [DESKTOP, PHONE])
def test_the_validation_report_shows_the_stored_metrics(show, system, validation, size):  # noqa: F811
    page = show(system / "validation.html", size=size)
    for condition, results in validation["conditions"].items():
        for row, (name, entry) in zip(
            read_table_rows(page, f"{condition}-systems"), results["systems"].items(), strict=True
        ):
            assert [cell.split()[0] for cell in row[:3]] == [
                name,
                f"{entry['eer']:.1%}",
                f"{entry['cllr']:.3f}",
            ]
        assert [row[0] for row in read_table_rows(page, f"{condition}-speakers")] == [
            entry["speaker"] for entry in results["by_speaker"]
        ]
        passed = [f"{entry['impostors_passed']:.1%}" for entry in results["thresholds"]["fused"]]
        assert [row[-1] for row in read_table_rows(page, f"{condition}-thresholds")] == passed
        assert [page.locator(f"#{condition}-{plot} svg").count() for plot in ("tippett", "det")] == [7, 7]
    assert "one session" in page.inner_text("#cautions")
    assert not page.evaluate(OVERFLOWS)


def test_the_comparison_report_shows_each_recording_and_escapes_paths(
    show,  # noqa: F811
    run_voice,
    known,
    system,
    tmp_path,
):
    write_recording(tmp_path / "files/<img src=x>.wav", "male", 18, slice(11, 14))
    write_recording(tmp_path / "files/short.wav", "male", 18, slice(11, 12))
    output = run_voice(
        "compare", known, tmp_path / "files", "--system", system, "--json", "--page", tmp_path / "a.html"
    )
    first, second = map(json.loads, output.splitlines())
    page = show(tmp_path / "a.html", size=PHONE)
    assert [row[:2] for row in read_table_rows(page, "ranking")] == [
        [first["questioned"]["path"], "1"],
        [second["questioned"]["path"], "–"],
    ]
    assert page.locator(".ratio").all_inner_texts() == [f"{first['log10_lr']:+.2f}"]
    text = page.inner_text("main")
    for fact in (
        first["known"]["sha256"],
        first["questioned"]["sha256"],
        first["statement"],
        *second["reasons"],
    ):
        assert fact in text
    assert not re.search(r"\bsame\b", text)
    assert not page.evaluate(OVERFLOWS)


def test_the_curves_pass_through_the_error_rates():
    ratios, is_same = np.array([-2.0, 1, 2, 3, -6, -5, -4, 2.5]), np.repeat([True, False], 4)

    def get_height(plot, line, x):
        points = np.array([point.split(",") for point in plot.lines[line].split()], float)
        return np.interp(x, *points[np.argsort(points[:, 0], kind="stable")].T)

    tippett = plots.build_tippett_plot(ratios, is_same)
    for line in tippett.lines:  # A quarter of each class is on the wrong side of zero.
        assert get_height(tippett, line, tippett.x_ticks["0"]) == pytest.approx(tippett.y_ticks["25%"], abs=1)
    det = plots.build_det_plot(np.append(ratios, [4, -7]), np.append(is_same, [True, False]))
    assert f"{det.x_ticks['20%']:.0f},{det.y_ticks['20%']:.0f}" in det.lines["curve"]
