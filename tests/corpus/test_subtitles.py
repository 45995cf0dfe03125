import pytest

from fl_app.audio.segment import AudioSegment
from fl_app.corpus.transcript_cleanup import extract_spoken_text
from fl_app.corpus.utterance import Utterance
from fl_app.errors import UserError
from tests.corpus.files import measure_span, read_rows, summarise_rows, write_files

SRT = "1\n00:00:01,000 --> 00:00:02,520\nÇa va,\nmerci\n\n2\n00:00:03,000 --> 00:00:04,000\n1984\n"
LONG_TEXTGRID = """File type = "ooTextFile"
Object class = "TextGrid"

xmin = 0
xmax = 9
tiers? <exists>
size = 2
item []:
    item [1]:
        class = "TextTier"
        name = "bell"
        xmin = 0
        xmax = 9
        points: size = 1
        points [1]:
            number = 0.5
            mark = "ding"
    item [2]:
        class = "IntervalTier"
        name = "Mary"
        xmin = 0
        xmax = 9
        intervals: size = 3
        intervals [1]:
            xmin = 1
            xmax = 2.52
            text = "Ça va,
merci"
        intervals [2]:
            xmin = 2.52
            xmax = 3
            text = ""
        intervals [3]:
            xmin = 3
            xmax = 4
            text = "1984"
"""


def build_textgrid(**tiers):
    values = ['"ooTextFile"', '"TextGrid"', 0, 9, "<exists>", len(tiers)]
    for name, intervals in tiers.items():
        values += ['"IntervalTier"', f'"{name}"', 0, 9, len(intervals)]
        values += [value for start, end, text in intervals for value in (start, end, f'"{text}"')]
    return "\n".join(map(str, values))


def read_cues(directory, name, content, **options):
    write_files(directory, {"talk.wav": 9, name: content})
    return [(extract_spoken_text(row), *measure_span(row)) for row in read_rows(directory, **options)]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("talk.srt", SRT),
        ("TALK.SRT", "\ufeff" + SRT.replace("\n", "\r\n")),
        ("talk.fr.srt", SRT.replace("\n", "\r").encode("utf-16")),
        ("talk.wav.srt", SRT.replace("\n", "\n\n")),
        ("talk.srt", SRT.replace("\n\n", "\n").replace("00:00:0", "0:0:").replace(",000", ".0").replace(" --> ", "->")),
        ("talk.srt", SRT.replace("1\n0", "0").replace("2\n0", "0").replace("520", "520 X1:4 X2:9")),
        ("talk.srt", SRT.replace("Ça", '{\\an8}- Jean: <font color="red"><i>Ça').replace("merci", "merci</i></font> (rires)")),
        ("talk.vtt", "WEBVTT\n\nNOTE a\n\nfirst\n00:01.000 --> 00:02.520 line:0\n<v Al>Ça <00:01.5><c>va</c>,\nmerci\n\nNOTE b\nc\n\nnext\n00:03.000 --> 00:04.000\n1984"),
        ("talk.csv", 'Number;Start time in milliseconds;End time in milliseconds;"Text"\r\n1;1000;2520;"Ça va,\nmerci"\r\n2;3000;4000;"1984"'),
        ("talk.csv", 'Number,Start time (hh:mm:ss:ff),End time (hh:mm:ss:ff),"Text"\n1,00:00:01:00,00:00:02:13,"Ça va, merci"\n2,00:00:03:00,00:00:04:00,1984'),
        ("talk.tsv", "Title\n\nStart\tDuration\tLine 1\tLine 2\n1\t1,52\tÇa va,\tmerci\n0:03\t1\t1984\t\n"),
        ("talk.TextGrid", LONG_TEXTGRID),
        ("talk.TextGrid", b"\xfe\xff" + LONG_TEXTGRID.encode("utf-16-be")),
        ("talk.textgrid", build_textgrid(text=[(1, 2.52, "Ça va, merci"), (3, 4, "1984")], phones=[(1, 2, "s")])),
        ("talk.TextGrid", build_textgrid(words=[(1, 2, "Ça va,"), (2.1, 2.52, "merci"), (2.52, 3.0, "sil"), (3.04, 4, "1984")])),
    ],
)  # fmt: skip
def test_all_sidecar_formats_give_the_same_cues(tmp_path, name, content):
    assert read_cues(tmp_path, name, content) == [("Ça va, merci", 1, 2.5), ("1984", 3, 4)]


def test_a_code_page_must_be_specified(tmp_path):
    content = SRT.replace("Ça", "Żółć").encode("cp1250")
    with pytest.raises(UserError, match=r"talk\.srt, line 3: expected UTF-8 .* cp1252"):
        read_cues(tmp_path, "talk.srt", content)
    assert read_cues(tmp_path, "talk.srt", content, encoding="cp1250")[0][0] == "Żółć va, merci"


def test_an_invalid_cue_or_file_does_not_affect_other_rows(tmp_path):
    files = {
        "a.srt": SRT.replace("00:00:02,520", "00:0x"),
        "b.TextGrid": LONG_TEXTGRID[:300],
        "a.wav": 9,
        "b.wav": 9,
    }
    actual = read_rows(write_files(tmp_path, files))
    assert [(row.line, row.error[:15]) for row in actual] == [
        (2, "expected a time"),
        (7, ""),
        (0, "expected a comp"),
    ]


def test_rolling_captions_give_each_line_once(tmp_path):
    vtt = "WEBVTT\n\n00:01.000 --> 00:02.000\n \none<00:01.500><c> two</c>\n\n00:02.000 --> 00:02.010\none two\n \n\n"
    vtt += "00:02.010 --> 00:04.000\none two\nthree<00:03.000><c> four</c>\n"
    assert read_cues(tmp_path, "talk.vtt", vtt) == [("one two", 1, 2), ("three four", 2, 4)]


def test_the_language_selects_among_translations(tmp_path):
    write_files(tmp_path, {"talk.en.srt": SRT.replace("Ça va", "Fine")})
    write_files(tmp_path, {"talk.en-orig.srt": SRT, "talk.fr.srt": SRT, "talk.wav": 9})
    with pytest.raises(UserError, match="expected a transcript in de, found one named as en"):
        read_rows(tmp_path, language="de")
    assert read_cues(tmp_path, "talk.fr.srt", SRT, language="en")[0][0] == "Fine, merci"
    assert summarise_rows(tmp_path / "talk.fr.srt") == summarise_rows(tmp_path / "talk.wav", language="fr")


def test_tiers_are_speakers_unless_they_mark_the_same_speech(tmp_path):
    write_files(
        tmp_path,
        {
            "a.wav": 9,
            "a.TextGrid": build_textgrid(Ann=[(1, 2, 'a ""b""')], Bob=[(1.9, 3, "c")], notes=[(1, 2, "x")]),
        },
    )
    assert [(row.speaker, row.text) for row in read_rows(tmp_path)] == [("Ann", 'a "b"'), ("Bob", "c")]
    with pytest.raises(UserError, match="'German' and 'English'"):
        read_rows(
            write_files(
                tmp_path, {"a.TextGrid": build_textgrid(German=[(1, 2, "ja")], English=[(1, 2, "yes")])}
            )
        )


@pytest.mark.parametrize(
    ("text", "fields", "expected"),
    [
        ("JOHN: Hello\nMARY SMITH: hi", {}, "Hello hi"),
        (">> Speaker 2: yes [cough] no (laughs) <unk> *sighs*", {}, "yes no"),
        ("HE SAID: GO (A FINE SIGHT)", {}, "HE SAID: GO (A FINE SIGHT)"),
        (" " * 200_000 + "x", {}, "x"),
        ("anna: yes", {"speaker": "Anna"}, "yes"),
        ("Warning: Keep out (the dog bites) at 10:30", {}, "Warning: Keep out (the dog bites) at 10:30"),
        ("BBC: The (music) years", {"speech_type": "read"}, "BBC: The (music) years"),
        (
            "Élodie: Ça va (door slams)",
            {"has_speaker_prefixes": True, "segment": AudioSegment(1, 2)},
            "Ça va",
        ),
        ("Listen: it rains", {"has_speaker_prefixes": True}, "Listen: it rains"),
        ("it 's the(2) { end / and } !SIL", {}, "it's the end"),
        ("-5 degrees, Straße, किताब, 東京: はい", {}, "-5 degrees, Straße, किताब, 東京: はい"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_only_unspoken_text_is_removed(text, fields, expected):
    assert extract_spoken_text(Utterance("a", text=text, **fields)) == expected


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("talk.srt", "1\n0:00:01,000 --> 0:00:02,000\na b\n\n2\n0:00:02,000 --> 0:00:02,010\na b\n\n3\n0:00:02,010 --> 0:00:04,000\na b\nc\n", ["a b", "c"]),
        ("talk.srt", "1\n0:00:01,000 --> 0:00:02,000\nno\n\n2\n0:00:02,000 - 0:00:04,000\nno\n", ["no", "no"]),
        ("talk.tsv", "start\tend\ttext\n1000\t2000\ta\n2000\t4000\tb\n", ["a", "b"]),
        ("talk.txt", "1.000000\t2.000000\ta\n2.000000\t4.000000\tb\n", ["a", "b"]),
        ("talk.TextGrid", build_textgrid(Ortiz=[(1, 2, "a")], **{"Phone caller": [(2, 4, "b")]}, silences=[(0, 1, "silent")]), ["a", "b"]),
        ("talk.TextGrid", build_textgrid(**{"A - words": [(1, 2, "a")], "B - words": [(2, 4, "b")]}, speaker=[(1, 4, "A")]), ["a", "b"]),
    ],
)  # fmt: skip
def test_format_variants_of_other_programs(tmp_path, name, content, expected):
    assert read_cues(tmp_path, name, content) == [(expected[0], 1, 2), (expected[1], 2, 4)]


def test_a_file_without_cues_is_invalid_and_a_bom_overrides_the_encoding(tmp_path):
    write_files(tmp_path, {"a.srt": "{0}{50}hello", "b.srt": SRT.encode("utf-16"), "a.wav": 9, "b.wav": 9})
    assert [row.error[:13] or row.text[:2] for row in read_rows(tmp_path, encoding="cp1252")] == [
        "expected cues",
        "Ça",
        "19",
    ]
