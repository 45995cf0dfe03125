import numpy as np
import pytest

from fl_app.federation.host.config import SiteSettings
from fl_app.preflight import corpus_checks
from tests.tiny import generate_sentences, write_corpus, write_split


def check_corpus(corpus, level="FAIL", **settings):
    settings = SiteSettings(corpora=[corpus], **settings)
    messages = corpus_checks.check_corpora(settings.all_corpora, settings)
    return "\n".join(text for actual_level, text in messages if actual_level == level)


@pytest.mark.parametrize(
    ("train_count", "test_count", "settings", "expected"),
    [
        (10, 10, {}, ""),
        (9, 10, {}, "10 usable training utterances, but there are 9"),
        (10, 9, {}, "10 usable test utterances, but there are 9"),
        (11, 10, {"min_round_utterances": 12}, "12 usable training utterances, but there are 11"),
        (1, 10, {"role": "dummy"}, ""),
        (1, 2, {"role": "dummy"}, "10 usable test utterances"),
        (10, 1, {"role": "pooled"}, ""),
    ],
)
def test_each_split_in_use_has_a_minimum_size(tmp_path, train_count, test_count, settings, expected):
    failure = check_corpus(write_corpus(tmp_path, 1, train_count, test_count), **settings)
    assert expected in failure
    assert bool(failure) == bool(expected)


def test_undecodable_audio_and_empty_transcripts_do_not_count(tmp_path):
    write_split(tmp_path / "train", generate_sentences(1, 10) | {"empty.wav": "..."})
    write_split(tmp_path / "test", generate_sentences(2, 10))
    (tmp_path / "train/1-0.wav").write_text("not audio")
    assert "but there are 9" in check_corpus(tmp_path)


def test_a_mostly_unusable_split_fails_although_enough_rows_are_usable(tmp_path):
    write_corpus(tmp_path, 1, train=22, test=10)
    for index in range(12):
        (tmp_path / f"train/1-{index}.wav").write_text("not audio")
    assert "most of the training split is unusable" in check_corpus(tmp_path)


def test_clips_over_the_default_limit_are_a_note(tmp_path):
    write_split(tmp_path / "train", generate_sentences(1, 9) | {"long.wav": ("bad", np.zeros(31 * 16000))})
    write_split(tmp_path / "test", generate_sentences(2, 10))
    assert not check_corpus(tmp_path)
    assert "raises `data.max_clip_s`" in check_corpus(tmp_path, "note")


def test_only_a_sample_is_decoded(tmp_path, monkeypatch):
    decoded_paths = []
    monkeypatch.setattr(corpus_checks, "SAMPLE_ROW_COUNT", 12)
    monkeypatch.setattr(corpus_checks, "read_audio", lambda path, *_, **__: decoded_paths.append(path))
    assert not check_corpus(write_corpus(tmp_path, 1, train=20, test=20))
    assert len(decoded_paths) == 24
