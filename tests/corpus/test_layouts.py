import datetime
import gzip
import json
import re
from pathlib import Path

import openpyxl
import pytest

from fl_app.corpus.layouts import LAYOUTS
from fl_app.corpus.layouts.pipe_commands import parse_pipe_command
from fl_app.corpus.load import Corpus, split_site_corpora
from fl_app.corpus.source_config import Location
from fl_app.corpus.timestamps import InvalidRowError
from fl_app.errors import UserError
from tests.corpus.files import (
    format_json_lines,
    read_rows,
    run_check,
    run_corpus_command,
    summarise_rows,
    write_files,
    write_ramp,
)

REAL_SAMPLES = Path(__file__).parents[3] / "shared/data/layouts"


def read_part_texts(path):
    return [[row.text for row in part] for part in vars(Corpus(path).parts()).values()]


def test_every_registered_layout_is_accepted_and_documented():
    section = (
        (Path(__file__).parents[2] / "docs/corpora.md").read_text().split("## Layouts")[1].split("###")[0]
    )
    first_cells = "".join(re.findall(r"(?m)^\| (.*?) \|", section))
    assert set(re.findall("`(.*?)`", first_cells)) == LAYOUTS.keys()
    assert [Location(path="corpus", layout=name.upper()).layout for name in LAYOUTS] == list(LAYOUTS)


@pytest.mark.skipif(not REAL_SAMPLES.is_dir(), reason="the real corpora in ../shared/data are absent")
@pytest.mark.parametrize("name", ["common-voice", "kaldi", "librispeech", "nemo", "sphinx", "subtitles"])
def test_real_samples_have_the_expected_counts(capsys, name):
    expected, actual = (
        json.loads((REAL_SAMPLES / name / "expected.json").read_text()),
        run_check(capsys, REAL_SAMPLES / name),
    )
    entries = list(map(json.loads, run_corpus_command(capsys, "list", REAL_SAMPLES / name).splitlines()))
    assert (actual["utterances"], len(entries), actual["skipped"]) == (*[expected["utterances"]] * 2, [])
    assert sum(len(entry["text"].split()) for entry in entries) == expected["words"]
    for seconds in (actual["seconds"], sum(entry["seconds"] for entry in entries)):
        assert seconds == pytest.approx(expected["seconds"], abs=0.01)


def test_librispeech_keeps_its_parts_and_genders(tmp_path):
    files = {"SPEAKERS.TXT": ";ID |SEX\n19 | F | train\n7 | M | test\n"}
    for part, speaker in (("train-clean-100", 19), ("dev-clean", 3), ("test-other", 7)):
        files[f"{part}/{speaker}/1/{speaker}-1.trans.txt"] = f"{speaker}-1-0 {part}"
        files[f"{part}/{speaker}/1/{speaker}-1-0.flac"] = 1
    assert read_part_texts(write_files(tmp_path, files)) == [["train-clean-100"], ["test-other"]]
    assert [(row.speaker, row.gender) for row in read_rows(tmp_path)] == [("3", ""), ("7", "M"), ("19", "F")]


def test_mls_reads_transcripts_and_genders(tmp_path):
    files = {"metainfo.txt": " SPEAKER | GENDER\n 12 | F | train\n", "train/audio/12/5/12_5_000001.flac": 2}
    write_files(tmp_path, files | {"train/transcripts.txt": "12_5_000001\tgrüß dich\n"})
    assert (summarise_rows(tmp_path), read_rows(tmp_path)[0].gender) == ([("grüß dich", 0, 2)], "F")


@pytest.mark.parametrize(
    "header",
    [
        "client_id path sentence up_votes down_votes age gender accent",
        "client_id path sentence_id sentence sentence_domain up_votes down_votes age gender accents variant",
    ],
)
def test_common_voice_reads_quotes_and_null_as_text(tmp_path, header):
    texts, names = ['"go now', "null", "nan", '"Yes," he said', 'stop"'], header.split()

    def format_table(numbers):
        cells = (
            {"client_id": "c", "path": f"{index}", "sentence": texts[index], "age": "teens"}
            for index in numbers
        )
        return "\n".join(
            "\t".join(row) for row in [names, *([record.get(name, "") for name in names] for record in cells)]
        )

    write_files(
        tmp_path,
        {
            "validated.tsv": format_table(range(5)),
            "other.tsv": format_table([0]),
            "train.tsv": format_table([]),
        },
    )
    write_ramp(tmp_path / "clips/0.mp3", 1)
    assert [(row.text, row.age) for row in read_rows(tmp_path)] == [(text, "teens") for text in texts]
    assert Path(read_rows(tmp_path)[0].path).is_file()
    write_files(
        tmp_path,
        {"train.tsv": format_table([0, 1]), "dev.tsv": format_table([2]), "test.tsv": format_table([3])},
    )
    assert read_part_texts(tmp_path) == [texts[:2], [texts[3]]]
    assert len(read_rows(tmp_path / "validated.tsv")) == 5


def test_common_voice_first_release_skips_unvalidated_tables(tmp_path):
    for name in ("cv-valid-train", "cv-valid-test", "cv-invalid", "cv-other-train"):
        write_files(
            tmp_path, {f"{name}.csv": f"filename,text,up_votes\n{name}/0.mp3,{name},1\n", f"{name}/0.mp3": 1}
        )
    assert read_part_texts(tmp_path) == [["cv-valid-train"], ["cv-valid-test"]]
    assert all(Path(row.path).is_file() for row in read_rows(tmp_path))


def test_kaldi_reads_segments_and_channels_without_running_commands(tmp_path):
    scp = f"A /opt/sph2pipe -f wav -p -c 1 /export/ldc/calls/x.sph |\nB sph2pipe -c 2 calls/x.sph|\nC touch {tmp_path}/ran |\n"
    files = {
        "calls/x.sph": (10, 2),
        "data/train/wav.scp": scp,
        "data/train/segments": "a A 1.0 2.5\nb B 3 -1\nc C 0 1\nd A 5 4\nf A 1 2\n",
        "data/train/text": "a one\nb two\nc three\nd four\ne five\n",
        "data/train/utt2spk": "a anna\nb b\n",
        "data/train/spk2gender": "anna f\n",
        "data/train/split2/1/wav.scp": scp,
    }
    actual = summarise_rows(write_files(tmp_path, files))
    assert actual[:2] == [("one", 1, 2.5), ("two", -3, -10)]
    for error, cause in zip(
        actual[2:], ("line 3: .*`touch`", "start before", "e in segments", "transcript of f"), strict=True
    ):
        assert re.search(cause, error)
    assert [row[3:5] for row in read_rows(tmp_path)[:2]] == [("anna", "f"), ("", "")]
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("command", "source"),
    [
        ("flac -c -d -s a/b.flac |", ("a/b.flac", None)),
        ("sox 'my call.wav' -r 16000 -t wav - remix 2 |", ("my call.wav", 1)),
        ("/usr/bin/sox -t mp3 a.mp3 -t wav -b 16 -c 1 - rate -v 16k |", ("a.mp3", None)),
        ("sph2pipe -f wav -p -c 2 a.sph | sox -t wav - -r 16000 -t wav - |", ("a.sph", 1)),
        ("sox a.flac -twav -r16000 -b16 -c1 -esigned-integer --rate=8k - remix 2|", ("a.flac", 1)),
        ("sph2pipe -fwav -p -c2 a.sph |", ("a.sph", 1)),
        ("ffmpeg -i a.mp4 -f wav -ar 16000 -ac 1 - |", ("a.mp4", None)),
    ],
)
def test_supported_pipe_commands_are_parsed(command, source):
    assert parse_pipe_command(command) == source


@pytest.mark.parametrize(
    ("command", "unsupported"),
    [
        ("wav-reverberate --x a.wav - |", "wav-reverberate"),
        ("sox a.wav -t wav - speed 0.9 |", "speed 0.9"),
        ("sox a.wav -t wav - trim 5 1 |", "trim 5"),
        ("sox -v0.5 a.wav -twav - |", "sox -v0.5"),
        ("sox -m a.wav b.wav -t wav - |", "sox -m"),
        ("sph2pipe -t 1:2 a.sph |", "sph2pipe -t"),
        ("flac -cd a.flac; rm b |", "rm b"),
        ("cat $(ls) |", "ls"),
        ("cat a.wav | curl -T - x |", "curl"),
        ("cat 'a |", "cat"),
    ],
)
def test_unsupported_pipe_commands_are_named_in_the_error(command, unsupported):
    with pytest.raises(InvalidRowError, match=f"`[^`]*{unsupported}"):
        parse_pipe_command(command)


def test_stm_skips_comments_and_ignored_segments(tmp_path):
    stm = """;; a comment
Talk 1 inter_segment_gap 0 1 <o,,unknown> ignore_time_segment_in_scoring
Talk 1 Ann 1 2.5 <o,f0,female> <unk> it 's here
Talk 1 Ann 2.5 3 <o,f0,female> IGNORE_TIME_SEGMENT_IN_SCORING
Talk B Bob 3 4 <unk> no
broken
"""
    actual = summarise_rows(write_files(tmp_path, {"test/stm/Talk.stm": stm, "test/sph/Talk.sph": (5, 2)}))
    assert actual[:2] == [("<unk> it 's here", 1, 2.5), ("<unk> no", -3, -4)]
    assert (len(actual), read_rows(tmp_path)[0].gender, read_rows(tmp_path)[2].line) == (3, "female", 6)


def test_sphinx_matches_lines_by_their_ids(tmp_path):
    files = {"etc/x_train.fileids": "ann/a\nbob/b\n", "wav/ann/a.sph": 1, "wav/bob/b.wav": 2}
    write_files(tmp_path, files | {"etc/x_train.transcription": "<s> B </s> (b)\n<s> A(2) </s> (a)\nC (c)\n"})
    assert summarise_rows(tmp_path)[:2] == [("B", 0, 2), ("A(2)", 0, 1)]
    assert [(row.speaker, bool(row.error)) for row in read_rows(tmp_path)] == [
        ("bob", 0),
        ("ann", 0),
        ("", 1),
    ]


@pytest.mark.parametrize(
    ("content", "speaker"),
    [
        ('x1|"Take 2, sir|"Take two, sir\nx2|No more|No more\n', ""),
        ('x1|"Take two, sir\r\n\r\nx2|No more', ""),
        ('x1.wav|Take 2, sir|"Take two, sir\nx2.wav|No more|\n', ""),
        ('x1|anna|"Take two, sir\nx2|anna|No more\n', "anna"),
        ('wavs/x1.wav|"Take two, sir|7\nwavs/x2.wav|No more|7\n', "7"),
        ('wavs/x1.wav|Take 2, sir|"Take two, sir|1.0\nwavs/x2.wav|No more|No more|2.0\n', ""),
    ],
)
def test_ljspeech_and_its_variants(tmp_path, content, speaker):
    write_files(tmp_path, {"metadata.csv": content, "wavs/x1.wav": 1, "wavs/x2.wav": 2})
    assert (
        summarise_rows(tmp_path)
        == summarise_rows(tmp_path / "metadata.csv")
        == [('"Take two, sir', 0, 1), ("No more", 0, 2)]
    )
    assert {row.speaker for row in read_rows(tmp_path)} == {speaker}


def test_voxforge_reads_prompts_and_speaker_metadata(tmp_path):
    readme = "User Name:{}\n\nGender: Female\nAge Range: Adult\nPronunciation dialect: Please Select\n"
    for name, recording in (("anonymous-2008-a", "wav/a1.wav"), ("eve-2009-b", "flac/a1.flac")):
        files = {
            "etc/PROMPTS": f"{name}/mfc/a1 HELLO",
            "etc/README": readme.format(name.split("-")[0]),
            recording: 1,
        }
        write_files(tmp_path / name, files)
    assert summarise_rows(tmp_path) == [("HELLO", 0, 1)] * 2
    assert [row[3:7] for row in read_rows(tmp_path)] == [
        (name, "Female", "Adult", "") for name in ("anonymous-2008-a", "eve")
    ]


def test_spoken_wikipedia_reads_only_runs_of_aligned_words(tmp_path):
    def format_word(text, start=None, end=None):
        times = f'start="{start}" end="{end}"' if end else ""
        return f'<t>{text}<n pronunciation="{text}" {times}/></t>'

    first = (
        format_word("a", 1000, 1900)
        + "<t>,</t>"
        + format_word("b", 2000, 2500)
        + format_word("lost")
        + format_word("c", 2600, 3700)
    )
    body = f"<s>{first}</s><s>{format_word('across', 4500, 5600)}</s><s>{format_word('d', 6000, 8000)}</s>"
    files = {
        "aligned.swc": f"<article><d><p>{body}</p></d></article>",
        "info.json": '{"audio_files": [{"offset": 0}, {"offset": 5.0}]}',
        "audiometa.txt": "| user_name = Kim\n| gender = male\n",
        "wiki.txt": "An article",
    }
    write_files(tmp_path / "Tea", files | {"audio1.wav": 5, "audio2.wav": 5})
    write_files(tmp_path / "Torn", {"aligned.swc": "<article>"})
    assert summarise_rows(tmp_path)[:3] == [("a b", 1, 2.5), ("c", 2.6, 3.7), ("d", 1, 3)]
    assert read_rows(tmp_path)[0][3:5] == ("Kim", "male")
    assert "cannot read" in summarise_rows(tmp_path)[3]


def test_nemo_uses_a_duration_only_with_an_offset(tmp_path):
    common = {"audio_filepath": "wavs/a.wav", "duration": 2}
    manifest = format_json_lines(
        common | {"text": "all"}, common | {"text": "some", "offset": 1, "channel_selector": 1}
    )
    write_files(tmp_path, {"wavs/a.wav": (4, 2), "lists/m.json": manifest + "{torn\n"})
    assert summarise_rows(tmp_path)[:2] == [("all", 0, 4), ("some", -1, -3)]
    assert (read_rows(tmp_path)[0].segment, read_rows(tmp_path)[2].line) == (None, 3)


def test_lhotse_supervisions_and_cuts(tmp_path):
    recording = {
        "id": "r",
        "sources": [{"type": "file", "channels": [0, 1], "source": "/old/host/audio/r.wav"}],
    }
    supervision = {
        "id": "s",
        "recording_id": "r",
        "start": 1,
        "duration": 2,
        "channel": 1,
        "text": "hi",
        "speaker": "z",
    }
    files = {
        "m/x_recordings_train.jsonl.gz": gzip.compress(format_json_lines(recording).encode()),
        "m/x_supervisions_train.jsonl.gz": gzip.compress(
            format_json_lines(supervision | {"custom": {"age": 30}}, {"recording_id": "r"}).encode()
        ),
        "audio/r.wav": (10, 2),
    }
    assert summarise_rows(write_files(tmp_path / "a", files))[0] == ("hi", -1, -3)
    assert [(row.speaker, row.age, bool(row.error)) for row in read_rows(tmp_path / "a")] == [
        ("z", "30", 0),
        ("", "", 1),
    ]
    cut = {"id": "c", "start": 4, "supervisions": [supervision], "recording": recording}
    speed_perturbed = cut | {"recording": recording | {"transforms": [{"name": "Speed"}]}}
    actual = summarise_rows(
        write_files(
            tmp_path / "b",
            {"cuts.json": json.dumps([cut, speed_perturbed], indent=1), "audio/r.wav": (10, 2)},
        )
    )
    assert actual[0] == ("hi", -5, -7)
    assert "Speed" in actual[1]


@pytest.mark.parametrize("storage", ["parquet", "saved"])
def test_hugging_face_datasets_with_embedded_audio(tmp_path, storage):
    import datasets

    recordings = [
        {"bytes": write_ramp(tmp_path / "x.wav", seconds).read_bytes(), "path": "x.wav"}
        for seconds in (1, 2, 3)
    ]
    recordings.append({"bytes": None, "path": str(write_ramp(tmp_path / "y.wav", 4))})
    features = datasets.Features(
        audio={"bytes": datasets.Value("binary"), "path": datasets.Value("string")},
        sentence=datasets.Value("string"),
        gender=datasets.ClassLabel(names=["male", "female"]),
    )
    table = datasets.Dataset.from_dict(
        {"audio": recordings, "sentence": list("abcd"), "gender": [1, 0, 1, -1]}, features
    )
    split = datasets.DatasetDict(train=table, test=table.select([1]))
    if storage == "saved":
        split.save_to_disk(tmp_path / "c")
    else:
        for name, part in split.items():
            part.to_parquet(tmp_path / f"c/data/{name}-00000-of-00001.parquet", batch_size=2)
    assert summarise_rows(tmp_path / "c") == [("b", 0, 2), ("a", 0, 1), ("b", 0, 2), ("c", 0, 3), ("d", 0, 4)]
    assert [row.gender for row in read_rows(tmp_path / "c")[1:]] == ["female", "male", "female", ""]
    assert read_part_texts(tmp_path / "c") == [list("abcd"), ["b"]]


def test_audiofolder_metadata_may_be_json_lines(tmp_path):
    write_files(
        tmp_path,
        {"metadata.jsonl": format_json_lines({"file_name": "a.wav", "transcription": "hi"}), "a.wav": 1},
    )
    assert summarise_rows(tmp_path) == summarise_rows(tmp_path, layout="huggingface") == [("hi", 0, 1)]


def test_a_workbook_with_a_title_and_mixed_cell_types(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Notes only"])
    sheet = workbook.create_sheet("Calls")
    for row in [
        ["Interviews, May"],
        [],
        [None, "File Name", "Start", "End", "Channel", "Transcript", "Speaker"],
        [None, 7, 1.5, datetime.time(0, 0, 3), "left", 'He said "no",\nthen left', 12],
        [],
        [None, "7.WAV", "0:04", "5,5", 2, 42, None],
        [None, 7, "soon", 9, None, "x", None],
    ]:
        sheet.append(row)
    workbook.save(write_files(tmp_path, {"Audio/7.wav": (10, 2), "~$calls.xlsx": "lock"}) / "calls.xlsx")
    assert summarise_rows(tmp_path)[:2] == [('He said "no", then left', 1.5, 3), ("42", -4, -5.5)]
    assert [(row.line, row.speaker) for row in read_rows(tmp_path)] == [(4, "12"), (6, ""), (7, "")]
    assert "'soon'" in summarise_rows(tmp_path)[2]


def test_times_that_refer_to_the_source_recording_are_ignored(tmp_path):
    table = "file_name,text,start,end\na.wav,x,100,102\nb.wav,y,1,4\n"
    assert summarise_rows(write_files(tmp_path, {"metadata.csv": table, "a.wav": 2, "b.wav": 3})) == [
        ("x", 0, 2),
        ("y", 0, 3),
    ]
    write_files(tmp_path, {"metadata.csv": table.replace("100,102", "5,7"), "a.wav": 9, "b.wav": 9})
    assert summarise_rows(tmp_path) == [("x", 5, 7), ("y", 1, 4)]


def test_one_invalid_time_does_not_disable_the_time_columns(tmp_path):
    table = "file,text,start,end\na.wav,x,0,1\nb.wav,y,0,2\nc.wav,z,soon,1\n"
    write_files(tmp_path, {"metadata.csv": table} | dict.fromkeys(("a.wav", "b.wav", "c.wav"), 5))
    assert summarise_rows(tmp_path)[:2] == [("x", 0, 1), ("y", 0, 2)]


def test_a_row_with_only_a_start_or_an_end_is_invalid(tmp_path):
    table = "file;text;start_ms;end_ms\na.wav;x;;900\na.wav;y;900;\na.wav;z;1\u202f000;2.500\n"
    actual = summarise_rows(write_files(tmp_path, {"metadata.csv": table, "a.wav": 3}))
    assert actual == [*["expected both a start and an end, or neither; found one."] * 2, ("z", 1, 2.5)]


def test_a_missing_file_is_not_resolved_to_the_other_part(tmp_path):
    table = "file_name,text\na.wav,x\n"
    write_files(
        tmp_path, {"train/metadata.csv": table, "test/metadata.csv": table, "test/a.wav": 1, "a.wav": 1}
    )
    assert read_rows(tmp_path)[0].path == str(tmp_path / "train/a.wav")


def test_rows_in_several_tables_are_deduplicated(tmp_path):
    tables = {"all.csv": "a.wav,x\nb.wav,other\nc.wav,z", "train.csv": "a.wav,x", "test.csv": "b.wav,y"}
    write_files(tmp_path, {name: f"file,text\n{body}" for name, body in tables.items()})
    assert [(row.text, row.part, "test.csv" in row.error) for row in read_rows(tmp_path)] == [
        ("y", "test", False), ("x", "train", False), ("other", "", True), ("z", "", False)
    ]  # fmt: skip


def test_ambiguous_layouts_are_listed_and_the_layout_option_selects_one(tmp_path, capsys):
    cue = "1\n00:00:01,000 --> 00:00:02,000\ncue\n"
    write_files(tmp_path, {"a.wav": 3, "a.srt": cue, "b.wav": 1, "b.txt": "other", "._b.txt": b"\0\xff"})
    assert summarise_rows(tmp_path) == [("other", 0, 1), ("cue", 1, 2)]
    write_files(tmp_path, {"a.txt": "whole"})
    assert "as txt (a.txt) or as srt (a.srt). Choose with --layout" in run_corpus_command(
        capsys, "list", tmp_path, status=2
    )
    assert run_check(capsys, tmp_path, "--layout", "SRT")["notes"] == [
        f"Recordings without a transcript: 1, first {tmp_path}/b.wav."
    ]
    assert "expected one of table," in run_corpus_command(capsys, "list", tmp_path, "--layout", "x", status=2)
    with pytest.raises(UserError, match="layout kaldi, found none"):
        read_rows(tmp_path, layout="kaldi")


def test_a_symlink_cycle_is_not_followed(tmp_path):
    write_files(tmp_path, {"x/a.wav": 1, "x/a.txt": "hi"})
    (tmp_path / "x/again").symlink_to(tmp_path)
    assert summarise_rows(tmp_path) == [("hi", 0, 1)]


def test_a_moved_recording_is_never_resolved_to_a_different_file(tmp_path):
    names = [
        "/old/c/test/wavs/1.wav",
        "/old/c/train/wavs/1.wav",
        "D:\\calls\\anna\\2.wav",
        "wavs/3.wav",
        "José.wav",
    ]
    files = {
        "c/train/wavs/1.wav": 1,
        "c/2.wav": 1,
        "c/wavs/3.flac": 1,
        "wavs/3.wav": 1,
        "c/Jose\u0301.wav": 1,
    }
    write_files(
        tmp_path,
        files | {"c/m.json": format_json_lines(*({"audio_filepath": name, "text": "x"} for name in names))},
    )
    (tmp_path / "c/test/wavs").mkdir(parents=True)
    actual = [Path(row.path) for row in read_rows(tmp_path / "c")]
    assert [str(path.relative_to(tmp_path)) if path.is_file() else None for path in actual] == [
        None, "c/train/wavs/1.wav", None, "c/wavs/3.flac", "c/Jose\u0301.wav"
    ]  # fmt: skip


def test_held_out_speech_is_never_trained_on(tmp_path):
    for name in ("train", "valid", "test"):
        write_files(
            tmp_path,
            {
                f"{name}.json": format_json_lines(
                    *({"audio_filepath": f"{name}{n}.wav", "text": name} for n in "ab")
                )
            },
        )
    assert read_part_texts(tmp_path) == [["train"] * 2, ["test"] * 2]
    site_parts = split_site_corpora([Corpus(path) for path in sorted(tmp_path.iterdir())], test_only=False)
    assert [(len(parts.train), len(parts.test)) for parts in site_parts] == [(0, 2), (2, 0), (0, 0)]
    files = {"": "a /a.wav\nb /b.wav", "train/": "a /a.wav", "test/": "b /b.wav"}
    write_files(
        tmp_path / "k",
        {f"{prefix}{name}": text for prefix, text in files.items() for name in ("wav.scp", "text")},
    )
    assert read_part_texts(write_files(tmp_path / "k", {"local/wav.scp": "c c.wav"})) == [
        ["/a.wav"],
        ["/b.wav"],
    ]
    site_parts = split_site_corpora(
        [Corpus(tmp_path / "k" / name) for name in ("train", "test")], test_only=False
    )
    assert [(len(parts.train), len(parts.test)) for parts in site_parts] == [(1, 0), (0, 1)]


@pytest.mark.parametrize(
    ("columns", "cells"),
    [
        ("start_time", "2023-05-01 14:03:22"),
        ("start_time", "14:03:22"),
        ("start,end", "16000,48000"),
        ("channel", "Cooking with Kim"),
        ("channel", "12"),
        ("type,type", "x,y"),
    ],
)
def test_unrelated_columns_with_known_names_are_ignored(tmp_path, columns, cells):
    names = ["driving test/a.wav", "dog training/b.wav"]
    table = f"file_name,text,{columns}\n" + "".join(f"{name},x,{cells}\n" for name in names)
    assert (
        summarise_rows(write_files(tmp_path, {"metadata.csv": table} | dict.fromkeys(names, 2)))
        == [("x", 0, 2)] * 2
    )
    assert [(row.id, row.part) for row in read_rows(tmp_path)] == [(name, "") for name in names]


def test_an_ambiguous_channel_or_cell_makes_the_row_invalid(tmp_path):
    table = "file;Start (sec);Ende;channel;text\na.wav;1;2;ch1;x\na.wav;2;3;2.0;y\na.wav;2;3;C;z\n"
    actual = summarise_rows(write_files(tmp_path, {"calls.csv": table, "a.wav": (4, 2)}))
    assert actual == [("x", 1, 2), ("y", -2, -3), "expected a channel such as 1, A or left, found 'C'."]
    table = 'file,text,speaker\na.wav,Hello, who is this\nb.wav,"first line\n1,000 dollars",s\n'
    actual = read_rows(write_files(tmp_path, {"calls.csv": table}))
    assert (bool(actual[0].error), actual[1].text, len(actual)) == (True, "first line\n1,000 dollars", 2)


def test_a_lhotse_time_beyond_the_range_of_a_float_is_an_invalid_row(tmp_path):
    recording = {"id": "r", "sources": [{"type": "file", "channels": [0], "source": "r.wav"}]}
    supervision = {"id": "s", "recording_id": "r", "start": 0.5, "duration": 1, "channel": 0, "text": "hi"}
    cuts = [{"start": start, "supervisions": [supervision], "recording": recording} for start in (0, 10**400)]
    write_files(tmp_path, {"cuts.jsonl": format_json_lines(*cuts), "r.wav": (10, 1)})
    assert [bool(row.error) for row in read_rows(tmp_path)] == [False, True]
