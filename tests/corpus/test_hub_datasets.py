"""Hugging Face datasets in directories and in the two local caches."""

import hashlib
import io
import json
import os
import random
import shutil
import subprocess
import sys

import datasets
import huggingface_hub.constants
import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
import soundfile
import yaml
from pydantic import ValidationError

from fl_app.audio.segment_reader import read_audio
from fl_app.common.yaml_config import load_settings
from fl_app.corpus.load import Corpus
from fl_app.corpus.source_config import Location
from fl_app.errors import UserError
from fl_app.federation.host.config import SiteSettings
from fl_app.federation.site.corpus_rows import read_rows
from tests.corpus.files import run_corpus_command, write_files

DATASET, COMMIT, OTHER_COMMIT = "org/CallsV2", "a1" * 20, "b2" * 20
FEATURES = datasets.Features(audio=datasets.Audio(decode=False), text=datasets.Value("string"))
SHARDS = {
    "en/first-00000-of-00002.parquet": ["a", "b"],
    "en/first-00001-of-00002.parquet": ["c"],
    "en/holdout.parquet": ["d"],
    "de/train.parquet": ["x"],
    "de/test.parquet": ["y"],
}
CARD = {
    "configs": [
        {"config_name": "en", "data_files": [{"split": "train", "path": "en/first-*"}, {"split": "test", "path": "en/hold*"}]},
        {"config_name": "de", "data_dir": "de"},
    ]
}  # fmt: skip
ENGLISH_PARTS = [["a", "b", "c"], ["d"]]


def build_table(texts):
    wav = io.BytesIO()
    soundfile.write(wav, np.zeros(1600), 16000, format="WAV")
    rows = [{"audio": {"bytes": wav.getvalue(), "path": "x.wav"}, "text": text} for text in texts]
    return pyarrow.Table.from_pylist(rows, FEATURES.arrow_schema)


def write_repository(directory, shards=SHARDS, card=CARD):
    write_files(directory, {"README.md": f"---\n{yaml.safe_dump(card)}---\nText"} if card else {})
    for name, texts in shards.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        pyarrow.parquet.write_table(build_table(texts), directory / name, row_group_size=1)
    return directory


def write_snapshot(shards=SHARDS, card=CARD, commit=COMMIT, reference="main", has_listing=False):
    """Write what `hf download` leaves. Without `has_listing`, it is what `load_dataset` leaves."""
    root = Location(dataset=DATASET).path
    snapshot = write_repository(root / "snapshots" / commit, shards, card)
    (root / "blobs").mkdir(exist_ok=True)
    listing = {}
    for path in [path for path in snapshot.rglob("*") if path.is_file()]:
        blob = path.rename(root / "blobs" / hashlib.sha256(path.read_bytes()).hexdigest())
        path.symlink_to(os.path.relpath(blob, path.parent))
        listing[str(path.relative_to(snapshot))] = {"size": blob.stat().st_size, "blob_id": blob.name[:40]}
    write_files(root, {f"refs/{reference}": commit} if reference else {})
    if has_listing:
        write_files(root, {f"trees/{commit}.json": json.dumps({"format_version": 1, "files": listing})})
    return snapshot


def write_prepared_copy(tmp_path, configuration="en"):
    """Let `load_dataset` write its Arrow copy, and rename it as for a hub dataset."""
    source = write_repository(tmp_path / "CallsV2")
    loaded = datasets.load_dataset(str(source), configuration, cache_dir=str(tmp_path / "prepared"))
    target = datasets.config.HF_DATASETS_CACHE / "org___calls_v2" / configuration / "0.0.0" / COMMIT
    return shutil.copytree(os.path.dirname(loaded["train"].cache_files[0]["filename"]), target)  # noqa: PTH120


def read_parts(**entry):
    parts = Corpus(Location(**entry or {"dataset": DATASET})).parts()
    return [sorted(row.text for row in rows) for rows in (parts.train, parts.test)]


@pytest.fixture(autouse=True)
def empty_caches(tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "home [1]/hub"))
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "home [1]/datasets")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)


def test_site_yaml_names_a_cached_dataset(tmp_path):
    write_snapshot(has_listing=True)
    (path := tmp_path / "site.yaml").write_text(f"corpora: [{{dataset: {DATASET}, configuration: en}}]")
    (location,) = load_settings(path, SiteSettings).all_corpora
    assert location.path == tmp_path.resolve() / "home [1]/hub/datasets--org--CallsV2"
    assert Location.model_validate_json(location.model_dump_json()) == location
    train, test = read_rows([location], "en", test_only=False)
    assert [sorted(row.text for _, row in rows) for rows in (train, test)] == ENGLISH_PARTS
    assert test[0][1].id == "en/holdout.parquet:1"
    assert len(read_audio(test[0][1].path, test[0][1].segment, max_s=1)) == 1600


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"dataset": "/srv/calls"}, "a hub id"),
        ({"dataset": "../calls"}, "a hub id"),
        ({"dataset": "a/b", "path": "/srv"}, "not both"),
        ({"path": "/srv", "revision": "main"}, "needs `dataset`"),
        ({"path": "/srv", "splits": "test", "layout": "kaldi"}, "do not apply"),
        ({"configuration": "en"}, "required"),
    ],
)
def test_contradictory_entries_are_rejected(entry, message):
    with pytest.raises(ValidationError, match=message):
        Location(**entry)


def test_a_missing_dataset_error_gives_the_download_command():
    with pytest.raises(UserError, match=f"`hf download {DATASET} --repo-type dataset --revision v2`"):
        Corpus(Location(dataset=DATASET, revision="v2"))


def test_configurations_are_never_merged_or_guessed():
    write_snapshot()
    assert read_parts(dataset=DATASET, configuration="de") == [["x"], ["y"]]
    for name in (None, "fr"):
        with pytest.raises(UserError, match=f"one of en, de; found {name or 'none'}"):
            read_parts(dataset=DATASET, configuration=name)


def test_corpus_commands_take_the_keys_of_site_yaml(capsys):
    write_snapshot()
    options = ("--dataset", DATASET, "--configuration", "de", "--revision", COMMIT[:7], "--split", "test")
    assert [
        json.loads(line)["text"] for line in run_corpus_command(capsys, "list", *options).splitlines()
    ] == ["y"]
    assert "hub id" in run_corpus_command(capsys, "list", "--dataset", "../x", status=2)
    assert "needs `dataset`" in run_corpus_command(capsys, "list", ".", "--revision", "main", status=2)


def test_the_default_configuration_needs_no_name():
    write_snapshot(card={"configs": [CARD["configs"][0], CARD["configs"][1] | {"default": True}]})
    assert read_parts() == [["x"], ["y"]]


def test_a_revision_is_a_reference_or_a_commit():
    write_snapshot({"train.parquet": ["old"], "test.parquet": ["t"]}, None, reference=None)
    assert read_parts()[0] == ["old"]
    write_snapshot({"train.parquet": ["new"], "test.parquet": ["t"]}, None, OTHER_COMMIT, "v2")
    with pytest.raises(UserError, match=f"{COMMIT}, {OTHER_COMMIT}; found none"):
        read_parts()
    for revision, expected in (("v2", "new"), (COMMIT, "old"), (OTHER_COMMIT[:7], "new")):
        assert read_parts(dataset=DATASET, revision=revision)[0] == [expected]
    with pytest.raises(UserError, match="found v3"):
        read_parts(dataset=DATASET, revision="v3")


@pytest.mark.parametrize("has_listing", [True, False])
@pytest.mark.parametrize("missing_name", [name for name in SHARDS if name.startswith("en/")])
def test_a_missing_file_makes_only_its_configuration_incomplete(missing_name, has_listing):
    (write_snapshot(has_listing=has_listing) / missing_name).resolve().unlink()
    with pytest.raises(UserError, match=r"incomplete.*hf download"):
        read_parts(dataset=DATASET, configuration="en")
    assert read_parts(dataset=DATASET, configuration="de") == [["x"], ["y"]]


@pytest.mark.parametrize("missing_name", ["README.md", "test.parquet"])
def test_a_missing_card_or_split_is_detected_from_the_listing(missing_name):
    snapshot = write_snapshot(
        {"train.parquet": ["a"], "test.parquet": ["b"]}, {"license": "mit"}, has_listing=True
    )
    (snapshot / missing_name).unlink()
    with pytest.raises(UserError, match=f"Missing files: 1, first {missing_name}"):
        read_parts()


def test_a_missing_file_is_detected_from_the_declared_row_count():
    splits = [{"name": "train", "num_examples": 2, "num_bytes": 1}]
    write_snapshot(card=CARD | {"dataset_info": [{"config_name": "de", "splits": splits}]})
    with pytest.raises(UserError, match="train has 1 of the 2 rows"):
        read_parts(dataset=DATASET, configuration="de")


def test_splits_selects_from_a_partial_download():
    (write_snapshot(has_listing=True) / "en/first-00000-of-00002.parquet").unlink()
    assert [row.text for row in Corpus(Location(dataset=DATASET, configuration="en", splits="test"))] == ["d"]
    with pytest.raises(UserError, match="out of train, test; found dev"):
        read_parts(dataset=DATASET, configuration="en", splits=["dev"])


def test_a_split_that_may_repeat_the_test_split_is_skipped():
    texts = {"train": ["a"], "validation": ["b"], "test": ["c"], "validated": ["a", "b", "c"]}
    write_snapshot({f"data/{split}-00000-of-00001.parquet": texts[split] for split in texts}, None)
    assert read_parts() == [["a"], ["c"]]
    assert "skipped the splits validated" in Corpus(Location(dataset=DATASET)).notes[0]


def test_the_arrow_copy_of_load_dataset_replaces_a_deleted_snapshot(tmp_path):
    prepared = write_prepared_copy(tmp_path)
    shutil.copytree(prepared.parent.parent, prepared.parents[2] / "en-0123456789abcdef")
    assert read_parts() == ENGLISH_PARTS
    snapshot = write_snapshot()
    location = Location(dataset=DATASET, configuration="en")
    assert Corpus(location).path == snapshot
    (snapshot / "en/holdout.parquet").unlink()
    assert Corpus(location).path == prepared
    next(prepared.glob("*-test.arrow")).unlink()
    with pytest.raises(UserError, match=r"incomplete.*calls_v2-test\.arrow"):
        Corpus(location)


def test_cached_audiofolder_and_sidecar_layouts_are_read():
    snapshot = write_snapshot({}, {"license": "mit"})
    for split in ("train", "test"):
        write_files(snapshot / split, {"a.wav": 1, "a.txt": f"{split} txt"})
    assert read_parts() == [["train txt"], ["test txt"]]
    for split in ("train", "test"):
        write_files(snapshot / split, {"metadata.csv": f"file_name,text\na.wav,{split} csv\n"})
    assert read_parts() == [["train csv"], ["test csv"]]


def test_save_to_disk_output_follows_its_state_files(tmp_path):
    snapshot = write_snapshot({}, {"license": "mit"})
    splits = {"train": ["a", "b"], "test": ["c"]}
    saved = datasets.DatasetDict({name: datasets.Dataset(build_table(splits[name])) for name in splits})
    saved.save_to_disk(snapshot)
    assert read_parts() == read_parts(path=snapshot) == [["a", "b"], ["c"]]
    assert Corpus(snapshot).notes == []
    saved["train"].save_to_disk(snapshot / "train", num_shards=2)  # The first shard stays, but is obsolete.
    assert read_parts() == read_parts(path=snapshot, configuration="default") == [["a", "b"], ["c"]]
    assert "declares other files" in Corpus(snapshot).notes[0]
    (snapshot / "train/data-00001-of-00002.arrow").unlink()
    with pytest.raises(UserError, match="incomplete"):
        read_parts()


def test_a_plain_path_keeps_the_ids_and_order_of_release_1(tmp_path):
    corpus = Corpus(write_repository(tmp_path / "corpus"))
    assert [(row.id, row.part) for row in corpus] == [
        ("de/test.parquet:1", "test"),
        ("de/train.parquet:1", "train"),
        ("en/first-00000-of-00002.parquet:1", ""),
        ("en/first-00000-of-00002.parquet:2", ""),
        ("en/first-00001-of-00002.parquet:1", ""),
        ("en/holdout.parquet:1", ""),
    ]
    assert "`configuration`" in corpus.notes[0]
    assert read_parts(path=corpus.path, configuration="en") == ENGLISH_PARTS


@pytest.mark.parametrize(
    ("configurations", "message"),
    [
        ([{"config_name": "en", "data_files": "memory://a.parquet"}], "inside the dataset's directory"),
        ([{"config_name": "en", "data_dir": "../other"}], "inside the dataset's directory"),
        ([{"config_name": "en", "data_files": [{"split": s, "path": "de/*"} for s in ("train", "test")]}], "one split"),
        ([{"config_name": "en", "data_files": [{"split": "train", "path": [7]}]}], "cannot read"),
        ([{"config_name": "en", "data_files": "de/*", "filters": [["text", "==", "x"]]}], "has `filters`"),
        ([{"config_name": "en", "data_files": "README.md"}, {"config_name": 2020}], "expected Parquet"),
        ([{"data_files": "de/*"}], "config_name"),
        ("en", "to be a list"),
    ],
)  # fmt: skip
def test_an_invalid_card_raises_user_error(tmp_path, configurations, message):
    directory = write_repository(tmp_path / "corpus", card={"configs": configurations})
    with pytest.raises(UserError, match=message):
        read_parts(path=directory, configuration="en")
    assert len(list(Corpus(directory))) == 6


@pytest.mark.parametrize(
    ("newline", "encoding"), [("  \n", "utf-8"), ("\r\n", "utf-8-sig"), ("\r\n", "utf-16")]
)
def test_a_card_may_have_any_line_ending_and_unicode_encoding(tmp_path, newline, encoding):
    card = write_repository(tmp_path) / "README.md"
    card.write_bytes(card.read_text().replace("\n", newline).encode(encoding))
    assert read_parts(path=tmp_path, configuration="en") == ENGLISH_PARTS


def test_features_choose_the_audio_column_and_name_class_labels(tmp_path):
    table = build_table(["a"])
    table = table.add_column(0, "photo", [[{"bytes": b"PNG", "path": "a.png"}]])
    table = table.append_column("speaker", [[1]]).append_column("novel", [[0]])
    features = {
        "photo": {"_type": "Image"},
        "audio": {"_type": "Audio"},
        "speaker": {"_type": "ClassLabel", "names": ["ann", "bob"]},
        "novel": {"_type": "NotYetInvented"},
    }
    table = table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})
    with pyarrow.ipc.new_file(tmp_path / "data.arrow", table.schema) as writer:
        writer.write_table(table)
    (row,) = Corpus(tmp_path / "data.arrow")
    assert (row.speaker, len(read_audio(row.path, row.segment, max_s=1))) == ("bob", 1600)


@pytest.mark.parametrize("seed", range(3))
def test_splits_equal_those_of_load_dataset(tmp_path, seed):
    generator = random.Random(seed)
    template = ["data/{}-0000{}-of-00002.parquet", "{}/{}.parquet", "calls_{}_{}.parquet"][seed]
    shards = {
        template.format(split, index): [str(generator.random()) for _ in range(generator.randint(1, 4))]
        for split in ("train", "validation", "test")
        for index in range(2)
    }
    directory = write_repository(tmp_path / "corpus", shards, None)
    expected = datasets.load_dataset(str(directory), cache_dir=str(tmp_path / "prepared"))
    assert read_parts(path=directory, configuration="default") == [
        sorted(expected[split]["text"]) for split in ("train", "test")
    ]


def test_reading_opens_no_socket_and_writes_no_file(tmp_path):
    write_snapshot(has_listing=True)
    other_corpus = write_files(tmp_path / "other", {"a.wav": 1, "a.txt": "a"})
    script = f"""
import sys
events = []
sys.addaudithook(lambda event, _: event in ("socket.connect", "socket.getaddrinfo") and events.append(event))
from fl_app.corpus.load import Corpus
from fl_app.corpus.source_config import Location
list(Corpus({str(other_corpus)!r}))
assert not {{"datasets", "huggingface_hub", "pyarrow"}} & sys.modules.keys()
dataset = Corpus(Location(dataset={DATASET!r}, configuration="en")).to_dataset()
print(dataset.map(lambda row: {{"text": row["text"].upper()}})["train"]["text"][:], events)
"""
    (temporary_directory := tmp_path / "tmp").mkdir()
    environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    environment |= {"HF_HOME": str(tmp_path / "home [1]"), "TMPDIR": str(temporary_directory)}
    expected_paths = set(tmp_path.rglob("*"))
    result = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert result.stdout == "['A', 'B', 'C'] []\n", result.stderr
    assert set(tmp_path.rglob("*")) == expected_paths
