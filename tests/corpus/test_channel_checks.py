"""`corpus check` reports clips whose channels contain different speech."""

import numpy as np
import pytest
import soundfile

from fl_app.corpus import durations
from tests.corpus.files import run_check, write_files
from tests.media import delay, stack_channels, write_tracks
from tests.sample_audio import RATE_HZ, read_probe_clip


@pytest.fixture(autouse=True)
def use_one_process(monkeypatch):
    monkeypatch.setattr("fl_app.common.process_pool.count_cores", lambda: 1)


def get_warnings(capsys, directory, table):
    result = run_check(capsys, write_files(directory, {"metadata.csv": table}))
    assert not result["skipped"]
    return {item["id"]: item["detail"] for item in result["warnings"] if item["reason"] == "mixed_channels"}


@pytest.mark.parametrize(
    ("name", "codec"), [("a.wav", "pcm_s16le"), ("a.wav", "pcm_u8"), ("a.wav", "pcm_alaw"), ("a.m4a", "aac")]
)
def test_a_call_is_reported_unless_its_row_names_a_channel(capsys, tmp_path, name, codec):
    write_tracks(tmp_path / name, [stack_channels(read_probe_clip(), read_probe_clip(0))], codec)
    warnings = get_warnings(capsys, tmp_path, f"file,text,channel\n{name},yes,\n{name},no,2\n")
    assert list(warnings) == [name]
    assert "channels 1 and 2 contain different audio, and the clip has their average" in warnings[name]


def test_only_the_segment_with_both_speakers_is_reported(capsys, tmp_path):
    samples = stack_channels(
        np.concatenate([np.resize(read_probe_clip(), 3 * RATE_HZ), read_probe_clip()]),
        delay(read_probe_clip(0), 3),
    )
    soundfile.write(tmp_path / "a.wav", samples, RATE_HZ)
    table = "file,text,start,end\na.wav,yes,0,2.9\na.wav,no,3,5\n"
    assert list(get_warnings(capsys, tmp_path, table)) == ["a.wav@3.000"]


def test_a_track_that_is_mixed_in_or_omitted_is_reported(capsys, tmp_path):
    write_tracks(tmp_path / "mixed.mka", [read_probe_clip(), read_probe_clip(0)], "flac")
    write_tracks(
        tmp_path / "dubbed.mka", [read_probe_clip(), read_probe_clip(0)], "flac", languages=["deu", "eng"]
    )
    write_tracks(tmp_path / "silent.mka", [0 * read_probe_clip(), read_probe_clip()], "flac")
    write_tracks(tmp_path / "repeated.mka", [read_probe_clip(), read_probe_clip()], "flac")
    table = "file,text\n" + "".join(f"{path.name},yes\n" for path in tmp_path.iterdir())
    warnings = get_warnings(capsys, tmp_path, table)
    assert warnings.keys() == {"mixed.mka", "dubbed.mka"}
    assert "has only channel 1" in warnings["dubbed.mka"]


def test_ordinary_stereo_is_not_decoded_again(capsys, tmp_path, monkeypatch):
    monkeypatch.setattr(durations, "describe_mixed_channels", lambda *_: "compared")
    left = read_probe_clip()
    noise = np.random.default_rng(0).normal(0, 0.002, len(left))
    for index, right in enumerate([left, -0.3 * left, delay(left, 0.001), 0 * left, noise]):
        soundfile.write(tmp_path / f"{index}.wav", stack_channels(left, right), RATE_HZ)
    table = "file,text\n" + "".join(f"{path.name},yes\n" for path in tmp_path.iterdir())
    assert get_warnings(capsys, tmp_path, table) == {}
