"""The committed demo corpora stay small, complete and free of train/test leakage."""

import csv
import re
from collections import Counter
from pathlib import Path

import pytest

CORPORA = Path(__file__).resolve().parents[1] / "demo" / "corpora"
SPLITS = [f"site-{n}/{split}" for n in range(1, 6) for split in ("train", "test")] + ["dummy/test"]


def read_rows(split: str) -> list[dict[str, str]]:
    with (CORPORA / split / "metadata.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_total_size_is_under_five_megabytes() -> None:
    assert 0 < sum(path.stat().st_size for path in CORPORA.rglob("*") if path.is_file()) < 5_000_000


def test_every_split_is_checked() -> None:
    actual = {path.parent.relative_to(CORPORA).as_posix() for path in CORPORA.rglob("metadata.csv")}
    assert actual == set(SPLITS)


@pytest.mark.parametrize("split", SPLITS)
def test_rows_and_clips_match(split: str) -> None:
    file_names = sorted(row["file_name"] for row in read_rows(split))
    assert file_names
    assert file_names == sorted(path.name for path in (CORPORA / split).glob("*.opus"))


def test_no_sentence_occurs_twice_in_any_split_of_any_corpus() -> None:
    # Compared without case and punctuation, as scoring sees them.
    counts = Counter(
        " ".join(re.findall(r"[a-z']+", row["text"].lower())) for split in SPLITS for row in read_rows(split)
    )
    assert [text for text, count in counts.items() if count > 1] == []
