import csv
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
from scipy import signal

from fl_app.corpus.load import Corpus
from tests.corpus.files import read_rows, run_check, run_corpus_command, summarise_rows, write_files

SRT = "1\n00:00:01,000 --> 00:00:02,500\nANN: <i>Drop</i> the gun\n\n2\n00:00:03,000 --> 00:00:04,000\n[music]\n\n"
SRT += "3\n00:00:05,000 --> 00:00:07,000\n=Begun at 5\n\n4\n00:00:20,000 --> 00:00:21,000\nlate\n"


def read_directory(directory):
    return {
        str(path.relative_to(directory)): path.read_bytes() for path in directory.rglob("*") if path.is_file()
    }


def read_metadata(directory):
    return list(csv.DictReader((directory / "metadata.csv").read_text().splitlines()))


def test_check_reports_every_problem_with_file_and_line(tmp_path, capsys):
    train = """file_name,text,speaker,gender,age,quality,type
good.wav,Café 12,ann,F,34,5,call
gone.wav,x,ann
junk.wav,x,ann
other.wav,[noise],ann
short.wav,far too many letters,ann
other.wav,привет,ann
good.wav,again,bob,,,,
long.wav,x,bob
a,b,c,d,e,f,g,h
"""
    test = "file_name,text,speaker,start,end\ncopy.wav,x,eve,,\n../train/other.wav,x,ann,0,1\n../train/other.wav,x,z,2,9\n"
    files = {
        "good.wav": 2,
        "junk.wav": "junk",
        "other.wav": 3,
        "short.wav": 0.2,
        "long.wav": 121,
        "metadata.csv": train,
    }
    write_files(tmp_path / "train", files)
    before = read_directory(write_files(tmp_path, {"test/metadata.csv": test, "test/copy.wav": 2}))
    result = run_check(capsys, tmp_path)
    assert [(entry["line"], entry["reason"]) for entry in result["skipped"]] == [
        (3, "missing_audio"), (4, "unreadable_audio"), (5, "empty_text"), (6, "too_many_letters"),
        (7, "unknown_letters"), (9, "too_long"), (10, "bad_row"), (4, "past_the_end"),
    ]  # fmt: skip
    assert [(entry["line"], entry["reason"]) for entry in result["warnings"]] == [
        (8, "duplicate"), (2, "train_test_overlap"), (3, "train_test_overlap")
    ]  # fmt: skip
    assert (result["utterances"], result["seconds"], result["speakers"]) == (4, 7, 3)
    assert result["foreign_letters"] == dict.fromkeys("éпривет", 1)
    assert [entry["utterances"] for entry in result["histogram"]][:3] == [1, 3, 0]
    assert result["seconds_by"] == {"part": {"train": 4, "test": 3}} | {
        name: {label: 2, "unknown": 5}
        for name, label in (("gender", "female"), ("age", "30-39"), ("quality", "5"), ("speech_type", "call"))
    }
    assert f"{tmp_path}/train/metadata.csv, line 3: train/gone.wav: missing audio" in run_corpus_command(
        capsys, "check", tmp_path
    )
    assert run_check(capsys, tmp_path, "--language", "other")["utterances"] == 5
    assert read_directory(tmp_path) == before


def test_check_prints_no_control_character(tmp_path, capsys):
    write_files(tmp_path, {"metadata.csv": "file,text,source\na.wav,x,\x1b[2J\n\x1b]0;.wav,x,\n", "a.wav": 1})
    assert "\x1b" not in run_corpus_command(capsys, "check", tmp_path)


def test_list_prints_unmodified_text_and_decoded_duration(tmp_path, capsys):
    write_files(
        tmp_path,
        {"metadata.csv": "file,text,speaker,duration\na.wav,Né [x] 12,s,9\nb.wav,y,,1\n", "a.wav": 1.5},
    )
    assert list(map(json.loads, run_corpus_command(capsys, "list", tmp_path).splitlines())) == [
        {"id": "a.wav", "text": "Né [x] 12", "seconds": 1.5, "speaker": "s"},
        {"id": "b.wav", "text": "y", "seconds": None, "speaker": ""},
    ]


def test_an_overlong_line_is_rejected(tmp_path, capsys):
    write_files(tmp_path, {"metadata.csv": "file,text\na.wav," + "x" * 1_000_000})
    assert "line 2: expected at most 1,000,000 characters" in run_corpus_command(
        capsys, "list", tmp_path, status=2
    )


def test_cut_writes_a_table_corpus_with_the_source_metadata(tmp_path, capsys):
    sheet = "File;Speaker;Gender;Age;Quality;License;Type\nTALK.flac;=ann;f;71;4;CC0;lecture\n"
    source, output_directory = (
        write_files(tmp_path / "in", {"talk.flac": 9, "talk.srt": SRT, "sources.csv": sheet}),
        tmp_path / "out",
    )
    assert "2 utterances, 3.5 s; 2 left out" in run_corpus_command(
        capsys, "cut", source, "--out", output_directory, "--accent", "Wales", "--age", "9"
    )
    assert summarise_rows(output_directory) == [("Drop the gun", 1, 2.5), ("=Begun at 5", 5, 7)]
    assert {row[3:11] for row in read_rows(output_directory)} == {
        ("=ann", "f", "71", "Wales", "4", "", "CC0", "lecture")
    }
    assert [(entry["text"][:2], entry["speaker"]) for entry in read_metadata(output_directory)][1] == (
        "'=",
        "'=ann",
    )
    clip = output_directory / read_metadata(output_directory)[0]["file_name"]
    assert clip.with_suffix(".txt").read_text() == "Drop the gun\n"
    assert (soundfile.info(clip).samplerate, soundfile.info(clip).channels) == (16000, 1)


@pytest.mark.parametrize("output_directory", ["in", "in/new", "link/new", "full"])
def test_nothing_is_written_into_or_over_a_corpus(tmp_path, capsys, output_directory):
    write_files(tmp_path, {"in/talk.wav": 9, "in/talk.srt": SRT, "full/metadata.csv": "x"})
    (tmp_path / "link").symlink_to(tmp_path / "in")
    before = read_directory(tmp_path)
    run_corpus_command(capsys, "cut", tmp_path / "in", "--out", tmp_path / output_directory, status=2)
    assert read_directory(tmp_path) == before


def test_select_keeps_whole_words_and_phrases_in_their_parts(tmp_path, capsys):
    texts = {
        "train": ["The GUN!", "begun", "Tom's 5 kilos", "five more kilos"],
        "test": ["a gun's", "keyword"],
    }
    for part, lines in texts.items():
        write_files(
            tmp_path / "in" / part,
            {
                f"{index}.{suffix}": 1 if suffix == "wav" else text
                for index, text in enumerate(lines)
                for suffix in ("wav", "txt")
            },
        )
    write_files(tmp_path, {"words": "\ufeffKeyword\r\n# more\r\n\r\nGun; five kilos\r\n", "none": "zebra"})
    run_corpus_command(
        capsys, "select", tmp_path / "in", "--keywords", tmp_path / "words", "--out", tmp_path / "out"
    )
    parts = Corpus(tmp_path / "out").parts()
    assert [row.text for row in parts.train + parts.test] == ["The GUN!", "Tom's 5 kilos", "a gun's"]
    assert len(parts.test) == 1
    run_corpus_command(
        capsys, "select", tmp_path / "in", "--keywords", tmp_path / "none", "--out", tmp_path / "no", status=2
    )
    assert not (tmp_path / "no").exists()


@pytest.fixture(scope="module")
def clean_corpus(tmp_path_factory):
    directory, rng = tmp_path_factory.mktemp("clean"), np.random.default_rng(0)
    for number in range(12):
        soundfile.write(directory / f"{number}.flac", rng.uniform(-0.9, 0.9, 16000), 16000)
        (directory / f"{number}.txt").write_text(str(number))
    return directory


def read_audio_pairs(clean_corpus, output_directory):
    for row in read_metadata(output_directory):
        yield (
            row,
            soundfile.read(clean_corpus / row["cut_from"])[0] * float(row["gain"]),
            soundfile.read(output_directory / row["file_name"])[0],
        )


def run_degrade(capsys, clean_corpus, output_directory, *options):
    run_corpus_command(capsys, "degrade", clean_corpus, "--out", output_directory, *options)
    return list(read_audio_pairs(clean_corpus, output_directory))


@pytest.mark.parametrize("recorded", [False, True])
def test_the_noise_has_the_recorded_snr(clean_corpus, tmp_path, capsys, recorded):
    soundfile.write(tmp_path / "hum.wav", np.r_[np.sin(np.arange(900)), np.zeros(60000)], 16000)
    noise = ["--noise", tmp_path / "hum.wav"] * recorded
    run_corpus_command(
        capsys, "degrade", clean_corpus, "--out", tmp_path / "out", "--no-room", "--codec", "none", *noise
    )
    snrs_db = []
    for row, before, after in read_audio_pairs(clean_corpus, tmp_path / "out"):
        snrs_db.append(float(row["snr_db"]))
        assert 10 * np.log10((before**2).sum() / ((after - before) ** 2).sum()) == pytest.approx(
            snrs_db[-1], abs=0.02
        )
    assert 5 <= min(snrs_db) < 12 < 23 < max(snrs_db) <= 30


def test_an_impulse_response_is_aligned_to_its_direct_path(clean_corpus, tmp_path, capsys):
    soundfile.write(tmp_path / "room.wav", np.r_[np.zeros(50), 0.8, np.zeros(799), 0.4], 16000, "FLOAT")
    options = ("--rooms", tmp_path, "--no-noise", "--codec", "none")
    for row, before, after in run_degrade(capsys, clean_corpus, tmp_path / "out", *options):
        assert row["room"] == "room.wav"
        assert np.corrcoef(after, before + 0.5 * np.r_[np.zeros(800), before[:-800]])[0, 1] > 0.9999


def test_telephone_codec_is_band_limited_and_vorbis_is_lossy(clean_corpus, tmp_path, capsys):
    audio_pairs = run_degrade(
        capsys, clean_corpus, tmp_path / "out", "--no-noise", "--no-room", "--codec", "telephone", "vorbis"
    )
    assert {row["codec"] for row in read_metadata(tmp_path / "out")} == {"telephone", "vorbis"}
    for row, before, after in audio_pairs:
        frequencies_hz, power = signal.welch(after, 16000)
        out_of_band_ratio = (
            power[(frequencies_hz > 4200) | (frequencies_hz < 100)].mean()
            / power[(frequencies_hz > 500) & (frequencies_hz < 3000)].mean()
        )
        assert (
            out_of_band_ratio < 0.01
            if row["codec"] == "telephone"
            else 0.5 < np.corrcoef(before, after)[0, 1] < 0.999
        )


def test_degrading_is_seeded_and_keeps_the_split(clean_corpus, tmp_path, capsys):
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        run_corpus_command(capsys, "degrade", clean_corpus, "--out", tmp_path / name, "--seed", seed)
    assert read_directory(tmp_path / "a") == read_directory(tmp_path / "b")
    assert all(
        (first[2] != second[2]).any()
        for first, second in zip(
            read_audio_pairs(clean_corpus, tmp_path / "a"),
            read_audio_pairs(clean_corpus, tmp_path / "c"),
            strict=True,
        )
    )
    assert all(row["room"].startswith("simulated") for row in read_metadata(tmp_path / "a"))
    assert [row.text for row in Corpus(tmp_path / "a").parts().test] == [
        row.text for row in Corpus(clean_corpus).parts().test
    ]


def test_select_decodes_its_keyword_list_with_the_encoding(tmp_path, capsys):
    files = {"in/a.wav": 1, "in/a.txt": "aus Köln", "in/b.wav": 1, "in/b.txt": "aus Bonn"}
    write_files(tmp_path, files | {"words": "Köln".encode("cp1252")})
    options = ["--keywords", tmp_path / "words", "--encoding", "cp1252", "--out", tmp_path / "out"]
    run_corpus_command(capsys, "select", tmp_path / "in", *options)
    assert [row.text for row in read_rows(tmp_path / "out")] == ["aus Köln"]


def test_selected_test_rows_stay_in_the_test_part(clean_corpus, tmp_path, capsys):
    test_texts = [row.text for row in Corpus(clean_corpus).parts().test]
    write_files(tmp_path, {"words": "\n".join(test_texts)})
    run_corpus_command(
        capsys, "select", clean_corpus, "--keywords", tmp_path / "words", "--out", tmp_path / "out"
    )
    parts = Corpus(tmp_path / "out").parts()
    assert (parts.train, [row.text for row in parts.test]) == ([], test_texts)
    run_corpus_command(capsys, "cut", tmp_path / "out/metadata.csv", "--out", tmp_path / "out/more", status=2)


def test_a_run_on_several_cores_prints_only_its_result(clean_corpus, tmp_path):
    result = subprocess.run(
        [Path(sys.executable).with_name("fedasr"), "corpus", "cut", clean_corpus, "--out", tmp_path / "out"],
        capture_output=True,
    )
    assert (result.returncode, result.stderr) == (0, b"")
