"""A hash-based train/test split, for a corpus that does not declare one."""

import hashlib
from collections import Counter
from collections.abc import Sequence

from fl_app.corpus.utterance import Utterance
from fl_app.scoring.suppression import MIN_SPEAKERS, MIN_UTTERANCES

MIN_SPEAKERS_IN_SUM = 3  # In any count or loss that a site sends, if its corpus has that many.
_TEST_HASH_THRESHOLD = 2**63 // 10


def compute_stable_hash(key: str) -> int:
    """Return a hash in [0, 2**63) that is the same in every process and on every machine."""
    return int.from_bytes(hashlib.sha256(key.encode()).digest()[:8], "big") >> 1


def split_train_test(
    rows: Sequence[Utterance], *, extend_test: bool = True
) -> tuple[list[Utterance], list[Utterance]]:
    """Split by each speaker's hash, so that a growing corpus keeps its test speakers.

    `extend_test` enlarges a test part that is too small for a site to report. fedasr 0.1 did not do so.
    """
    if {row.source_split for row in rows if not row.error} in ({"train"}, {"test"}, {"train", "test"}):
        train = [row for row in rows if row.source_split != "test"]
        return train, [row for row in rows if row.source_split == "test"]
    by_speaker = len({row.speaker for row in rows} - {""}) >= MIN_SPEAKERS
    first_ids: dict[object, str] = {}  # Rows that share a recording are grouped under the first one's id.
    groups = []
    for row in rows:
        first_id = first_ids.setdefault((row.path or row.id, row.segment and row.segment.cell), row.id)
        groups.append(row.speaker if by_speaker and row.speaker else first_id)
    if len(set(groups)) == 1:
        groups = [row.id for row in rows]
    # The prefix makes this selection independent of other uses of `compute_stable_hash`.
    hashes = {group: compute_stable_hash(f"test part:{group}") for group in set(groups)}
    test_groups = {group for group, value in hashes.items() if value < _TEST_HASH_THRESHOLD}
    if not 0 < len(test_groups) <= len(hashes) // 2:
        test_groups = {min(hashes, key=hashes.__getitem__)} if len(hashes) > 1 else set()
    if extend_test:
        min_group_count = MIN_SPEAKERS_IN_SUM if by_speaker else 1
        test_groups = _extend_test_groups(test_groups, hashes, Counter(groups), min_group_count)
    train = [row for row, group in zip(rows, groups, strict=True) if group not in test_groups]
    return train, [row for row, group in zip(rows, groups, strict=True) if group in test_groups]


def _extend_test_groups(
    test_groups: set[str], hashes: dict[str, int], row_counts: Counter[str], min_group_count: int
) -> set[str]:
    """Add groups in hash order, up to a third of the rows, until the test part has its minimum size."""
    extended, row_count = set(test_groups), sum(row_counts[group] for group in test_groups)
    max_row_count = row_counts.total() / 3
    for group in sorted(hashes.keys() - test_groups, key=hashes.__getitem__):
        if row_count >= MIN_UTTERANCES and len(extended) >= min_group_count:
            break
        if row_count + row_counts[group] <= max_row_count:
            extended.add(group)
            row_count += row_counts[group]
    return extended if row_count >= MIN_UTTERANCES else test_groups
