import random

import numpy as np
import pytest
import soundfile

from fl_app.audio.segment import AudioSegment
from fl_app.corpus.load import Corpus
from fl_app.corpus.spans import get_spans, subtract_spans, sum_durations
from fl_app.corpus.utterance import Utterance
from fl_app.errors import UserError
from tests.corpus.files import read_rows, run_check, write_files
from tests.corpus.test_subtitles import build_textgrid

FIRST, SECOND = [(1, 2.5, "one two")], [(3, 4, "three four")]
EXPECTED = [("Anna", "one two", 1, 2.5), ("Ben", "three four", 3, 4)]


def read_intervals(directory, name, content):
    return [
        (row.speaker, row.text, *row.segment[:2])
        for row in read_rows(write_files(directory, {"a.wav": "", name: content}))
    ]


def build_eaf(tiers, media='MEDIA_URL="file:///C:/old/a.wav"'):
    """`tiers` maps attributes to annotations: (start_s, end_s, text), or (parent start_s, text)."""
    slots = "".join(
        f'<TIME_SLOT TIME_SLOT_ID="t{ms / 1000:g}" TIME_VALUE="{ms}"/>' for ms in range(0, 9000, 500)
    )
    body = ""
    for attributes, annotations in tiers.items():
        body += f"<TIER {attributes}>"
        for start_s, *end_s, text in annotations:
            tag, references = "REF_ANNOTATION", f'ANNOTATION_REF="a{start_s}"'
            if end_s:
                tag = "ALIGNABLE_ANNOTATION"
                references = (
                    f'ANNOTATION_ID="a{start_s}" TIME_SLOT_REF1="t{start_s}" TIME_SLOT_REF2="t{end_s[0]}"'
                )
            body += f"<ANNOTATION><{tag} {references}><ANNOTATION_VALUE>{text}</ANNOTATION_VALUE></{tag}></ANNOTATION>"
        body += "</TIER>"
    header = f"<HEADER><MEDIA_DESCRIPTOR {media}/></HEADER>"
    return f"<ANNOTATION_DOCUMENT>{header}<TIME_ORDER>{slots}</TIME_ORDER>{body}</ANNOTATION_DOCUMENT>"


@pytest.mark.parametrize(
    "name", ["Speaker_1", "speaker_two", "Speaker:B", "speaker - B", "speaker", "phone_caller", "Kan"]
)
def test_tier_named_like_an_annotation_is_a_speaker(tmp_path, name):
    actual = read_intervals(tmp_path, "a.TextGrid", build_textgrid(Anna=FIRST, **{name: SECOND}))
    assert actual == [EXPECTED[0], (name, "three four", 3, 4)]
    assert read_intervals(tmp_path, "a.TextGrid", build_textgrid(**{name: SECOND})) == [
        ("", "three four", 3, 4)
    ]


def test_backchannel_tier_is_read_but_speaker_labels_are_not(tmp_path):
    content = build_textgrid(
        Speaker_1=FIRST, Speaker_2=[(2, 2.4, "mhm")], speaker_id=[(1, 2.5, "Anna Smith")]
    )
    assert read_intervals(tmp_path, "a.TextGrid", content) == [
        ("Speaker_1", "one two", 1, 2.5),
        ("Speaker_2", "mhm", 2, 2.4),
    ]


def test_skipped_tier_with_its_own_speech_is_noted(tmp_path):
    content = build_textgrid(Anna=FIRST, phones=[(1, 2, "w")], note_taker=SECOND)
    corpus = Corpus(write_files(tmp_path, {"a.wav": "", "a.TextGrid": content}))
    assert [row.text for row in corpus] == ["one two"]
    assert corpus.notes == [f"{tmp_path}/a.TextGrid: the tier 'note_taker' is not read."]


@pytest.mark.parametrize(
    ("gains", "second_span", "expected"),
    [
        ([[1, 0], [0, 1]], (2, 5), [0, 1]),
        ([[0.1, 1], [1, 0.1]], (2, 5), [1, 0]),
        ([[0, 1], [1, 0]], (1, 2), [1, 0]),
        ([[1, 0], [0, 1]], (0, 3), [0, 1]),
        ([[0, 0, 1], [0, 1, 0]], (2, 5), [2, 1]),
        ([[1, 1], [1, 1]], (2, 5), [None, None]),
        ([[1, 0.6], [0.6, 1]], (2, 5), [None, None]),
        ([[1, 0], [1, 0]], (1, 2), [None, None]),
        ([[1], [1]], (2, 5), [None, None]),
    ],
    ids=[
        "split",
        "swapped",
        "nested",
        "simultaneous",
        "three",
        "dual-mono",
        "panned",
        "dead-channel",
        "mono",
    ],
)
def test_overlapping_tiers_get_their_channel_or_a_warning(tmp_path, capsys, gains, second_span, expected):
    voices = np.zeros((5 * 16000, 2))
    for index, (start_s, end_s) in enumerate([(0, 3), second_span]):
        noise = np.random.default_rng(index).normal(0, 0.1, (end_s - start_s) * 16000)
        voices[start_s * 16000 : end_s * 16000, index] = noise
    soundfile.write(tmp_path / "a.wav", voices @ np.array(gains), 16000)
    write_files(tmp_path, {"a.TextGrid": build_textgrid(Anna=[(0, 3, "one")], Ben=[(*second_span, "two")])})
    assert [row.segment.channel for row in read_rows(tmp_path)] == expected
    reasons = [warning["reason"] for warning in run_check(capsys, tmp_path)["warnings"]]
    assert reasons == ["overlapping_speech"] * expected.count(None)


@pytest.mark.parametrize(
    "tiers",
    [
        {'TIER_ID="Anna"': FIRST, 'TIER_ID="Ben"': [*SECOND, (5, 6, "")], 'TIER_ID="default"': []},
        {
            'TIER_ID="A" PARTICIPANT="Anna"': FIRST,
            'TIER_ID="German" PARENT_REF="A"': [(1, "eins zwei")],
            'TIER_ID="Ben"': SECOND,
        },
        {
            'TIER_ID="ref@Anna"': [(1, 2.5, "001")],
            'TIER_ID="ft@Anna" PARENT_REF="ref@Anna"': [(1, "eins zwei")],
            'TIER_ID="tx@Anna" PARENT_REF="ref@Anna"': [(1, "one two")],
            'TIER_ID="Ben"': [(3, 4, "")],
            'TIER_ID="tokens" PARENT_REF="Ben"': [(3, "three"), (3, "four")],
        },
    ],
    ids=["flat", "translated", "dependent"],
)
def test_elan_document(tmp_path, tiers):
    assert read_intervals(tmp_path, "a.eaf", build_eaf(tiers)) == EXPECTED


def test_elan_document_links_a_recording_with_another_name(tmp_path):
    media = 'RELATIVE_MEDIA_URL="./audio/call%201.wav" TIME_ORIGIN="2000"'
    content = build_eaf({'TIER_ID="default"': [*FIRST, (3, 99, "unaligned")]}, media)
    first, second = read_rows(write_files(tmp_path, {"audio/call 1.wav": 1, "session.eaf": content}))
    assert (first.id, first.segment.end_s, first.speaker) == ("audio/call 1.wav@3.000", 4.5, "")
    assert "annotation a3" in second.error


def test_export_takes_precedence_over_its_elan_document(tmp_path):
    content = build_eaf({'TIER_ID="Anna"': FIRST})
    write_files(tmp_path, {"a.wav": "", "a.eaf": content, "a.txt": "exported", "b.wav": "", "b.eaf": content})
    assert [row.text for row in read_rows(tmp_path)] == ["exported", "one two"]


@pytest.mark.parametrize(
    "content",
    [
        "Anna||00:00:01.000|00:00:02.500|one two\nBen||00:00:03.000|00:00:04.000|three four\nBen||00:00:05.000|00:00:06.000|",
        "A|Anna|00:00:01.000|1.0|00:00:02.500|2.5|00:00:01.500|1.5|one two\nB|Ben|00:00:03.000|3.0|00:00:04.000|4.0|00:00:01.000|1.0|three four",
        '"#file:///a.eaf -- today"\n\n"Anna"|1000|2500|"one two"|a.eaf\n"Ben"|3000|4000|"three four"|a.eaf',
        "tx@Anna||1,0|2,5|one two\nft@Anna||1,0|2,5|eins zwei\ntx@Ben||3,0|4,0|three four",
        "Begin Time - ss.msec|Duration - ss.msec|Anna|Ben|File\n1.0|1.5|one two||a.eaf\n3.0|1.0||three four|a.eaf",
        "Speaker|Start|End|Text|Note\nAnna|0:01|0:02.5|one two|x\nBen|0:03|0:04|three four|y",
        "1.0|2.5|Anna|one two\n3.0|4.0|Ben|three four",
    ],
    ids=["plain", "notations", "milliseconds", "translated", "tier-columns", "header", "speaker-last"],
)  # fmt: skip
def test_tab_separated_export(tmp_path, content):
    assert read_intervals(tmp_path, "a.txt", content.replace("|", "\t")) == EXPECTED


def test_untimed_line_in_an_export_is_invalid(tmp_path):
    content = "hello there\nAnna\t1.0\t2.0\tone\nAnna\t2.0\t3.0\ttwo"
    actual = read_rows(write_files(tmp_path, {"a.wav": "", "a.txt": content}))
    assert [(row.text, row.error[:15]) for row in actual] == [
        ("", "expected a time"),
        ("one", ""),
        ("two", ""),
    ]


@pytest.mark.parametrize("separator", [" - ", ";", ","])
def test_text_with_unparsed_times_is_not_a_label(tmp_path, separator):
    files = {"a.txt": f"Anna 00:00:01.000{separator}00:00:02.500 one", "b.txt": "Anna:\tat 10:30\nBen:\t11"}
    first, second = read_rows(write_files(tmp_path, files | {"a.wav": "", "b.wav": ""}))
    assert "found start and end times" in first.error
    assert (second.text, second.error) == (files["b.txt"], "")
    with pytest.raises(UserError, match="one text column after the times, found 2"):
        read_rows(write_files(tmp_path, {"a.txt": "Anna\t1.0\t2.0\tone\teins"}) / "a.txt")


def test_span_arithmetic_agrees_with_sets():
    generator = random.Random(0)
    for _ in range(200):
        bounds = [[sorted(generator.sample(range(30), 2)) for _ in range(3)] for _ in range(2)]
        first, second = (
            get_spans(Utterance("", segment=AudioSegment(*span)) for span in spans) for spans in bounds
        )
        first_set, second_set = ({second for span in spans for second in range(*span)} for spans in bounds)
        assert sum_durations(subtract_spans(first, second)) == len(first_set - second_set)
