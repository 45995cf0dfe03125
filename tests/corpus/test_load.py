import csv
import io
import shutil
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fl_app.corpus.load import Corpus
from fl_app.errors import UserError
from tests.sample_audio import SPEECH, needs_speech


def write_table(directory, text, name="metadata.csv"):
    directory.mkdir(parents=True, exist_ok=True)
    (directory / name).write_bytes(text.encode())
    return directory / name


def read_table(directory, text):
    return list(Corpus(write_table(directory, text)))


def get_part_ids(path, **options):
    parts = Corpus(path).parts(**options)
    return [row.id for row in parts.train], [row.id for row in parts.test]


@pytest.mark.parametrize(
    "text",
    [
        'file_name,text,speaker\nx/a.wav,"Yes, né",007\nb.wav,No,8\n',
        "\ufeffFile Name;TEXT;Speaker\r\nx\\a.wav;Yes, né;007\r\n;;\r\n\r\nb.wav;No;8",
        "client_id\tpath\tsentence\n007\t./x/a.wav\tYes, né\n8\tb.wav\tNo\n",
        'Calls, May\n\n"file_name","text","speaker",,\n"x/a.wav","Yes, né","007",,\n"b.wav","No","8",,\n',
        'file_name, text, speaker\nx/a.wav, "Yes, né", 007\nb.wav , No , 8\n',
        "file_name,text,speaker\nx/a.wav,Yes, né,007\nfile_name,text,speaker\nb.wav,No,8\n",
    ],
)
def test_csv_dialects_give_the_same_rows(tmp_path, text):
    assert [row[:4] for row in read_table(tmp_path, text)] == [
        ("x/a.wav", str(tmp_path / "x/a.wav"), "Yes, né", "007"),
        ("b.wav", str(tmp_path / "b.wav"), "No", "8"),
    ]


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize("extra_column", ["", ",x"])
@pytest.mark.parametrize(
    "texts",
    [['"go now', "stop", "wait"], ['"go now', "stop", 'wait"'], ['"Go" he said', "nan", "null", "", 'a "b']],
)
def test_stray_quotes_and_null_words_are_text(tmp_path, texts, extra_column, delimiter):
    table = f"file_name,text{extra_column}\n" + "".join(
        f"{index}.wav,{text}{extra_column}\n" for index, text in enumerate(texts)
    )
    assert [row.text for row in read_table(tmp_path, table.replace(",", delimiter))] == texts


def test_tsv_keeps_the_quotation_marks_around_a_sentence(tmp_path):
    assert read_table(tmp_path, 'path\tsentence\na.mp3\t"Go."\n')[0].text == '"Go."'


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(
    st.lists(st.lists(st.sampled_from(["ab", '"', ", ", "\n", "é", ";"])).map("".join), min_size=1),
    st.booleans(),
)
def test_csv_writer_output_round_trips(tmp_path_factory, texts, has_speaker_column):
    buffer = io.StringIO()
    rows = [
        ["file_name", "text", "speaker"],
        *([f"{index}.wav", text, "s"] for index, text in enumerate(texts)),
    ]
    csv.writer(buffer).writerows(row if has_speaker_column else row[:2] for row in rows)
    manifest = write_table(tmp_path_factory.getbasetemp() / "written", buffer.getvalue())
    assert [row.text for row in Corpus(manifest)] == [text.strip() for text in texts]


def test_an_invalid_row_does_not_affect_other_rows(tmp_path):
    rows = read_table(
        tmp_path, "file_name,text,speaker\n,nameless,s\na.wav,1,5,s\nb.wav\nc.wav,x,s\nc.wav,y,s\n"
    )
    assert [(row.id, Path(row.path).name, row.text) for row in rows] == [
        ("metadata.csv:2", "", "nameless"),
        ("a.wav", "", ""),
        ("b.wav", "b.wav", ""),
        ("c.wav", "c.wav", "x"),
        ("c.wav#2", "c.wav", "y"),
    ]
    assert (rows[1].line, rows[1].error[:25]) == (3, "expected 3 cells, found 4")


def test_parts_and_ids_do_not_depend_on_the_corpus_path(tmp_path, monkeypatch):
    for part in ("train", "test"):
        write_table(tmp_path / "here" / part, f"file_name,text\na.wav,x\n../clips/{part}.wav,y\n")
    shutil.copytree(tmp_path / "here", tmp_path / "there")
    monkeypatch.chdir(tmp_path)
    before = sorted(tmp_path.rglob("*"))
    expected = ["train/a.wav", "clips/train.wav"], ["test/a.wav", "clips/test.wav"]
    assert get_part_ids(Path("here")) == get_part_ids(tmp_path / "there") == expected
    assert Corpus(Path("here")).parts().test[0].path == str(tmp_path / "here/test/a.wav")
    assert sorted(tmp_path.rglob("*")) == before


def test_one_manifest_may_cover_both_directories(tmp_path):
    write_table(tmp_path, "file_name,text\ntrain/a.wav,x\ntest/b.wav,y\ntest/c.wav,z\n")
    assert get_part_ids(tmp_path) == (["train/a.wav"], ["test/b.wav", "test/c.wav"])


def test_a_flat_corpus_is_split_unless_the_node_only_evaluates(tmp_path):
    write_table(tmp_path, "file_name,text\na.wav,x\nb.wav,y\n")
    assert [len(part) for part in get_part_ids(tmp_path)] == [1, 1]
    assert get_part_ids(tmp_path, test_only=True) == ([], ["a.wav", "b.wav"])


def test_only_an_evaluating_node_may_lack_a_training_part(tmp_path):
    write_table(tmp_path / "test", "file_name,text\na.wav,x\n")
    assert get_part_ids(tmp_path, test_only=True) == ([], ["test/a.wav"])
    with pytest.raises(UserError, match="expected train/ beside test/"):
        get_part_ids(tmp_path)


def test_a_test_directory_without_a_table_is_an_error(tmp_path):
    write_table(tmp_path / "train", "file_name,text\na.wav,x\n")
    (tmp_path / "test").mkdir()
    with pytest.raises(UserError, match=r"test: expected metadata\.csv"):
        get_part_ids(tmp_path)


def test_errors_name_their_cause(tmp_path):
    with pytest.raises(UserError, match="absent: expected a corpus directory"):
        get_part_ids(tmp_path / "absent")
    with pytest.raises(UserError, match=r"found none.*add a metadata\.csv"):
        get_part_ids(tmp_path)
    with pytest.raises(UserError, match=r"expected a header .* file_name"):
        read_table(tmp_path, "a.wav,hello\n")
    with pytest.raises(UserError, match="expected rows under the header"):
        read_table(tmp_path, "file_name,text\n")


@needs_speech
def test_real_corpora_agree_with_the_csv_module():
    for manifest in SPEECH.glob("*/test/metadata.csv"):
        rows = csv.DictReader(manifest.read_text(encoding="utf-8").splitlines())
        actual = Corpus(manifest.parents[1]).parts().test
        assert [(row.id, row.text, row.speaker, row.accent) for row in actual] == [
            (f"test/{row['file_name']}", row["text"].strip(), row["speaker"], row["accent"]) for row in rows
        ]
        assert all(Path(row.path).is_file() for row in actual)


def test_a_repeat_suffix_never_collides_with_an_existing_id(tmp_path):
    rows = read_table(tmp_path, "file_name,text\na#2,x\na,y\na,z\n")
    assert [row.id for row in rows] == ["a#2", "a", "a#2#2"]
