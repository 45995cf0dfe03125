"""Jobs on segmented, mixed and damaged corpora."""

import logging

import av
import numpy as np
import pytest
import soundfile

from fl_app.federation.host.config import SiteSettings
from fl_app.federation.protocol.error_codes import ErrorCode, RequestRejected
from fl_app.federation.site.training_session import TrainingSession
from tests.federation.harness import SMALL_CORPUS_POLICY, make_tiny_job
from tests.tiny import generate_sentences, synthesize_speech, write_split


def write_calls(directory, count=3):
    """Write a Kaldi corpus of stereo calls, one speaker a channel. Return each turn's samples by text."""
    directory.mkdir()
    files, turns = {"wav.scp": [], "segments": [], "text": []}, {}
    for call in range(count):
        segments = []
        files["wav.scp"] += [f"{call}-{channel} sph2pipe -c {channel + 1} {call}.wav |" for channel in (0, 1)]
        for turn, text in enumerate(generate_sentences(call, 6).values()):
            start, samples, channel = sum(map(len, segments)), synthesize_speech(text), turn % 2
            segments.append(np.stack([samples, np.zeros_like(samples)][:: 1 - 2 * channel], 1))
            files["segments"].append(
                f"{call}.{turn} {call}-{channel} {start / 16000} {(start + len(samples)) / 16000}"
            )
            files["text"].append(f"{call}.{turn} CALLER: {text}")
            turns[text] = samples
        soundfile.write(directory / f"{call}.wav", np.concatenate(segments), 16000, "FLOAT")
    for name, lines in files.items():
        (directory / name).write_text("\n".join(lines))
    return turns


@pytest.fixture
def load_session(tmp_path, headless):
    def load(*corpora, job=None, **policy):
        values = {
            "corpora": corpora,
            "models": [{"name": "tiny", "folder": headless}],
            "state_dir": tmp_path / "s",
        }
        settings = SiteSettings.model_validate(values | SMALL_CORPUS_POLICY | {"threads": 1} | policy)
        session = TrainingSession(job or make_tiny_job(), settings, logging.getLogger("site"))
        session.load_dataset(lambda _: None)
        return session

    return load


@pytest.mark.parametrize("cache_gb", [1, 0])
def test_each_turn_of_a_call_gives_the_features_of_its_own_audio(tmp_path, load_session, cache_gb):
    turns = write_calls(tmp_path / "calls")
    session = load_session(tmp_path / "calls", cache_gb=cache_gb)
    examples = session.dataset.train + session.dataset.validation + session.dataset.test
    assert len(examples) == 18
    for example in examples:
        (expected,) = session.model.compute_features([turns[example.text]])
        np.testing.assert_array_equal(session.cache.get_features([example.clip])[0], expected)


def test_a_recording_is_decoded_only_by_the_first_job(tmp_path, load_session, monkeypatch):
    write_calls(tmp_path / "calls")
    opened, original_open = [], av.open
    monkeypatch.setattr(
        av,
        "open",
        lambda file, *args, **kwargs: opened.append(file.name) or original_open(file, *args, **kwargs),
    )
    for _ in range(2):
        load_session(tmp_path / "calls")
        assert sorted(name for name in opened if "/calls/" in name) == [
            f"{tmp_path}/calls/{n}.wav" for n in range(3)
        ]


def test_a_federation_trains_on_a_site_with_two_layouts(tmp_path, federate, corpora):
    write_calls(tmp_path / "calls")
    federation = federate()
    single = federation.run(make_tiny_job(name="single", rounds=1)).nodes["a"].speech
    federation.update_settings("a", corpora=[corpora[0], {"path": tmp_path / "calls", "layout": "kaldi"}])
    both = federation.run(make_tiny_job(rounds=1)).nodes["a"].speech
    counts = [
        summary.train.utterances + summary.validation.utterances + summary.test.utterances
        for summary in (single, both)
    ]
    assert (counts[1] - counts[0], both.train.unusable) == (18, {})


@pytest.mark.parametrize(
    ("good_count", "bad_count", "expected_row_counts"),
    [(3, 3000, range(17, 30)), (14, 16, [30]), (16, 14, None)],
)
def test_a_mostly_unusable_corpus_is_rejected_early(
    tmp_path, load_session, corpora, good_count, bad_count, expected_row_counts
):
    clips = {
        f"{index}.wav": "bad" if index < good_count else ("bad", None)
        for index in range(good_count + bad_count)
    }
    write_split(tmp_path / "damaged/train", clips)
    write_split(tmp_path / "damaged/test", {"a.wav": "bad"})
    if expected_row_counts is None:
        assert load_session(corpora[0], tmp_path / "damaged").dataset.excluded_counts == {
            "unreadable": bad_count
        }
        return
    with pytest.raises(RequestRejected) as rejection:
        load_session(corpora[0], tmp_path / "damaged")
    assert rejection.value.code == ErrorCode.CORPUS_MOSTLY_BAD
    assert any(f"of the first {rows} rows" in rejection.value.local_detail for rows in expected_row_counts)
