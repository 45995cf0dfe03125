from fractions import Fraction

import av
import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

from fl_app.audio import decoding
from fl_app.audio.decoding import AudioTooLong, UnreadableAudio
from fl_app.audio.segment import AudioSegment
from fl_app.audio.segment_reader import SegmentOutOfRange, SegmentReader, read_audio
from tests.corpus.files import write_ramp


@pytest.fixture(scope="module")
def stereo_recording(tmp_path_factory):
    path = tmp_path_factory.mktemp("call") / "call.wav"
    samples = np.random.default_rng(0).integers(-9000, 9000, (80000, 2), np.int16)
    soundfile.write(path, samples, 16000)
    return str(path), samples / 32768


@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(
    st.lists(st.tuples(st.integers(0, 79000), st.integers(1, 40000), st.integers(0, 1)), max_size=6),
    st.booleans(),
)
def test_segments_are_exact_in_any_order(stereo_recording, spans, seek):
    (path, samples), reader = stereo_recording, SegmentReader(seek=seek)
    for start, length, channel in spans:
        stop = min(start + length, len(samples))
        actual = reader.read_samples(path, AudioSegment(start / 16000, stop / 16000, channel), 5)
        np.testing.assert_array_equal(actual, samples[start:stop, channel])


def test_sorted_segments_open_their_recording_once(stereo_recording, monkeypatch):
    open_calls, original_open = [], av.open
    monkeypatch.setattr(
        av, "open", lambda *args, **options: open_calls.append(1) or original_open(*args, **options)
    )
    reader = SegmentReader()
    for start in range(4):
        for channel in (0, 1):
            reader.read_samples(stereo_recording[0], AudioSegment(start, start + 1.5, channel), 5)
    assert len(open_calls) == 1


def test_times_and_channels_must_be_in_the_recording(stereo_recording):
    reader = SegmentReader()
    assert len(reader.read_samples(stereo_recording[0], AudioSegment(4, 5.4), 9)) == 16000
    for segment, error in [
        (AudioSegment(4, 5.6), SegmentOutOfRange),
        (AudioSegment(5.1, 5.2), SegmentOutOfRange),
        (AudioSegment(9), SegmentOutOfRange),
        (AudioSegment(0, 1, 2), UnreadableAudio),
        (AudioSegment(0, 1e6), AudioTooLong),
    ]:
        with pytest.raises(error):
            reader.read_samples(stereo_recording[0], segment, 9)


@pytest.mark.parametrize("name", ["a.mp3", "a.ogg", "a.flac"])
def test_seeking_matches_sequential_decoding(tmp_path, name):
    time_s = np.arange(44100 * 12) / 44100
    soundfile.write(tmp_path / name, 0.5 * np.sin(2 * np.pi * 10 * time_s**2), 44100)
    segment = AudioSegment(9, 10)
    sequential = SegmentReader().read_samples(str(tmp_path / name), segment, 5)
    np.testing.assert_allclose(read_audio(tmp_path / name, segment, max_s=5), sequential, atol=0.06)
    np.testing.assert_allclose(
        sequential, 0.5 * np.sin(2 * np.pi * 10 * (9 + np.arange(16000) / 16000) ** 2), atol=0.06
    )


def test_times_follow_the_timestamps_of_a_video_with_late_audio_and_gaps(tmp_path):
    path = str(tmp_path / "film.mkv")
    with av.open(path, "w") as container:
        video_stream, audio_stream = (
            container.add_stream("ffv1", 1, width=16, height=16),
            container.add_stream("pcm_s16le", 16000, layout="mono"),
        )
        container.mux(video_stream.encode(av.VideoFrame(16, 16, "yuv420p")) + video_stream.encode())
        for second in (2, 3, 6):
            frame = av.AudioFrame.from_ndarray(np.full((1, 16000), second * 1024, np.int16), "s16", "mono")
            frame.sample_rate, frame.time_base, frame.pts = 16000, Fraction(1, 16000), second * 16000
            container.mux(audio_stream.encode(frame))
    levels = SegmentReader().read_samples(path, AudioSegment(1, 7), 9).reshape(6, -1).mean(1) * 32
    assert levels.tolist() == [0, 2, 3, 0, 0, 6]
    assert decoding.measure_recording(path, None, use_timestamps=True).seconds == 7


def test_telephone_formats(tmp_path):
    assert read_audio(write_ramp(tmp_path / "a.wav", 2, rate_hz=8000, subtype="ALAW"), max_s=3)[
        24000
    ] == pytest.approx(0.015, abs=0.001)
    # Any 31 bytes are a valid AMR frame at 12.2 kbit/s.
    frames = np.random.default_rng(0).integers(0, 256, (50, 31), np.uint8)
    (tmp_path / "a.amr").write_bytes(b"#!AMR\n" + b"".join(b"\x3c" + frame.tobytes() for frame in frames))
    assert len(read_audio(tmp_path / "a.amr", max_s=3)) == 16000
