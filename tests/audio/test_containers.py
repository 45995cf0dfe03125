"""Files that FFmpeg decodes only partly by default."""

import hashlib
import struct

import numpy as np
import pytest
import soundfile

from fl_app.audio import decoding
from fl_app.audio.decoding import UnreadableAudio
from fl_app.audio.segment import AudioSegment
from fl_app.audio.segment_reader import SegmentReader, read_audio
from fl_app.corpus.file_index import is_media
from tests.media import delay, stack_channels, write_tracks
from tests.sample_audio import RATE_HZ, read_probe_clip


def make_tone(frequency_hz, seconds, rate_hz=RATE_HZ):
    return 0.3 * np.sin(2 * np.pi * frequency_hz * np.arange(round(seconds * rate_hz)) / rate_hz)


def find_frequency(samples):
    return np.abs(np.fft.rfft(samples, RATE_HZ)).argmax()


def assert_duration(path, expected_s, tolerance_s=0.001):
    extent = decoding.measure_recording(path, None, use_timestamps=True)
    assert extent.error is None
    assert extent.seconds == pytest.approx(expected_s, abs=tolerance_s)
    assert len(read_audio(path, max_s=99)) / RATE_HZ == pytest.approx(expected_s, abs=tolerance_s)


@pytest.mark.parametrize(
    ("suffix", "subtype", "rate_hz"),
    [
        (".al", "ALAW", 8000),
        (".ALAW", "ALAW", 8000),
        (".ul", "ULAW", 8000),
        (".ulaw", "ULAW", 8000),
        (".sln", "PCM_16", 8000),
        (".sln16", "PCM_16", 16000),
        (".sln44", "PCM_16", 44100),
        (".gsm", "GSM610", 8000),
        (".vox", "VOX_ADPCM", 8000),
    ],
)
def test_headerless_formats_have_their_own_rate(tmp_path, suffix, subtype, rate_hz):
    path = tmp_path / f"call{suffix}"
    soundfile.write(path, make_tone(440, 5, rate_hz), rate_hz, subtype, format="RAW")
    assert is_media(path.name)
    assert_duration(path, 5)
    assert find_frequency(read_audio(path, AudioSegment(3.5, 4.5), max_s=9)) == 440


@pytest.mark.parametrize(
    ("suffix", "codec", "muxer", "rate_hz"),
    [(".g722", "g722", "g722", 16000), (".g726-32", "g726le", "g726le", 8000)],
)
def test_headerless_adpcm(tmp_path, suffix, codec, muxer, rate_hz):
    path = write_tracks(
        tmp_path / f"a{suffix}", [make_tone(440, 2)], codec, rate_hz=rate_hz, container_format=muxer
    )
    assert_duration(path, 2, 0.01)
    assert find_frequency(read_audio(path, max_s=9)) == 440


def test_a_header_overrides_the_extension(tmp_path):
    soundfile.write(tmp_path / "a.ulaw", make_tone(440, 2), RATE_HZ, format="WAV")
    assert_duration(tmp_path / "a.ulaw", 2)


@pytest.mark.parametrize("name", ["a.raw", "a.pcm", "a.sw", "a"])
@pytest.mark.parametrize("subtype", ["PCM_16", "ALAW", "ULAW"])
def test_an_unknown_sample_rate_is_not_guessed(tmp_path, name, subtype):
    soundfile.write(tmp_path / name, read_probe_clip(), RATE_HZ, subtype, format="RAW")
    with pytest.raises(UnreadableAudio, match="cannot be decoded"):
        read_audio(tmp_path / name, max_s=99)


@pytest.mark.parametrize("declared_sample_count", [0, 8001])
@pytest.mark.parametrize(
    ("file_format", "subtype"),
    [
        ("WAV", "PCM_16"),
        ("WAV", "ALAW"),
        ("RF64", "PCM_16"),
        ("W64", "PCM_16"),
        ("AIFF", "PCM_16"),
        ("CAF", "PCM_16"),
        ("AU", "PCM_16"),
        ("NIST", "PCM_16"),
    ],
)
def test_a_stale_header_loses_no_samples(tmp_path, file_format, subtype, declared_sample_count):
    complete, stale = tmp_path / "complete.wav", tmp_path / "stale.wav"
    samples = np.append(np.zeros(9000), read_probe_clip())[:40000]
    soundfile.write(complete, samples, RATE_HZ, subtype, format=file_format)
    soundfile.write(stale, samples[:declared_sample_count], RATE_HZ, subtype, format=file_format)
    header_bytes = complete.stat().st_size - len(samples) * (1 if subtype == "ALAW" else 2)
    stale.write_bytes(stale.read_bytes()[:header_bytes] + complete.read_bytes()[header_bytes:])
    np.testing.assert_array_equal(read_audio(stale, max_s=9), read_audio(complete, max_s=9))
    assert_duration(stale, 2.5)


@pytest.mark.parametrize(
    "trailer",
    [b"LIST" + struct.pack("<I", 2000) + b"x" * 2000, b"ID3\3\0\0" + b"\x7f" * 2000, bytes(4000), b"\r\n"],
    ids=["chunk", "id3", "zeros", "newline"],
)
def test_metadata_after_the_samples_is_not_decoded(tmp_path, trailer):
    path = tmp_path / "a.wav"
    soundfile.write(path, make_tone(440, 1), RATE_HZ)
    expected = read_audio(path, max_s=9)
    path.write_bytes(path.read_bytes() + trailer)
    np.testing.assert_array_equal(read_audio(path, max_s=9), expected)
    assert SegmentReader().compute_hash(str(path), None) == hashlib.sha256(path.read_bytes()).hexdigest()


@pytest.mark.parametrize("suffix", ["mp3", "ogg", "opus", "flac", "wav", "m4a", "webm"])
def test_concatenated_files_are_decoded_and_addressable_by_time(tmp_path, suffix):
    codec = {"mp3": "mp3", "flac": "flac", "wav": "pcm_s16le", "m4a": "aac"}.get(suffix, "libopus")
    path, content = tmp_path / f"a.{suffix}", b""
    for samples, rate_hz in ((make_tone(300, 4), 16000), (np.tile(make_tone(500, 3)[:, None], 2), 48000)):
        if suffix == "ogg":
            soundfile.write(path, samples, RATE_HZ, "VORBIS")
        else:
            write_tracks(path, [samples], codec, rate_hz=rate_hz)
        content += path.read_bytes()
    path.write_bytes(content)
    assert_duration(path, 7, 0.1)
    reader = SegmentReader(seek=True)
    assert [find_frequency(reader.read_channel(str(path), 1, start, start + 1)) for start in (4.2, 2.8)] == [
        500,
        300,
    ]
    assert reader.compute_hash(str(path), None) != hashlib.sha256(content).hexdigest()


@pytest.mark.parametrize(
    "tag", [b"", b"TAG" + bytes(125), b"APETAGEX" + bytes(56)], ids=["none", "id3v1", "ape"]
)
def test_mp3_files_without_id3v2_are_concatenated_without_damage(tmp_path, tag):
    path, damage = tmp_path / "a.mp3", []
    soundfile.write(path, make_tone(300, 3), RATE_HZ)
    path.write_bytes((path.read_bytes() + tag) * 2)
    assert (
        list(decoding.decode_blocks(path, None, use_timestamps=True, damage=damage))[-1].stop >= 5.9 * RATE_HZ
    )
    assert damage == []


def test_channels_are_counted_across_tracks(tmp_path):
    stereo = stack_channels(make_tone(300, 4), make_tone(400, 4))
    path = str(write_tracks(tmp_path / "a.mkv", [stereo, make_tone(500, 6)], "flac"))
    reader = SegmentReader(seek=True)
    assert [find_frequency(reader.read_channel(path, channel, 2.5, 3.5)) for channel in (1, 2, 3)] == [
        300,
        400,
        500,
    ]
    assert decoding.measure_recording(path, None, use_timestamps=True) == (pytest.approx(6), 3, None)
    with pytest.raises(UnreadableAudio, match="no channel 4 among its 3"):
        reader.read_channel(path, 4, 0, 1)


@pytest.mark.parametrize("case", ["silent_first", "copy", "dubbed", "two_speakers"])
def test_an_utterance_without_a_channel_mixes_the_tracks_with_their_own_speech(tmp_path, case):
    first, second = stack_channels(read_probe_clip(), read_probe_clip(0)).T
    tracks, expected = {
        "silent_first": ([0 * first, second], second),
        "copy": ([first, delay(first, 0.02)[: len(first)]], first),
        "dubbed": ([first, second], first),
        "two_speakers": ([first, second], (first + second) / 2),
    }[case]
    languages = ("eng", "ger") if case == "dubbed" else ()
    path = write_tracks(tmp_path / "a.mkv", tracks, "pcm_f32le", languages=languages)
    np.testing.assert_allclose(read_audio(path, max_s=9), expected, atol=1e-6)


def test_surround_noise_is_excluded_from_an_utterance(tmp_path):
    noise = np.random.default_rng(0).normal(0, 0.2, (len(read_probe_clip()), 6))
    noise[:, 2] = read_probe_clip()
    soundfile.write(tmp_path / "a.wav", noise, RATE_HZ, "FLOAT")
    np.testing.assert_array_equal(read_audio(tmp_path / "a.wav", max_s=9), read_probe_clip())
