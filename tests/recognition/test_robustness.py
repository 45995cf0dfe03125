"""Known failure modes of speech recognisers, tested with real models."""

import numpy as np
import pytest
import torch
from scipy import linalg, signal

from fl_app.audio.segment_reader import read_audio
from fl_app.recognition import open_recogniser, transcribe
from fl_app.recognition.segmentation import Chunk
from fl_app.scoring.error_counts import count_errors
from fl_app.search import Spotter
from fl_app.text.normalise import normalise
from tests.sample_audio import (
    RATE_HZ,
    SPEECH,
    WATER,
    make_silence,
    needs_speech,
    read_probe_clip,
    write_audio,
)


@pytest.fixture(params=["wav2vec2", "whisper"])
def recogniser(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def transcribe_audio(tmp_path):
    return lambda recogniser, *parts: next(transcribe(write_audio(tmp_path / "a.wav", *parts), recogniser))


def normalise_text(transcript):
    return normalise(transcript.text, "en")


def make_whispered_speech(waveform):
    """Replace the excitation of each frame's LPC filter with white noise."""
    rng, window, result = np.random.default_rng(0), np.hanning(400), np.zeros(len(waveform))
    for start in range(0, len(waveform) - 400, 100):
        frame = waveform[start : start + 400] * window
        autocorrelation = np.correlate(frame, frame, "full")[399:418] + np.eye(19)[0] * 1e-9
        lpc_coefficients = np.r_[1, -linalg.solve_toeplitz(autocorrelation[:-1], autocorrelation[1:])]
        filtered_noise = signal.lfilter([1], lpc_coefficients, rng.normal(size=800))[400:]
        result[start : start + 400] += filtered_noise * window * frame.std() / filtered_noise.std()
    return result


def make_chords(seconds):
    times_s = np.arange(RATE_HZ // 2) / RATE_HZ
    roots = 220 * 2 ** (np.random.default_rng(0).integers(0, 12, 2 * seconds) / 12)
    pitches = np.outer([1, 1.26, 1.5], [1, 2, 3]).ravel()
    return np.concatenate(
        [
            0.05 * np.exp(-4 * times_s) * np.sin(2 * np.pi * np.outer(root * pitches, times_s)).sum(0)
            for root in roots
        ]
    )


@pytest.mark.parametrize(
    "waveform",
    [make_silence(5), make_chords(12), np.random.default_rng(0).normal(0, 0.05, 8 * RATE_HZ)],
    ids=["zeros", "music", "noise"],
)
def test_no_speech_gives_no_words_and_no_hits(recogniser, transcribe_audio, waveform):
    transcript = transcribe_audio(recogniser, waveform)
    fields = transcript.as_json()
    assert (fields["text"], fields["no_speech"], fields["skipped"]) == (
        "",
        True,
        [(0, len(waveform) / RATE_HZ)],
    )
    assert list(Spotter(["thank", "you"]).search([transcript])) == [(transcript, [])]


def test_word_times_are_correct_after_thirty_seconds(recogniser, transcribe_audio):
    transcript = transcribe_audio(
        recogniser, read_probe_clip(), make_silence(33 - len(read_probe_clip()) / RATE_HZ), read_probe_clip()
    )
    assert normalise_text(transcript) == f"{WATER} {WATER}"
    assert transcript.words[7].start - transcript.words[1].start == pytest.approx(33, abs=0.15)
    assert any(start < 4 and end > 32 for start, end in transcript.skipped)


@needs_speech
def test_the_language_is_detected_on_speech(whisper, transcribe_audio):
    german = read_audio(SPEECH / "common-voice-de/train/common_voice_de_17565344.opus", max_s=30)
    transcript = transcribe_audio(whisper, make_silence(30), german, make_silence(30))
    assert transcript.language == "de" and "zug" in normalise_text(transcript)
    assert all(30 <= word.start <= word.end < 35 for word in transcript.words)


def test_whispered_speech_after_normal_speech_is_transcribed(recogniser, transcribe_audio):
    first = transcribe_audio(recogniser, read_probe_clip(0))
    both = transcribe_audio(
        recogniser,
        read_probe_clip(0),
        make_silence(0.5),
        0.02 * make_whispered_speech(read_probe_clip()),
        make_silence(5),
    )
    assert count_errors([f"{normalise_text(first)} {WATER}"], [normalise_text(both)]).errors <= 1


def test_very_quiet_speech_is_transcribed(recogniser, transcribe_audio):
    assert normalise_text(transcribe_audio(recogniser, 0.002 * read_probe_clip())) == WATER


@pytest.mark.parametrize("sample_count", [0, 399, 400])
def test_very_short_audio_gives_no_words(recogniser, transcribe_audio, sample_count):
    fragment = read_probe_clip()[8000 : 8000 + sample_count]
    assert transcribe_audio(recogniser, fragment).words == []
    assert normalise_text(transcribe_audio(recogniser, read_probe_clip(), make_silence(2), fragment)) == WATER


def test_chunk_shorter_than_one_frame_is_accepted(wav2vec2):
    assert len(wav2vec2.transcribe_chunks([Chunk(0, 0.02, read_probe_clip()[:399], 0)])) == 1


def test_segment_does_not_depend_on_other_chunks_in_the_batch(wav2vec2):
    short, long = (
        Chunk(0, 1, read_probe_clip()[:RATE_HZ], 0),
        Chunk(0, 6, np.resize(read_probe_clip(0), 6 * RATE_HZ), 0),
    )
    alone, batched = wav2vec2.transcribe_chunks([short])[0], wav2vec2.transcribe_chunks([long, short])[1]
    assert alone.words and [word[:3] for word in alone.words] == [word[:3] for word in batched.words]


def test_no_word_is_lost_or_duplicated_at_a_cut_inside_speech(wav2vec2, transcribe_audio):
    words = transcribe_audio(wav2vec2, read_probe_clip()).words
    trimmed = read_probe_clip()[
        round((words[0].start - 0.04) * RATE_HZ) : round((words[-1].end + 0.08) * RATE_HZ)
    ]
    transcript = transcribe_audio(wav2vec2, np.tile(trimmed, 16))
    assert len(transcript.segments) > 1 and transcript.text == " ".join([WATER] * 16)


def test_channels_in_opposite_phase_do_not_cancel(wav2vec2, transcribe_audio):
    assert transcribe_audio(wav2vec2, np.column_stack([read_probe_clip(), -read_probe_clip()])).text == WATER


@pytest.mark.parametrize("instructions", ["avx2", "avx512_bf16"])
def test_int8_and_bf16_give_the_correct_text(wav2vec2, tmp_path, monkeypatch, instructions):
    if not torch.cpu.get_capabilities().get(instructions):
        pytest.skip(f"this CPU lacks {instructions}")
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {instructions: True})
    (transcript,) = transcribe(
        write_audio(tmp_path / "a.wav", read_probe_clip()), open_recogniser(wav2vec2.name)
    )
    assert transcript.text == WATER


def test_whisper_falls_back_to_the_cpu_without_cublas(whisper, transcribe_audio, monkeypatch, cache_env):
    def raise_missing_library(name):
        raise OSError(f"{name}: cannot open shared object file")

    monkeypatch.setenv("XDG_CACHE_HOME", cache_env["XDG_CACHE_HOME"])
    monkeypatch.setattr("ctranslate2.get_cuda_device_count", lambda: 1)
    monkeypatch.setattr("fl_app.recognition.whisper.CDLL", raise_missing_library)
    assert normalise_text(transcribe_audio(open_recogniser(whisper.name), read_probe_clip())) == WATER
