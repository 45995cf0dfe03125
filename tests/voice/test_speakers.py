"""The two sides of a speaker never share speech."""

import shutil

import pytest

from fl_app.audio.segment import AudioSegment
from fl_app.corpus.utterance import Utterance
from fl_app.voice.features import VoiceFeatureExtractor
from fl_app.voice.speakers import read_speakers
from fl_app.voice.speech_extraction import get_duration_s, read_speech
from tests.voice.voices import write_recording


def load_speakers(*speakers):
    rows = [
        [
            Utterance(f"{path}{segment}", str(path), speaker=label, segment=segment)
            for path, segment in segments
        ]
        for label, segments in zip("abc", speakers, strict=False)
    ]
    return read_speakers(rows, VoiceFeatureExtractor(), 10, print)


def get_side_durations_s(speaker):
    return [sum(side["recorded"].chunk_durations_s) for side in speaker.sides]


@pytest.fixture
def files(tmp_path):
    return [
        write_recording(tmp_path / f"{start}.wav", "female", 20, slice(start, start + 3))
        for start in (0, 3, 6)
    ]


def test_each_recording_goes_whole_to_one_side(files):
    halves = [(file, segment) for file in files[:2] for segment in (AudioSegment(0, 4), AudioSegment(4))]
    [speaker] = load_speakers(halves).speakers
    assert get_side_durations_s(speaker) == pytest.approx(
        [get_duration_s(read_speech(file, 30).speech) for file in files[:2]], abs=0.3
    )
    assert not speaker.in_one_recording
    assert speaker.sides[1]["telephone"].bandwidth_hz < 5000 < speaker.sides[1]["recorded"].bandwidth_hz


def test_overlapping_excerpts_count_once(files):
    [speaker] = load_speakers(
        [(files[0], segment) for segment in (AudioSegment(0, 4.5), AudioSegment(1, 7), AudioSegment(4.5))]
    ).speakers
    assert sum(get_side_durations_s(speaker)) == pytest.approx(
        get_duration_s(read_speech(files[0], 30).speech), abs=0.4
    )
    assert speaker.in_one_recording


def test_a_copy_of_a_recording_cannot_be_the_other_side(files, tmp_path):
    loaded = load_speakers([(files[0], None), (shutil.copy(files[0], tmp_path / "copy.wav"), None)])
    assert not loaded.speakers
    assert [reason[:24] for _, reason in loaded.excluded] == [
        "repeats the audio of ano",
        "one side has too little ",
    ]


def test_one_voice_under_two_labels_is_loaded_once(files):
    loaded = load_speakers([(files[0], None), (files[1], None)], [(files[1], None), (files[2], None)])
    assert [speaker.label for speaker in loaded.speakers] == ["a"]
    assert loaded.excluded == [("speaker b", "has audio of another speaker")]
