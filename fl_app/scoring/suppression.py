"""Cell suppression: selects the groups of speakers whose totals may be published."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence, Set

import numpy as np

MIN_SPEAKERS = 5  # With fewer speakers, splits and intervals do not group utterances by speaker.
MIN_CELL_SPEAKERS = 5
MIN_UTTERANCES = 10  # The default minimum utterance count for any count or loss that leaves a site.
_MAX_SUBSETS = 200_000
_TOLERANCE = 1e-7


def select_publishable_cells[K: Hashable](cells: Mapping[K, Set[str]], speakers: Set[str]) -> list[K]:
    """Select cells greedily, in order, given that the total over all `speakers` is public.

    No linear combination of the published totals may cover fewer than MIN_CELL_SPEAKERS speakers.
    """
    selected: list[K] = []
    for key, members in cells.items():
        sets = [speakers, members, *(cells[other] for other in selected)]
        if len(members) >= MIN_CELL_SPEAKERS and not can_isolate_members(sets, speakers, MIN_CELL_SPEAKERS):
            selected.append(key)
    return selected


def can_isolate_members(sets: Sequence[Set[str]], members: Set[str], minimum: int) -> bool:
    """Return whether a linear combination of totals over `sets` may cover fewer than `minimum` members."""
    # Members of exactly the same sets are indistinguishable, and form one equivalence class.
    classes = Counter(tuple(member in member_set for member_set in sets) for member in sorted(members))
    membership = np.array(list(classes), float)
    # A combination is supported on a subset of classes if and only if the subset's block has eigenvalue 1.
    projection = membership @ np.linalg.pinv(membership, rtol=_TOLERANCE)
    order = np.argsort(-projection.diagonal())
    projection, sizes = projection[np.ix_(order, order)], np.array(list(classes.values()))[order]
    leverage, indices = projection.diagonal(), np.arange(len(sizes))

    subsets = np.empty((1, 0), int)
    for _ in range(minimum - 1):
        capacity = minimum - 1 - sizes[subsets].sum(1, keepdims=True) - sizes
        # The trace bounds a block's eigenvalues, and no later class has more leverage than this one.
        max_trace = leverage[subsets].sum(1, keepdims=True) + leverage * (1 + capacity)
        is_later = indices > subsets.max(1, initial=-1, keepdims=True)
        rows, added = np.nonzero(is_later & (capacity >= 0) & (max_trace > 1 - _TOLERANCE))
        if len(rows) > _MAX_SUBSETS:
            return True  # There are too many subsets to check, so assume disclosure.
        if not len(rows):
            return False
        subsets = np.column_stack([subsets[rows], added])
        blocks = projection[subsets[:, :, None], subsets[:, None, :]]
        if (np.linalg.eigvalsh(blocks)[:, -1] > 1 - _TOLERANCE).any():
            return True
    return False
