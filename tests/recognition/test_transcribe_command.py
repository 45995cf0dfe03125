"""`fedasr transcribe`, and the transcript cache."""

import hashlib
import json
import shutil

import av
import numpy as np
import pytest

from fl_app.corpus.load import Corpus
from fl_app.recognition import transcribe
from fl_app.recognition.ctc_recogniser import CtcRecogniser
from tests.lm.helpers import build_arpa_text
from tests.sample_audio import BASE, RATE_HZ, WATER, WHISPER, make_silence, read_probe_clip, write_audio

pytestmark = pytest.mark.usefixtures("wav2vec2")


def write_video(path, samples):
    with av.open(str(path), "w") as file:
        video_stream, audio_stream = (
            file.add_stream("mpeg4", 1, width=32, height=32),
            file.add_stream("aac", RATE_HZ),
        )
        frame = av.AudioFrame.from_ndarray(samples[None], "flt", "mono")
        frame.sample_rate = RATE_HZ
        file.mux([*video_stream.encode(av.VideoFrame(32, 32)), *video_stream.encode()])
        file.mux([*audio_stream.encode(frame), *audio_stream.encode()])


def test_unreadable_files_do_not_stop_a_directory(analyst, tmp_path):
    valid_path = write_audio(tmp_path / "b/Call 1.WAV", read_probe_clip())
    write_video(tmp_path / "b/clip.mp4", read_probe_clip())
    for name, content in {"a.mp3": b"junk" * 99, "empty.wav": b"", "notes.docx": b"x"}.items():
        (tmp_path / name).write_bytes(content)
    output = analyst("transcribe", tmp_path, tmp_path / "missing.wav", "--model", BASE, "--json", status=1)
    lines = {line["path"].rpartition("/")[2]: line for line in map(json.loads, output.out.splitlines())}
    assert [name for name, line in lines.items() if "error" in line] == ["a.mp3", "empty.wav", "missing.wav"]
    assert lines["clip.mp4"]["text"] == (line := lines["Call 1.WAV"])["text"] == WATER
    assert (
        line["sha256"] == hashlib.sha256(valid_path.read_bytes()).hexdigest()
        and len(line["model_hash"]) == 64
    )
    assert [word["word"] for word in line["words"]] == WATER.split()
    assert all(
        0 <= word["start"] < word["end"] <= line["seconds"] and word["confidence"] > 0.5
        for word in line["words"]
    )
    assert "notes.docx" in output.err and "3 of 5 files" in output.err


def test_damaged_file_gives_words_and_an_error_and_is_not_cached(wav2vec2, tmp_path):
    path = write_audio(tmp_path / "a.flac", read_probe_clip(), make_silence(3), read_probe_clip(0))
    path.write_bytes(path.read_bytes()[:-9000])
    (transcript,) = transcribe(path, wav2vec2, cache=tmp_path / "cache")
    assert transcript.text.startswith(WATER) and "damaged" in transcript.as_json()["error"]
    assert not list((tmp_path / "cache").iterdir())


def test_outputs_are_written_and_edited_files_are_not_overwritten(analyst, tmp_path):
    for name in ("in/a.wav", "in/a.flac", "in/deep/b.wav"):
        write_audio(tmp_path / name, make_silence(1), read_probe_clip())
    output_directory = tmp_path / "out"
    arguments = ("transcribe", tmp_path / "in", "--model", BASE, "--out", output_directory)
    analyst(*arguments, "--format", "text", "--format", "SRT", "--format", "vtt")
    names = {str(path.relative_to(output_directory)) for path in output_directory.rglob("*.txt")}
    assert names == {"a.wav.txt", "a.flac.txt", "deep/b.txt"}
    for suffix in ("srt", "vtt"):  # The subtitles can be read back as a corpus.
        write_audio(tmp_path / suffix / "b.wav", make_silence(1), read_probe_clip())
        shutil.copy(output_directory / f"deep/b.{suffix}", tmp_path / suffix)
        (utterance,) = Corpus(tmp_path / suffix)
        assert utterance.text == WATER and 1 <= utterance.segment.start_s < 1.5

    (output_directory / "deep/b.txt").write_text("corrected")
    assert (
        "not overwritten" in analyst(*arguments, status=1).err
        and (output_directory / "deep/b.txt").read_text() == "corrected"
    )
    analyst(*arguments, "--overwrite")
    assert (output_directory / "deep/b.txt").read_text() == f"{WATER}\n"


def test_interrupted_batch_resumes_from_an_encrypted_cache(wav2vec2, tmp_path, monkeypatch):
    files, cache = (
        [write_audio(tmp_path / f"{index}.wav", read_probe_clip(index)) for index in (2, 0)],
        tmp_path / "cache",
    )
    batch = transcribe(files, wav2vec2, cache=cache)
    first = next(batch)
    batch.close()
    (entry,) = cache.iterdir()
    assert b"water" not in entry.read_bytes() and first.sha256 not in entry.name

    calls, original = [], CtcRecogniser.transcribe_chunks
    monkeypatch.setattr(CtcRecogniser, "transcribe_chunks", lambda *args: calls.append(1) or original(*args))
    cached, second = transcribe(files, wav2vec2, cache=cache)
    assert len(calls) == 1 and second.words and cached.as_json() == first.as_json()
    assert np.array_equal(*(transcript.segments[0].posteriors.log_probs_TV for transcript in (first, cached)))

    entry.write_bytes(entry.read_bytes()[:-1])
    assert next(transcribe(files[0], wav2vec2, cache=cache)).text == WATER and len(calls) == 2


def test_language_model_rescores_a_cached_transcript(analyst, tmp_path):
    pytest.importorskip("ctc_beam_decoder")
    (tmp_path / "a.arpa").write_text(build_arpa_text(["please bring me some gold water"] * 9 + ["cold"]))
    arguments = ("transcribe", write_audio(tmp_path / "a.wav", read_probe_clip()), "--model", BASE)
    assert analyst(*arguments).out == f"{WATER}\n"
    line = json.loads(analyst(*arguments, "--lm", tmp_path / "a.arpa", "--json").out)
    assert len(line["lm_hash"]) == 64 and [word["word"] for word in line["words"]][:2] == ["please", "bring"]
    assert analyst(*arguments).out == f"{WATER}\n"


@pytest.mark.usefixtures("whisper")
def test_whisper_accepts_a_language_code(analyst, tmp_path):
    path = write_audio(tmp_path / "a.wav", read_probe_clip())
    arguments = ("transcribe", path, "--model", WHISPER, "--json", "--language")
    line = json.loads(analyst(*arguments, "EN", "--no-repeats").out)
    assert line["language"] == "en" and "cold water" in line["text"].lower()
    assert "found 'english'" in analyst(*arguments, "english", status=2).err


def test_invalid_arguments_are_reported(analyst, tmp_path, headless):
    path = write_audio(tmp_path / "in/a.wav", read_probe_clip())
    (tmp_path / "none").mkdir()
    for arguments, message in [
        ((path,), "--model"),
        ((path, "--model", tmp_path / "missing"), "no such directory"),
        ((path, "--model", "hub/models--a--b"), "no such directory"),
        ((path, "--model", tmp_path / "none"), "config.json"),
        ((path, "--model", headless), "no CTC head"),
        ((path, "--model", BASE, "--model", WHISPER), "route fit"),
        ((path, "--model", BASE, "--format", "srt", "--json"), "--out"),
        ((path, "--model", BASE, "--beam", 3), "--lm"),
        ((path, "--router", tmp_path), "router.json"),
        ((tmp_path / "none", "--model", BASE), "found none"),
    ]:
        assert message in analyst("transcribe", *arguments, status=2).err
