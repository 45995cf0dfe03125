from hypothesis import given, settings
from hypothesis import strategies as st

from fl_app.corpus.split import compute_stable_hash, split_train_test
from fl_app.corpus.utterance import Utterance


def build_rows(speakers):
    return [
        Utterance(f"{index}.wav", f"/c/{index}.wav", "x", name, "", "", "")
        for index, name in enumerate(speakers)
    ]


def test_the_stable_hash_is_a_prefix_of_sha256():
    assert compute_stable_hash("abc") == 0xBA7816BF8F01CFEA >> 1


def test_a_tenth_of_the_speakers_is_held_out_stably_as_the_corpus_grows():
    rows = build_rows(f"s{index // 3}" for index in range(3000))
    train, test = split_train_test(rows)
    assert 240 <= len(test) <= 360
    assert not {row.speaker for row in train} & {row.speaker for row in test}
    assert split_train_test(rows[:1500])[1] == [row for row in test if row in rows[:1500]]


def test_few_or_unknown_speakers_are_split_by_utterance():
    for speakers in ([""] * 1000, ["a", "b"] * 500):
        assert 80 <= len(split_train_test(build_rows(speakers))[1]) <= 120


def test_a_repeated_recording_stays_in_one_part():
    rows = [
        Utterance(f"{index}#{copy}", f"/c/{index}", "x", "", "", "", "")
        for index in range(99)
        for copy in "12"
    ]
    train, test = split_train_test(rows)
    assert not {row.path for row in train} & {row.path for row in test}


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(st.lists(st.text("abc", max_size=2), min_size=2, max_size=30))
def test_neither_part_is_empty_and_row_order_has_no_effect(speakers):
    rows = build_rows(speakers)
    train, test = split_train_test(rows)
    assert train and test
    assert sorted(train + test, key=rows.index) == rows
    assert split_train_test(rows[::-1]) == (train[::-1], test[::-1])


def test_a_small_test_part_is_extended_to_the_minimum_reportable_size():
    rows = build_rows(f"s{index % 12}" for index in range(240))
    released_test, (train, test) = split_train_test(rows, extend_test=False)[1], split_train_test(rows)
    assert len({row.speaker for row in released_test}) < 3 == len({row.speaker for row in test})
    assert set(released_test) < set(test) and not {row.speaker for row in train} & {
        row.speaker for row in test
    }
    assert len(split_train_test(build_rows([""] * 40))[1]) == 10
