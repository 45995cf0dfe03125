from itertools import combinations

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from fl_app.scoring.suppression import select_publishable_cells


def make_speakers(*span):
    return {str(number) for number in range(*span)}


def test_a_small_cell_and_its_complement_are_suppressed():
    cells = {"big": make_speakers(10), "middle": make_speakers(10, 16), "small": make_speakers(16, 19)}
    assert select_publishable_cells(cells, make_speakers(19)) == ["big"]
    assert select_publishable_cells(cells, make_speakers(21)) == ["big", "middle"]
    assert select_publishable_cells({"all": make_speakers(4)}, make_speakers(4)) == []
    assert select_publishable_cells({"all": make_speakers(5)}, make_speakers(5)) == ["all"]


def test_cells_of_two_attributes_may_not_differ_by_a_few_speakers():
    cells = {"men": make_speakers(7), "Scots": make_speakers(6), "young": make_speakers(2, 14)}
    assert select_publishable_cells(cells, make_speakers(30)) == ["men", "young"]


def discloses_small_group(sets, speakers):
    """Brute force: a total over at most four speakers is derivable if removing them lowers the rank."""
    matrix = np.array([[speaker in members for speaker in sorted(speakers)] for members in sets], float)
    rank = np.linalg.matrix_rank(matrix)
    remainders = np.array(list(combinations(range(len(speakers)), len(speakers) - 4)))
    return (np.linalg.matrix_rank(matrix[:, remainders].transpose(1, 0, 2)) < rank).any()


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.integers(6, 18), st.integers(0, 10**6))
def test_exactly_the_safe_cells_are_selected(speaker_count, seed):
    rng, speakers, cells = np.random.default_rng(seed), make_speakers(speaker_count), {}
    for attribute in range(3):
        labels = rng.choice(3, speaker_count, p=[0.5, 0.35, 0.15])
        cells |= {(attribute, label): set(map(str, np.flatnonzero(labels == label))) for label in range(3)}
    expected = []
    for key, members in cells.items():
        if len(members) >= 5 and not discloses_small_group(
            [speakers, members, *map(cells.get, expected)], speakers
        ):
            expected.append(key)
    assert select_publishable_cells(cells, speakers) == expected


def test_a_large_corpus_keeps_its_cells():
    rng, cells = np.random.default_rng(0), {}
    for attribute, label_count in enumerate((2, 6, 14)):
        labels = rng.integers(label_count, size=600)
        cells |= {
            (attribute, label): set(map(str, np.flatnonzero(labels == label))) for label in range(label_count)
        }
    assert select_publishable_cells(cells, make_speakers(600)) == list(cells)
