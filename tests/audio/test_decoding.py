import os
import socket
from concurrent.futures import ThreadPoolExecutor

import av
import numpy as np
import pytest
import soundfile

from fl_app.audio.decoding import AudioTooLong, UnreadableAudio
from fl_app.audio.segment_reader import read_audio
from fl_app.corpus.file_index import FileIndex


def make_tone(rate_hz=16000, seconds=1.3):
    return 0.5 * np.sin(2 * np.pi * 440 * np.arange(round(rate_hz * seconds)) / rate_hz)


@pytest.mark.parametrize(
    ("name", "subtype", "rate_hz", "channel_count"),
    [
        ("a.wav", "PCM_16", 16000, 1),
        ("a.wav", "ULAW", 8000, 1),
        ("a.wav", "PCM_U8", 11025, 2),
        ("a.wav", "FLOAT", 48000, 6),
        ("a.wav", "PCM_24", 16000, 12),
        ("a.flac", "PCM_24", 44100, 2),
        ("a.nist", "PCM_16", 16000, 1),
        ("a.ogg", "OPUS", 48000, 2),
        ("a.mp3", "MPEG_LAYER_III", 44100, 2),
    ],
)
def test_every_format_decodes_to_the_same_tone(tmp_path, name, subtype, rate_hz, channel_count):
    soundfile.write(tmp_path / name, np.tile(make_tone(rate_hz)[:, None], channel_count), rate_hz, subtype)
    audio = read_audio(tmp_path / name, max_s=2)
    assert audio.dtype == np.float32
    assert abs(len(audio) - 20800) <= 1
    np.testing.assert_allclose(audio[1000:20000], make_tone()[1000:20000], atol=0.04)


@pytest.mark.parametrize("sample_count", [0, 1, 399, 400, 16001])
def test_pcm_samples_round_trip_exactly(tmp_path, sample_count):
    expected = np.arange(sample_count, dtype=np.int16)
    soundfile.write(tmp_path / "a.wav", expected, 16000)
    np.testing.assert_array_equal(read_audio(str(tmp_path / "a.wav"), max_s=2), expected / 32768)


def test_channels_are_averaged(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.tile([0.5, 0.0], (99, 1)), 16000)
    assert read_audio(tmp_path / "a.wav", max_s=1).tolist() == [0.25] * 99


def test_the_rate_and_channels_may_change_midway(tmp_path):
    with (tmp_path / "joined.aac").open("wb") as file:
        for rate_hz, layout, channel_count in ((48000, "stereo", 2), (16000, "mono", 1)):
            samples = np.tile(make_tone(rate_hz, seconds=1), (channel_count, 1)).astype(np.float32)
            frame = av.AudioFrame.from_ndarray(samples, format="fltp", layout=layout)
            frame.sample_rate = rate_hz
            with av.open(file, "w", format="adts") as container:
                stream = container.add_stream("aac", rate=rate_hz, layout=layout)
                container.mux([*stream.encode(frame), *stream.encode(None)])
    audio = read_audio(tmp_path / "joined.aac", max_s=3)
    for half in np.array_split(audio, 2):
        assert np.abs(np.fft.rfft(half[:16000])).argmax() == 440


def test_the_duration_limit_is_exact(tmp_path):
    soundfile.write(tmp_path / "a.wav", make_tone(seconds=1), 16000)
    assert len(read_audio(tmp_path / "a.wav", max_s=1)) == 16000
    with pytest.raises(AudioTooLong, match=r"at most 0\.9999 s"):
        read_audio(tmp_path / "a.wav", max_s=0.9999)


def test_decoding_stops_at_the_duration_limit(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.append(make_tone(seconds=9), np.nan), 16000, "FLOAT")
    with pytest.raises(AudioTooLong):
        read_audio(tmp_path / "a.wav", max_s=1)
    with pytest.raises(UnreadableAudio, match="not finite"):
        read_audio(tmp_path / "a.wav", max_s=10)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.wav", b"", "an empty file"),
        ("a.wav", b"RIFF", "cannot be decoded"),
        ("a.mp3", b"not audio" * 99, "cannot be decoded"),
        ("a.srt", b"1\n00:00:00,000 --> 00:00:01,000\nhello\n", "no audio stream"),
    ],
)
def test_a_file_without_audio_is_unreadable(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UnreadableAudio, match=message):
        read_audio(tmp_path / name, max_s=1)


def test_only_regular_files_are_opened(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for path in ("", "a\0b", "x" * 999, tmp_path, tmp_path / "pipe", tmp_path / "absent.wav"):
        with pytest.raises(UnreadableAudio):
            read_audio(path, max_s=1)


def test_a_name_like_a_protocol_is_a_file_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    soundfile.write(tmp_path / "concat:10%d é.wav", make_tone(), 16000)
    assert len(read_audio("concat:10%d é.wav", max_s=2)) == 20800


def test_urls_and_playlists_open_no_other_resource(tmp_path):
    soundfile.write(tmp_path / "a.wav", make_tone(), 16000)
    with ThreadPoolExecutor() as pool, socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/a.mp3"
        (tmp_path / "a.m3u8").write_text(
            f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{url}\n#EXT-X-ENDLIST\n"
        )
        (tmp_path / "a.ffconcat").write_text("ffconcat version 1.0\nfile a.wav\n")
        for path in (url, tmp_path / "a.m3u8", tmp_path / "a.ffconcat"):
            # In a thread, so that a blocked request fails the test instead of hanging it.
            assert isinstance(pool.submit(read_audio, path, max_s=2).exception(10), UnreadableAudio)
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_a_directory_name_with_a_null_byte_matches_no_recording(tmp_path):
    assert FileIndex(tmp_path).find_recording(tmp_path / "a\0b", "call") is None
