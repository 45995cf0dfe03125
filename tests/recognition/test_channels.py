"""Each source of speech is transcribed once, under its own channel."""

import numpy as np
import pytest
import soundfile

from fl_app.audio.channels import to_mono
from fl_app.audio.decoding import Block
from fl_app.audio.segment_reader import SegmentReader
from fl_app.corpus.utterance import Utterance
from fl_app.evaluation.test_set import EvaluationSet
from fl_app.recognition import transcribe
from fl_app.recognition.duplicates import remove_duplicates
from fl_app.recognition.recogniser import TranscriptSegment, Word
from fl_app.recognition.segmentation import split_into_chunks
from fl_app.recognition.sources import separate_sources
from fl_app.recognition.subtitles import render_srt, render_text
from fl_app.scoring.error_counts import count_errors
from fl_app.voice import speech_extraction
from tests.media import delay, reverberate, stack_channels, write_tracks
from tests.sample_audio import RATE_HZ, WATER, make_silence, read_probe_clip, write_audio


def split_blocks(samples_SC):
    return [Block(start, samples_SC[start : start + RATE_HZ]) for start in range(0, len(samples_SC), RATE_HZ)]


def get_texts(transcript):
    channels = {word.channel for word in transcript.words}
    return {
        channel: " ".join(word.word for word in transcript.words if word.channel == channel)
        for channel in channels
    }


@pytest.fixture(scope="module")
def other_text(wav2vec2, tmp_path_factory):
    path = write_audio(tmp_path_factory.mktemp("mono") / "a.wav", read_probe_clip(0))
    return next(transcribe(path, wav2vec2)).text


def test_both_sides_of_a_call_are_transcribed_cached_and_playable(wav2vec2, tmp_path, other_text):
    path = write_audio(tmp_path / "a.wav", stack_channels(read_probe_clip(), read_probe_clip(0)))
    (transcript,), (cached,) = (list(transcribe(path, wav2vec2, cache=tmp_path / "cache")) for _ in range(2))
    assert get_texts(transcript) == {1: WATER, 2: other_text}
    assert cached.as_json() == transcript.as_json()
    assert {word["channel"] for word in transcript.as_json()["words"]} == {1, 2}
    assert render_text(transcript) == f"[channel 1] {WATER}\n[channel 2] {other_text}\n"
    assert f"[channel 1] {WATER}" in render_srt(transcript)
    clip = SegmentReader(seek=True).read_channel(str(path), 2, 0, 1)
    np.testing.assert_allclose(clip, read_probe_clip(0)[:RATE_HZ], atol=1e-4)


def test_every_track_is_transcribed(wav2vec2, tmp_path, other_text):
    path = write_tracks(
        tmp_path / "a.mp4", [stack_channels(read_probe_clip(), read_probe_clip()), read_probe_clip(0)], "aac"
    )
    texts = get_texts(next(transcribe(path, wav2vec2)))
    assert texts.keys() == {1, 3}
    assert count_errors([WATER, other_text], [texts[1], texts[3]]).errors <= 1


def test_surround_noise_does_not_mask_the_centre(wav2vec2, tmp_path):
    samples = np.random.default_rng(0).normal(0, 0.25, (len(read_probe_clip()), 6))
    samples[:, 2] = 0.2 * read_probe_clip()
    assert get_texts(next(transcribe(write_audio(tmp_path / "a.wav", samples), wav2vec2))) == {3: WATER}


@pytest.mark.parametrize(("gain", "delay_s"), [(0.3, 0.002), (0.05, 0.25)])
def test_crosstalk_duplicates_no_words(wav2vec2, tmp_path, other_text, gain, delay_s):
    first, second = read_probe_clip(), delay(read_probe_clip(0), len(read_probe_clip()) / RATE_HZ)
    samples = stack_channels(first, second, gain * delay(second, delay_s), gain * delay(first, delay_s))
    path = write_audio(tmp_path / "a.wav", (samples[:, :2] + samples[:, 2:]) / 2)
    assert get_texts(next(transcribe(path, wav2vec2))) == {1: WATER, 2: other_text}


@pytest.mark.parametrize("shared_s", [6, 27, 41])
def test_stereo_that_splits_later_loses_nothing(wav2vec2, tmp_path, other_text, shared_s):
    shared = np.concatenate([read_probe_clip(), make_silence(shared_s)])[: shared_s * RATE_HZ]
    path = write_audio(
        tmp_path / "a.wav",
        stack_channels(shared, shared),
        stack_channels(read_probe_clip(), read_probe_clip(0)),
    )
    assert get_texts(next(transcribe(path, wav2vec2))) == {1: f"{WATER} {WATER}", 2: other_text}


@pytest.mark.parametrize("seed", range(12))
def test_ordinary_stereo_is_one_source(seed):
    rng = np.random.default_rng(seed)
    left = np.concatenate([read_probe_clip(index) for index in rng.permutation(3)])
    right = delay(reverberate(left, rng.uniform(0.2, 1)) if seed % 2 else left, rng.uniform(0, 0.2))
    samples = stack_channels(left, rng.choice([-1, 1]) * rng.uniform(0.1, 1) * right)
    samples += rng.normal(0, 1e-3, samples.shape).astype(np.float32)
    assert {chunk.channel for chunk in split_into_chunks(split_blocks(samples))} == {1}


def test_the_stream_of_ordinary_stereo_is_the_mean_of_its_channels():
    left = np.resize(read_probe_clip(), 50 * RATE_HZ)
    blocks = split_blocks(stack_channels(left, 0.7 * delay(left, 0.001)))
    for block, (channel, start, samples) in zip(blocks, separate_sources(blocks), strict=True):
        assert (channel, start) == (1, block.start)
        np.testing.assert_array_equal(samples, to_mono(block.samples_SC, None))


@pytest.mark.parametrize("sample_count", [1, 255, 700])
def test_a_few_samples_of_stereo_give_no_chunks(sample_count):
    samples = np.random.default_rng(0).normal(0, 0.1, (sample_count, 2)).astype(np.float32)
    assert list(split_into_chunks(split_blocks(samples))) == []


def test_evaluation_separates_channels_too(tmp_path):
    soundfile.write(tmp_path / "a.wav", stack_channels(read_probe_clip(), read_probe_clip(0)), RATE_HZ)
    (recording,) = EvaluationSet("calls", "en", [Utterance("a", str(tmp_path / "a.wav"))]).read_recordings()
    assert {chunk.channel for chunk in split_into_chunks(recording.blocks)} == {1, 2}


@pytest.mark.parametrize(
    ("text", "offset_s", "expected"),
    [
        ("see you at ten yes", 0.1, "yes"),
        ("see you later", 0, "see you later"),
        ("see you at ten", 1, "see you at ten"),
    ],
)
def test_only_simultaneous_runs_of_equal_words_are_duplicates(text, offset_s, expected):
    def build_segment(text, start, confidence, channel):
        words = [
            Word(word, time, time + 1, confidence, channel)
            for word, time in zip(text.split(), start + np.arange(9), strict=False)
        ]
        return TranscriptSegment(start, start + 9, words, channel=channel)

    segments = [build_segment("see you at ten", 0, 0.9, 1), build_segment(text, offset_s, 0.6, 2)]
    assert [segment.text for segment in remove_duplicates(segments)] == ["see you at ten", expected]


def test_voice_comparison_reads_later_tracks_and_rejects_their_mixture(tmp_path):
    path = write_tracks(tmp_path / "a.mkv", [0 * read_probe_clip(), read_probe_clip()], "pcm_f32le")
    result = speech_extraction.read_speech(path, 30)
    assert not result.is_mixture
    np.testing.assert_array_equal(result.speech, speech_extraction.remove_non_speech(read_probe_clip()))
    path = write_tracks(tmp_path / "b.mkv", [read_probe_clip(0), read_probe_clip()], "flac")
    assert speech_extraction.read_speech(path, 30).is_mixture
