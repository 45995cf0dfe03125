"""The outputs of `fedasr spot`, for prepared transcripts."""

import csv
import json

import numpy as np
import pytest
import soundfile

import fl_app.recognition
from fl_app.cli import recogniser_options
from fl_app.recognition import Transcript
from fl_app.recognition.recogniser import TranscriptSegment, Word

SAMPLE_RATE_HZ = 16000
TONES_HZ = (300, 1100)


def build_segment(text, start_s, channel):
    words = [Word(text, start_s, start_s + 0.5, 0.9, channel)]
    return TranscriptSegment(start_s, start_s + 1, words, "de", channel=channel)


@pytest.fixture
def run_spot(analyst, tmp_path, monkeypatch):
    """Run the command on a two-channel call, a damaged file, an unreadable file and a silent file."""
    monkeypatch.chdir(tmp_path)
    times = np.arange(4 * SAMPLE_RATE_HZ) / SAMPLE_RATE_HZ
    soundfile.write("call.wav", 0.5 * np.sin(2 * np.pi * np.outer(times, TONES_HZ)), SAMPLE_RATE_HZ)
    segments = [build_segment("Müller", 1, 1), build_segment("Kokainlieferung", 2, 2)]
    transcripts = {
        "call.wav": Transcript(path="call.wav", seconds=4, segments=segments),
        "cut.wav": Transcript(path="cut.wav", seconds=9, error="cut.wav: damaged.", untranscribed=[(3, 5)]),
        "bad.wav": Transcript(path="bad.wav", error="bad.wav: <b>no audio</b>."),
        "silent.wav": Transcript(path="silent.wav", seconds=1),
    }
    monkeypatch.setattr(recogniser_options, "open_recognisers", lambda *_, **__: [None])
    monkeypatch.setattr(fl_app.recognition, "transcribe", lambda paths, *_, **__: map(transcripts.get, paths))
    (tmp_path / "list.csv").write_text("Stichwort;Bemerkung\nMüller;x\nKokain;y\n", "cp1252")
    command = ("spot", "--keywords", "list.csv", "--encoding", "cp1252")
    return lambda *options, paths=transcripts, status=1: analyst(*command, *paths, *options, status=status)


def test_text_output_has_each_hit_and_each_file(run_spot):
    assert run_spot().out.splitlines() == [
        "call.wav  00:00:01.000  channel 1  Müller  0.90  Müller",
        "call.wav  00:00:02.000  channel 2  Kokain (inexact: part of a word)  0.90  Kokainlieferung",
        "call.wav  transcribed  2 hits",
        "cut.wav  partly transcribed (missing 00:00:03.000 to 00:00:05.000)  0 hits  damaged.",
        "bad.wav  not transcribed  <b>no audio</b>.",
        "silent.wav  transcribed  0 hits",
    ]
    run_spot(paths=["call.wav", "silent.wav"], status=0)
    run_spot(paths=["bad.wav"], status=2)


def test_json_csv_and_clips_have_the_channel_and_the_status(run_spot, tmp_path):
    output = run_spot("--json", "--out", "out")
    content = json.loads((tmp_path / "out/hits.json").read_text())
    assert [{"format": 1} | hit for hit in content["hits"]] == list(map(json.loads, output.out.splitlines()))
    assert [(hit["channel"], hit["inexact"], hit["match_type"]) for hit in content["hits"]] == [
        (1, False, "exact"),
        (2, True, "compound"),
    ]
    assert [(file["status"], file["untranscribed"], file["error"]) for file in content["files"]] == [
        ("transcribed", [], None),
        ("partly_transcribed", [[3, 5]], "cut.wav: damaged."),
        ("not_transcribed", [], "bad.wav: <b>no audio</b>."),
        ("transcribed", [], None),
    ]
    rows = csv.DictReader((tmp_path / "out/hits.csv").read_text("utf-8-sig").splitlines())
    assert [(row["channel"], row["inexact"]) for row in rows] == [("1", "False"), ("2", "True")]
    for number, tone_hz in enumerate(TONES_HZ, 1):
        samples, _ = soundfile.read(tmp_path / f"out/clips/{number}.flac")
        power = np.abs(np.fft.rfft(samples)) ** 2
        assert power[round(tone_hz * len(samples) / SAMPLE_RATE_HZ)] > 0.99 * power.sum()


def test_html_report_marks_inexact_hits_and_lists_each_file(run_spot, browser, tmp_path):
    (tmp_path / "documents").mkdir()
    (tmp_path / "documents/notes.txt").write_text("Seized on Monday.")
    run_spot("--out", "out", paths=["call.wav", "cut.wav", "bad.wav", "silent.wav", "documents"])
    (other_file,) = json.loads((tmp_path / "out/hits.json").read_text())["passed_over"]
    assert other_file["path"] == "documents/notes.txt" and "not a recording" in other_file["reason"]
    page = browser.new_context(offline=True).new_page()
    page.goto((tmp_path / "out/hits.html").as_uri())
    assert page.locator(".channel").all_inner_texts() == ["1", "2"]
    assert page.locator(".inexact small").all_inner_texts() == ["inexact: part of a word"]
    assert "2 recordings" in page.inner_text(".alert")
    page.uncheck("#inexact")
    assert page.locator("mark:visible").all_inner_texts() == ["Müller"]
    assert page.locator("#files td.text:visible").all_inner_texts() == [
        "partly transcribed (missing 00:00:03.000 to 00:00:05.000)\ndamaged.",
        "not transcribed\n<b>no audio</b>.",
        "transcribed",
        "transcribed",
        f"passed over\n{other_file['reason']}",
    ]
