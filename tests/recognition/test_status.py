"""Every input file ends with a status, and no cache entry omits speech."""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile

from fl_app.recognition import get_exit_status, open_recogniser, transcribe
from fl_app.recognition.discovery import find_recordings
from fl_app.recognition.pipeline import Recording
from fl_app.recognition.recogniser import BatchLimits, Recogniser, TranscriptSegment, Word
from fl_app.recognition.subtitles import render_srt, render_text, render_vtt
from fl_app.recognition.transcript_cache import LEGACY_FORMAT, TranscriptCacheEntry
from tests.media import stack_channels, write_tracks
from tests.sample_audio import BASE, RATE_HZ, WATER, make_silence, read_probe_clip, write_audio

RELEASED = Path(__file__).parents[1] / "released/1"


class FakeRecogniser(Recogniser):
    name = hash = "fake"

    def load_model(self):
        return BatchLimits(30)

    def transcribe_chunks(self, chunks):
        return [
            TranscriptSegment(chunk.start, chunk.end, [Word("new", chunk.start, chunk.end, 1)])
            for chunk in chunks
        ]


def test_exit_status():
    assert get_exit_status(["transcribed"] * 2) == 0
    assert get_exit_status(["partly_transcribed"]) == get_exit_status(["transcribed", "not_transcribed"]) == 1
    assert get_exit_status(["not_transcribed"] * 2) == 2


def test_a_directory_lists_every_file(tmp_path):
    for name in ("no-extension", "call.2024", "renamed.jpg"):
        soundfile.write(tmp_path / name, read_probe_clip(), RATE_HZ, format="WAV")
    contents = {
        "a.alaw": b"U" * 99,
        "b.dat": b"\0\xff",
        "README": b"two words",
        "c.pdf": b"%PDF\xff",
        "._a.wav": b"\0",
    }
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)
    files, ignored_files = find_recordings(tmp_path)
    assert {Path(file).name for file in files} == {
        "no-extension",
        "call.2024",
        "renamed.jpg",
        "a.alaw",
        "b.dat",
    }
    assert {Path(file).name for file in ignored_files} == {"README", "c.pdf", "._a.wav"}
    results = {
        Path(item.path).name: (item.status, item.text) for item in transcribe(tmp_path, FakeRecogniser())
    }
    assert results["no-extension"] == results["renamed.jpg"] == ("transcribed", "new")
    assert results["b.dat"] == ("not_transcribed", "")


@pytest.mark.parametrize("suffix", ["flac", "ogg", "mp3"])
def test_the_damaged_span_is_named_in_every_format(tmp_path, suffix):
    path = write_audio(tmp_path / f"a.{suffix}", np.resize(read_probe_clip(), 20 * RATE_HZ))
    content = bytearray(path.read_bytes())
    start, stop = len(content) * 4 // 10, len(content) * 6 // 10
    content[start:stop] = np.random.default_rng(0).bytes(stop - start)
    path.write_bytes(content)
    (transcript,) = transcribe(path, FakeRecogniser())
    fields = transcript.as_json()
    assert fields["status"] == "partly_transcribed" and transcript.seconds > 15
    assert 5 < fields["untranscribed"][0][0] < 9 and fields["untranscribed"][-1][1] < 15
    for render in (render_text, render_srt, render_vtt):
        assert "[partly transcribed: damaged or undecodable " in render(transcript)


def test_a_truncated_file_names_its_missing_end(tmp_path):
    path = write_audio(tmp_path / "a.flac", np.resize(read_probe_clip(), 20 * RATE_HZ))
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    (transcript,) = transcribe(path, FakeRecogniser())
    assert transcript.untranscribed == [(pytest.approx(10, abs=1), 20)]


def test_a_track_with_an_unknown_codec_is_reported(tmp_path):
    path = write_tracks(tmp_path / "a.mkv", [read_probe_clip(), read_probe_clip(0)], "flac")
    before, _, after = path.read_bytes().rpartition(b"A_FLAC")
    path.write_bytes(before + b"A_NONE" + after)
    (transcript,) = transcribe(path, FakeRecogniser())
    assert (transcript.status, transcript.text) == ("partly_transcribed", "new")
    assert "track 2 has an unknown codec" in transcript.error


@pytest.mark.usefixtures("wav2vec2")
def test_outputs_without_words_state_why_and_are_replaced_later(analyst, tmp_path):
    write_audio(tmp_path / "in/silent.wav", make_silence(1))
    (tmp_path / "in/broken.wav").write_bytes(b"RIFF")
    output_directory = tmp_path / "out"
    formats = [f"--format={name}" for name in ("text", "srt", "vtt", "json")]
    arguments = ("transcribe", tmp_path / "in", "--model", BASE, "--out", output_directory, *formats)
    analyst(*arguments, status=1)
    for suffix in ("txt", "srt", "vtt"):
        assert "[no speech]" in (output_directory / f"silent.{suffix}").read_text()
        assert "[not transcribed: expected a recording" in (output_directory / f"broken.{suffix}").read_text()
    assert json.loads((output_directory / "broken.json").read_text())["status"] == "not_transcribed"

    write_audio(tmp_path / "in/broken.wav", read_probe_clip())
    (output_directory / "silent.txt").write_text("")
    analyst(*arguments)
    assert (output_directory / "broken.txt").read_text() == f"{WATER}\n"
    assert (output_directory / "silent.txt").read_text() == "[no speech]\n"


@pytest.mark.parametrize(
    ("case", "expected"),
    [("mono", "old"), ("stereo", "old"), ("call", "new new"), ("tracks", "new new"), ("concatenated", "new")],
)
def test_a_legacy_cache_entry_is_used_only_if_it_covers_the_file(tmp_path, case, expected):
    samples = stack_channels(
        read_probe_clip(), read_probe_clip(0) if case in ("call", "tracks") else read_probe_clip()
    )
    tracks = {"stereo": [samples], "call": [samples], "tracks": list(samples.T)}.get(
        case, [read_probe_clip()]
    )
    path = write_tracks(tmp_path / ("a.mkv" if case == "tracks" else "a.flac"), tracks, "flac")
    path.write_bytes(path.read_bytes() * (2 if case == "concatenated" else 1))
    stored = Recording(
        seconds=len(samples) / RATE_HZ, segments=[TranscriptSegment(0, 1, [Word("old", 0, 1, 1)])]
    )
    file_hash = hashlib.sha256(path.read_bytes())
    TranscriptCacheEntry(tmp_path, file_hash, FakeRecogniser(), LEGACY_FORMAT).save(stored)
    assert next(transcribe(path, FakeRecogniser(), cache=tmp_path)).text.startswith(expected)


def test_the_released_cache_entry_opens(tmp_path, monkeypatch):
    recogniser = open_recogniser(RELEASED / "run/model")
    monkeypatch.setattr(
        recogniser, "transcribe_chunks", lambda _: pytest.fail("the cache entry was not used")
    )
    cache = shutil.copytree(RELEASED / "analyst/heard", tmp_path / "cache")
    (transcript,) = transcribe(RELEASED / "analyst/speech.opus", recogniser, cache=cache)
    expected = json.loads((RELEASED / "analyst/transcript.jsonl").read_text())
    assert transcript.as_json()["words"] == [word | {"channel": 1} for word in expected["words"]]
