"""The auditor's page, as headless Chromium shows it."""

import hashlib
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from fl_app.federation.protocol.run_record import Report
from fl_app.report import messages
from fl_app.report.bundle import ReportBundle, render_files
from fl_app.report.html_report import render_html_report
from fl_app.report.metrics import MODEL_LABELS, ReportMetrics

RELEASED = Path(__file__).parents[1] / "released" / "1"
DESKTOP, PHONE, PAPER = (1280, 800), (390, 844), (680, 1000)  # Paper is A4 minus its margins.
INTERVALS = {
    "better": (-0.034, -0.012),
    "worse": (0.006, 0.031),
    "equivalent": (-0.007, 0.005),
    "undecided": (-0.019, 0.024),
}


def hash_text(text):
    return hashlib.sha256(text.encode()).hexdigest()


def make_score(wer, weights):
    errors = round(wer * 20_000)
    counts = {"substitutions": errors - errors // 4 - errors // 9, "deletions": errors // 4}
    return counts | {
        "words": 20_000,
        "insertions": errors // 9,
        "characters": 110_000,
        "character_errors": 2 * errors,
        "empty_share": 0,
        "validation_loss_sum": 1,
        "validation_labels": 1,
        "weights_hash": hash_text(weights),
    }


def make_node(name, wer, verdict, role):
    intervals = {"pooled": INTERVALS[verdict], "initial": (wer - 1.02, wer - 0.98), "site": (-0.081, -0.043)}
    if role == "dummy":
        del intervals["site"]
    models = {model: make_score(wer - sum(bounds) / 2, model) for model, bounds in intervals.items()}
    models["federated"] = make_score(wer, "federated")
    unit = {"unit": "speaker", "units": 40} if role == "site" else {"unit": "utterance", "units": 900}
    differences = [
        {"model": hash_text("federated"), "baseline": hash_text(model), "low": low, "high": high, **unit}
        for model, (low, high) in intervals.items()
    ]
    errors = {score["weights_hash"]: score["substitutions"] // 2 for score in models.values()}
    cells = [{"attribute": "gender", "label": "female", "speakers": 17, "words": 8000, "errors": errors}]
    split = {"utterances": 2100, "seconds": 9000, "speakers": 40}
    speech = {"train": split | {"unusable": {"too_long": 12}}, "validation": split, "test": split}
    return {
        "role": role,
        "speech": speech | {"fingerprint": hash_text(name), "test_fingerprint": hash_text(f"test {name}")},
        "models": models,
        "reasons": {"site": "it does not train"} if role == "dummy" else {},
        "assessed": {"findings": {"differences": differences, "cells": cells}, "signature": "0" * 512},
    }


def make_report(verdicts, rounds=10, trains="federated site pooled", run="made-up"):
    """An unsigned report, given each node's verdict against pooled. The last node is the dummy."""
    *sites, dummy = verdicts
    rates = {name: 0.18 + 0.03 * (index % 7) for index, name in enumerate(verdicts)}
    nodes = {
        name: make_node(name, rates[name], verdict, "dummy" if name == dummy else "site")
        for name, verdict in verdicts.items()
    }
    for name, node in nodes.items():
        released = {owner: nodes[owner]["models"]["site"] for owner in sites[1:]}
        node["site_models"] = {
            owner: own if owner == name else make_score(0.43, owner) for owner, own in released.items()
        }
    contributor = {"steps": 90, "skipped_steps": 0, "loss": 1, "share": 1 / len(sites), "duration_s": 200}
    records = [
        {
            "round": number,
            "outcome": "undone" if number == 4 else "kept",
            "roster": dict.fromkeys(sites[number == 2 :], contributor),
            "absent": {sites[0]: "it did not answer in time"} if number == 2 else {},
            "scores": {
                name: make_score(0.9 if number == 4 else wer + 0.6 * (1 - number / rounds) ** 5, "federated")
                for name, wer in rates.items()
            },
            "deadline_s": 900,
            "duration_s": 260,
            "bytes_up": 3_800_000_000,
            "bytes_down": 5_100_000_000,
        }
        for number in range(1, rounds + 1)
    ]
    return Report.model_validate(
        {
            "run": run,
            "job": {"name": "made-up", "language": "en", "trains": trains},
            "job_hash": hash_text(run),
            "fedasr_version": "0.1.0",
            "normaliser_version": 1,
            "start_hash": hash_text("start"),
            "finished": True,
            "nodes": nodes,
            "rounds": records if "federated" in trains else [],
            "ledger": [{"part": "job", "hash": hash_text("job"), "head": hash_text(f"head {run}")}],
            "countersignatures": dict.fromkeys(verdicts, "0"),
        }
    )


def make_mixed_report(**overrides):
    verdicts = {"north": "equivalent", "harbour": "better", "south": "worse", "dummy": "undecided"}
    return make_report(verdicts, **overrides)


def make_large_report(rounds=12):
    names = [f"Polizeipraesidium_Oberbayern_Sued_Kriminalpolizeiinspektion_{index}" for index in range(50)]
    return make_report(dict.fromkeys(names, "better") | {names[-1]: "worse", "dummy": "equivalent"}, rounds)


@pytest.fixture
def show(browser, tmp_path):
    """Return a function that opens a file or renders reports. The page must make no request or error."""
    context, events = browser.new_context(offline=True), []

    def open_page(*sources, size=DESKTOP):
        file = sources[0]
        if isinstance(file, Report):
            file = tmp_path / "page.html"
            file.write_bytes(render_html_report(ReportMetrics(sources)).encode())
        page = context.new_page()
        page.set_viewport_size({"width": size[0], "height": size[1]})
        page.on("request", lambda request: request.url == file.as_uri() or events.append(request.url))
        for event in ("console", "dialog", "pageerror"):
            page.on(event, lambda detail: events.append(str(detail)))
        page.goto(file.as_uri())
        return page

    yield open_page
    context.close()
    assert not events


def read_table_rows(page, table):
    return page.locator(f"#{table} tbody tr").evaluate_all(
        "rows => rows.map(row => [...row.cells].map(cell => cell.innerText.replace(/\\s+/g, ' ').trim()))"
    )


def get_bottom_y(page, selector):
    box = page.locator(selector).last.bounding_box()
    return box["y"] + box["height"]


def test_the_page_shows_the_values_of_report_json(show, finished_run):
    page, stored = show(finished_run / "report.html"), json.loads((finished_run / "report.json").read_text())
    results = [(model, node["models"][model]) for node in stored["nodes"].values() for model in MODEL_LABELS]
    for row, (model, score) in zip(read_table_rows(page, "counts"), results, strict=True):
        if score:
            counts = [str(score[key]) for key in ("words", "substitutions", "deletions", "insertions")]
            assert row[-7:] == [MODEL_LABELS[model], f"{score['wer']:.1%}", f"{score['cer']:.1%}", *counts]
        else:
            assert row[-1].startswith("No score: ")
    north = stored["nodes"]["north"]
    hashes = {north["models"][model]["weights_hash"]: model for model in ("pooled", "site")}
    for interval in north["assessed"]["findings"]["differences"]:
        if model := hashes.get(interval["baseline"]):
            cell_text = read_table_rows(page, "verdicts")[0][2 if model == "pooled" else 3].replace("−", "-")
            low, high = re.search(r"\((\S+) to (\S+)\)", cell_text).groups()
            assert [float(low), float(high)] == pytest.approx(
                [100 * interval["low"], 100 * interval["high"]], abs=0.006
            )
    record = page.inner_text("#record")
    for fingerprint in (
        stored["ledger"][-1]["head"],
        stored["model_hash"],
        north["speech"]["test_fingerprint"],
    ):
        assert fingerprint in record
    assert "fedasr verify RUN_DIR --ca rootCA.pem" in record and "verified" not in page.inner_text("body")
    assert "gender: female" in page.inner_text("#groups")
    assert "=1+1 has speakers in both its training and its test speech" in page.inner_text("#warnings")


def test_names_are_escaped(show, finished_run):
    page = show(finished_run / "report.html")
    assert [row[0] for row in read_table_rows(page, "verdicts")][1:3] == ["<script>alert(1)</script>", "=1+1"]
    assert page.locator("script").count() == 0
    name = '"><img src=x onerror=alert(1)></style>{{ 1 + 1 }}'
    report = make_report({name: "better", "b": "worse", "dummy": "worse"})
    report.warnings.append(name)
    page = show(report)
    assert page.locator("img, [onerror]").count() == 0 and read_table_rows(page, "verdicts")[0][0] == name
    assert name in page.locator(".panels svg").first.get_attribute("aria-label")


def test_the_content_security_policy_blocks_an_injected_script(browser):
    page = browser.new_page()
    page.set_content(
        render_html_report(ReportMetrics([make_mixed_report()])).replace(
            "<main>", "<script>window.ran = true</script><main>"
        )
    )
    assert page.evaluate("window.ran") is None
    page.close()


def test_the_first_screen_contains_every_verdict(show):
    report = make_report({f"site-{index}": verdict for index, verdict in enumerate([*INTERVALS] * 2)})
    report.warnings.append("Round 4 was undone.")
    page = show(report)
    assert get_bottom_y(page, "#answer") <= DESKTOP[1]
    assert [row[2].split()[0][1:] for row in read_table_rows(page, "verdicts")] == [*INTERVALS] * 2
    assert read_table_rows(page, "verdicts")[0][1:3] == ["18.0%", "✓better −2.30 (−3.40 to −1.20)"]
    answer = page.inner_text("#answer")
    assert (
        "Read 1 warning" in answer and "margin of 1 point" in answer and "utterances were resampled" in answer
    )
    assert get_bottom_y(show(make_mixed_report(), size=PHONE), "#verdicts") <= PHONE[1]


def test_among_fifty_sites_the_one_that_did_worse_is_on_the_first_screen(show):
    page = show(make_large_report())
    assert get_bottom_y(page, "#verdicts .worse") <= DESKTOP[1]
    assert page.locator(".panels svg").count() == 51


@pytest.mark.parametrize("factory", [make_mixed_report, make_large_report])
def test_nothing_overflows_a_phone_or_paper(show, factory):
    page = show(factory(), size=PHONE)
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE[0]
    page.set_viewport_size({"width": PAPER[0], "height": PAPER[1]})
    page.emulate_media(media="print")
    assert page.evaluate("document.documentElement.scrollWidth") <= PAPER[0]
    assert page.locator(".box").evaluate_all(
        "boxes => boxes.every(box => box.scrollWidth <= box.clientWidth)"
    )


def test_the_page_prints_to_pdf(show):
    pdf = show(make_mixed_report()).pdf(format="A4")
    assert pdf.startswith(b"%PDF") and 2 <= len(re.findall(rb"/Type /Page\b", pdf)) <= 8


def test_the_plots_draw_the_reported_values(show):
    page = show(make_mixed_report())
    equivalent, better, worse, undecided = (
        {
            shape: plot.locator(f".{shape}").evaluate(
                "shape => { const b = shape.getBBox(); return [b.x, b.x + b.width] }"
            )
            for shape in ("band", "zero", "bar")
        }
        for plot in page.locator(".forest").first.get_by_role("img").all()
    )
    zero = better["zero"][0]
    assert equivalent["band"][0] < equivalent["bar"][0] < equivalent["bar"][1] < equivalent["band"][1]
    assert better["bar"][1] < zero < worse["bar"][0] and undecided["bar"][0] < zero < undecided["bar"][1]
    dummy = page.locator(".panels svg").last
    assert dummy.get_attribute("aria-label") == "WER by round at dummy: 100.0% at round 0, 27.0% at round 10"
    assert (dummy.locator(".dot").count(), dummy.locator(".cross").count()) == (10, 1)


def test_the_matrix_explains_its_empty_cells(show):
    page = show(make_mixed_report())
    assert read_table_rows(page, "matrix-1")[:2] == [
        ["north", "24.2%", "–", "–", "–"],
        ["harbour", "43.0%", "27.2%", "43.0%", "43.0%"],
    ]
    assert re.search("are empty: north.*allow_model_release", page.inner_text("#site-models"))


def test_the_round_table_names_absent_sites_and_rollbacks(show):
    table = read_table_rows(show(make_mixed_report()), "rounds")
    assert table[1][2] == "harbour, south Without north: it did not answer in time."
    assert table[3] == ["4", "undone", "north, harbour, south", "90.0%", "4.3 min", "3.8 GB", "5.1 GB"]


def test_an_older_report_lists_its_missing_metrics(show):
    page = show(Report.read(RELEASED))
    for metric in ("character error rates", "speakers", "intervals", "bytes", "ledger"):
        assert metric in page.inner_text("#warnings")
    assert page.inner_text("h1").startswith("The test cannot tell")
    assert read_table_rows(page, "verdicts")[0][2] == "?undecided 0.00 (no interval)"
    assert "None" not in page.inner_text("body")


def test_joined_runs_each_show_their_job_and_ledger(show):
    page = show(
        make_mixed_report(trains="pooled", run="second"), make_mixed_report(trains="federated", run="first")
    )
    assert page.inner_text("h1").startswith("Federation did at least as well as centralized training")
    assert all(hash_text(f"head {run}") in page.inner_text("#record") for run in ("first", "second"))
    assert page.locator(".job").count() == 2 and len(read_table_rows(page, "rounds")) == 10


@pytest.mark.parametrize(
    ("verdicts", "expected"),
    [
        ("equivalent equivalent", "Federation did as well as centralized training at both nodes."),
        ("better better better", "Federation did better than centralized training at all 3 nodes."),
        ("better equivalent", "Federation did at least as well as centralized training at both nodes."),
        ("worse worse", "Federation did worse than centralized training at both nodes."),
        (
            "undecided undecided",
            "The test cannot tell whether federation did as well as centralized training.",
        ),
        (
            "equivalent worse undecided",
            "Federation did as well as centralized training at 1 of 3 nodes, and worse at 1. "
            "At 1 the test cannot tell.",
        ),
    ],
)
def test_the_headline_claims_no_more_than_the_verdicts(verdicts, expected):
    report = make_report({f"node-{index}": verdict for index, verdict in enumerate(verdicts.split())})
    assert messages.build_headlines(ReportMetrics([report]))[0] == expected


def test_a_missing_score_is_not_counted_as_a_success():
    report = make_report(dict.fromkeys("abc", "better"))
    report.nodes["a"].models["federated"], report.nodes["a"].reasons["federated"] = None, "it was offline"
    html = render_html_report(ReportMetrics([report]))
    assert (
        "at 2 of 3 nodes. 1 node lacks a score for this comparison: a.</h1>" in html
        and "no federated score: it was offline" in html
    )


@pytest.mark.parametrize(
    ("trains", "expected"),
    [
        ("federated", "No centralized model was trained"),
        ("site pooled", "No federated model was trained"),
        ("federated site", "Federation did better than site-only training at all 3 sites."),
    ],
)
def test_the_headline_follows_what_was_trained(trains, expected):
    assert f"<h1>{expected}" in render_html_report(ReportMetrics([make_mixed_report(trains=trains)]))


@pytest.mark.parametrize("rounds", [0, 3])
def test_an_unfinished_run_gives_no_verdict(rounds):
    report = make_mixed_report(rounds=rounds)
    report.finished = False
    for node in report.nodes.values():
        node.models, node.speech, node.assessed, node.site_models = {}, None, None, {}
    html = render_html_report(ReportMetrics([report]))
    assert "<h1>The run has not finished" in html and "None" not in html


def test_a_thousand_rounds_keep_lines_short():
    html = render_html_report(ReportMetrics([make_mixed_report(rounds=1000)]))
    assert max(map(len, html.splitlines())) < 500 and len(html) < 500_000


def test_another_process_writes_the_same_bytes(finished_run, tmp_path):
    code = (
        "import pathlib, sys; from fl_app.report.bundle import ReportBundle; "
        "run, out = map(pathlib.Path, sys.argv[1:]); ReportBundle.read(run).write(out, with_json=False)"
    )
    subprocess.run(
        [sys.executable, "-c", code, finished_run, tmp_path],
        env=os.environ | {"PYTHONHASHSEED": "7", "LC_ALL": "C", "TZ": "Asia/Tokyo"},
        check=True,
    )
    for name, content in render_files(ReportBundle.read(finished_run)).items():
        assert (tmp_path / name).read_bytes() == content
