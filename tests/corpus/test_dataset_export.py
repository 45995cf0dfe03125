import io
import os
import random
import shutil

import datasets
import numpy as np
import pytest
import soundfile

from fl_app.audio.segment_reader import read_audio
from fl_app.corpus.dataset_export import decode_audio
from fl_app.corpus.load import Corpus
from fl_app.errors import UserError
from tests.corpus.files import write_files

MANIFEST = """file_name,text,speaker,start,end,channel,split
call.wav,later,ann,4,6,1,train
call.wav,earlier,bob,1,2,2,train
whole.flac,whole,cy,,,,dev
other.wav,held out,di,,,,test
"""


@pytest.fixture
def corpus(tmp_path):
    files = {"metadata.csv": MANIFEST, "call.wav": (8, 2), "whole.flac": 1, "other.wav": (2, 1, 8000)}
    return Corpus(write_files(tmp_path / "corpus", files))


def assert_same_audio(dataset, corpus):
    examples = {example["text"]: example for split in dataset.values() for example in split}
    assert len(examples) == len(list(corpus))
    for row in corpus:
        expected = read_audio(row.path, row.segment, max_s=120)
        np.testing.assert_allclose(decode_audio(examples[row.text]["audio"]), expected, atol=2**-15)


def test_segments_are_embedded_and_whole_files_are_referenced(corpus):
    dataset = corpus.to_dataset()
    assert {name: split["speaker"][:] for name, split in dataset.items()} == {
        "train": ["bob", "ann"],
        "validation": ["cy"],
        "test": ["di"],
    }
    assert dataset["train"].features["audio"] == datasets.Audio(decode=False)
    assert dataset["test"][0]["audio"] == {"bytes": None, "path": str(corpus.path / "other.wav")}
    samples, rate_hz = soundfile.read(io.BytesIO(dataset["train"][0]["audio"]["bytes"]))
    assert (len(samples), rate_hz, round(samples[0], 3)) == (16000, 16000, -0.01)
    assert_same_audio(dataset, corpus)


def test_map_and_filter_work(corpus):
    dataset = corpus.to_dataset().map(lambda example: {"sample_count": len(decode_audio(example["audio"]))})
    assert dataset["train"].filter(lambda example: example["sample_count"] > 16000)["text"][:] == ["later"]
    assert dataset["train"].cache_files == []


def test_a_saved_dataset_is_self_contained_and_loads_as_a_corpus(corpus, tmp_path):
    corpus.to_dataset().save_to_disk(tmp_path / "saved")
    moved = Corpus(corpus.path.rename(tmp_path / "moved"))
    assert_same_audio(datasets.load_from_disk(tmp_path / "saved"), moved)
    assert_same_audio(Corpus(tmp_path / "saved").to_dataset(), moved)


def test_random_segments_match_the_corpus_and_its_split(tmp_path, monkeypatch):
    monkeypatch.setattr("fl_app.corpus.dataset_export._MAX_BATCH_ROWS", 7)
    generator = random.Random(0)
    lines = ["file_name,text,speaker,start,duration,channel"]
    for index in range(30):
        start_s, duration_s = generator.randrange(800) / 100, generator.randrange(10, 200) / 100
        lines.append(
            f"{generator.choice('ab')}.wav,t{index},s{index % 9},{start_s},{duration_s},{generator.choice('12')}"
        )
    corpus = Corpus(
        write_files(tmp_path, {"metadata.csv": "\n".join(lines), "a.wav": (10, 2), "b.wav": (10, 2)})
    )
    dataset = corpus.to_dataset()
    assert sorted(dataset["test"]["id"]) == sorted(row.id for row in corpus.parts().test)
    assert_same_audio(dataset, corpus)


def test_unusable_rows_are_skipped_with_a_warning(corpus):
    (corpus.path / "whole.flac").unlink()
    with pytest.warns(UserWarning, match=r"Skipped 1 of 4 rows.*line 4.*no such file"):
        assert list(corpus.to_dataset()) == ["train", "test"]
    assert "whole.flac" in corpus.notes[0]
    for name in ("call.wav", "other.wav"):
        (corpus.path / name).unlink()
    with pytest.raises(UserError, match="expected usable rows"):
        corpus.to_dataset()


def test_a_corpus_that_is_all_test_has_one_split(tmp_path):
    assert list(Corpus(write_files(tmp_path, {"test/a.wav": 1, "test/a.txt": "a"})).to_dataset()) == ["test"]


def test_a_path_that_is_not_utf_8_is_embedded(corpus, tmp_path):
    copy = Corpus(shutil.copytree(corpus.path, tmp_path / os.fsdecode(b"caf\xe9")))
    assert_same_audio(copy.to_dataset(), corpus)
