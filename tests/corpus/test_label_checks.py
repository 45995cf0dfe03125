import pytest

from fl_app.audio.segment import AudioSegment
from fl_app.corpus.label_checks import find_overlaps, find_timestamp
from fl_app.corpus.utterance import Utterance
from tests.corpus.files import run_check, write_files


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Anna 00:00:03 yes", "00:00:03"),
        ("yes 01:02.500 no", "01:02.500"),
        ("Anna (0:12): yes", "(0:12)"),
        ("0:00\nyes\n0:04\nno", "0:00"),
        ("0.50 3.00 yes", "0.50 3.00"),
        ("0 2500000 yes\n2500000 4000000 no", "0 2500000"),
        ("10:30 was the time, not 11:45.", None),
        ("it was 2.5 or 3.5", None),
        ("[00:00:03] yes <00:00:04.000><c>no</c>", None),
    ],
)
def test_find_timestamp(text, expected):
    assert find_timestamp(Utterance("a", text=text)) == expected


@pytest.mark.parametrize(
    ("speaker", "segment", "is_overlap"),
    [
        ("ben", AudioSegment(2, 5), True),
        ("ben", AudioSegment(2, 5, 0), True),
        ("", AudioSegment(1, 2), True),
        ("ben", AudioSegment(2, 5, 1), False),
        ("ben", AudioSegment(2.9, 5), False),
        ("anna", AudioSegment(2, 5), False),
    ],
)
def test_find_overlaps(speaker, segment, is_overlap):
    first = Utterance("a", "a.wav", speaker="anna", segment=AudioSegment(0, 3, 0))
    second = Utterance("b", "a.wav", speaker=speaker, segment=segment)
    overlaps = find_overlaps([second, first, second._replace(id="c", path="c.wav")])
    assert overlaps == ({"a": second, "b": first} if is_overlap else {})


def test_check_reports_timestamps_and_ignores_overlapping_noise(tmp_path, capsys):
    table = "file,text,speaker,start,end\na.wav,00:00:01 yes,anna,0,3\na.wav,[music],ben,1,2\n"
    warnings = run_check(capsys, write_files(tmp_path, {"metadata.csv": table, "a.wav": 3}))["warnings"]
    assert [(warning["line"], warning["reason"]) for warning in warnings] == [(2, "timestamp_in_text")]
