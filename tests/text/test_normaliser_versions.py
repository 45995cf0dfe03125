"""Stored runs are recounted, so neither an edit nor a later unicode-rbnf may change a version's output."""

import csv
import hashlib
from pathlib import Path

import pytest

from fl_app.text.normalise import LANGUAGES, SUPPORTED_NORMALISER_VERSIONS, normalise

# The digest for version 1, like normaliser_1.tsv, was computed with release 0.1.0.
DIGESTS = {
    1: "d91a7bef3443fa928f7c137dd45679a67291da2f199c6ba4065ab726622dedd4",
    2: "dcf1130d72791e1e176cfadd959dd89fc970f3e1adecc7abdf83714d8dea066c",
}


def compute_digest(normalise_text):
    values = [*range(125), *(base * 10**power + 1 for base in (2, 21, 80, 200) for power in range(2, 11))]
    forms = ["{:,}", "{}", "{} €", "£{}", "{}th {}º {}ª {}e {}re", "in {} am {}. mai {}"]
    texts = [form.format(*[value] * 5) for value in values for form in forms]
    outputs = (normalise_text(" ; ".join(texts), language) for language in LANGUAGES)
    return hashlib.sha256("\n".join(outputs).encode()).hexdigest()


def test_version_1_gives_the_released_output():
    with Path(__file__).with_name("normaliser_1.tsv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    assert {row["language"] for row in rows} == set(LANGUAGES)
    for row in rows:
        assert normalise(row["text"], row["language"], 1) == row["expected"], row


@pytest.mark.parametrize("version", SUPPORTED_NORMALISER_VERSIONS)
def test_number_words_are_unchanged(version):
    assert compute_digest(lambda text, language: normalise(text, language, version)) == DIGESTS[version]
