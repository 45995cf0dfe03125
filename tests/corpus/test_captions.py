import random

import pytest

from tests.corpus.files import read_rows, write_files

EXPECTED = [("a b", 1, 2), ("c d", 2, 4), ("e f", 4, 5)]
ASS_HEADER = "[Script Info]\nScriptType: v4.00+\n\n[Events]\n"
ASS_HEADER += "Format: Layer, Start, End, Style, Name, MarginL, MarginR, MarginV, Effect, Text\n"


def read_cues(directory, cues, suffix="srt"):
    def format_time(seconds):
        return f"0:{seconds // 60:02.0f}:{seconds % 60:05.2f}"

    header, template = {
        "srt": ("", "1\n{}0 --> {}0\n{}\n\n"),
        "vtt": ("WEBVTT\n\n", "{}0 --> {}0\n{}\n\n"),
        "csv": ("start,end,text\n", '{},{},"{}"\n'),
        "ass": (ASS_HEADER, "Dialogue: 0,{},{},Default,,0,0,0,,{}\n"),
    }[suffix]
    content = header + "".join(
        template.format(
            format_time(start), format_time(end), text.replace("\n", "\\N" if suffix == "ass" else "\n")
        )
        for text, start, end in cues
    )
    return [
        (row.text, *row.segment[:2])
        for row in read_rows(write_files(directory, {"a.wav": "", f"a.{suffix}": content}))
    ]


@pytest.mark.parametrize("suffix", ["srt", "vtt", "csv", "ass"])
@pytest.mark.parametrize(
    "cues",
    [
        [("a b", 1, 4), ("c d", 2, 5), ("e f", 4, 5)],
        [("a b", 1, 2), ("a b\nc d", 2, 4), ("c d\ne f", 4, 5)],
        [("a b", 1, 2), ("a b\nc d", 2, 4), ("a b\nc d\ne f", 4, 5)],
        [("a b", 1, 2), ("a b", 2, 2.04), ("a b\nc d", 2, 4), ("c d", 4, 4.04), ("c d\ne f", 4, 5)],
        [("a b", 1, 2), ("a b c d", 2, 4), ("c d e f", 4, 5)],
        [("a b", 1, 4), ("a b\nc d", 2, 5), ("c d\ne f", 4, 5)],
    ],
    ids=["overlap", "two-lines", "three-lines", "scroll-cues", "joined-lines", "both"],
)
def test_automatic_captions_give_each_word_once(tmp_path, cues, suffix):
    assert read_cues(tmp_path, cues, suffix) == EXPECTED


@pytest.mark.parametrize(
    "cues",
    [
        [("no", 1, 2), ("no", 2, 3), ("no way", 3, 4)],
        [("a", 1, 2.05), ("b", 2, 3.05), ("c", 3, 4)],
        [("a", 1, 4), ("b", 2, 3)],
        [("ANN: a", 1, 4), ("BOB: b", 3, 5)],
        [("<v Ann>a", 1, 4), ("<v Bob>b", 3, 5)],
        [("a", 1, 2), ("b", 2, 4), ("c", 3, 5), ("d", 5, 6)],
        [("a", 1, 2), ("a\nb", 2, 3), ("c", 3, 4), ("d", 4, 5)],
    ],
)
def test_spoken_repeats_and_simultaneous_speech_are_unchanged(tmp_path, cues):
    assert read_cues(tmp_path, cues, "vtt") == cues


@pytest.mark.parametrize("seed", range(10))
def test_random_captions_are_recovered(tmp_path, seed):
    generator, expected, start_s = random.Random(seed), [], 0
    for index in range(generator.randint(3, 30)):
        expected.append(
            (f"line{index} {generator.choice('ab')}", start_s, start_s := start_s + generator.randint(1, 4))
        )
    texts, starts, ends = zip(*expected, strict=True)
    rolling_texts = [
        "\n".join(texts[max(0, index - 1 - seed % 2) : index + 1]) for index in range(len(texts))
    ]
    assert read_cues(tmp_path, zip(rolling_texts, starts, ends, strict=True)) == expected
    assert read_cues(tmp_path, zip(texts, starts, [*ends[1:], ends[-1]], strict=True)) == expected


@pytest.mark.parametrize(("name", "layer"), [("a.ass", "0"), ("a.SSA", "Marked=0")])
def test_substation_reads_only_dialogue(tmp_path, name, layer):
    events = [
        rf"Dialogue: {layer},0:00:01.00,0:00:02.50,Default,Ann,0,0,0,,{{\i1}}Yes,\hsir\Nno",
        r"Dialogue: 1,0:00:01.00,0:00:02.50,Shadow,Ann,0,0,0,,Yes,\hsir\Nno",
        "Comment: 0,0:00:03.00,0:00:04.00,Default,,0,0,0,,check this",
        r"Dialogue: 0,0:00:03.00,0:00:04.00,Default,,0,0,0,,{\p1}m 0 0 l 9 9",
        "Dialogue: 0,soon,0:00:04.00,Default,,0,0,0,,invalid",
        "Dialogue: 0,0:00:05.00,0:00:06.00,trunc",
    ]
    first, *invalid = read_rows(write_files(tmp_path, {"a.wav": "", name: ASS_HEADER + "\n".join(events)}))
    assert (first.id, first.text, first.speaker, first.segment.end_s) == (
        "a.wav@1.000",
        "Yes, sir\nno",
        "Ann",
        2.5,
    )
    assert [(row.line, row.error[:14]) for row in invalid] == [(10, "expected times"), (11, "expected 10 fi")]
