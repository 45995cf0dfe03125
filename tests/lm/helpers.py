"""Generates text and log probabilities, and parses ARPA files into dictionaries."""

import io
import random

import numpy as np

from fl_app.lm.arpa_writer import write_arpa
from fl_app.lm.kneser_ney import estimate_model
from fl_app.models.alphabet import Alphabet
from fl_app.text.character_sets import CHARACTERS_BY_LANGUAGE

ENGLISH = Alphabet().add_characters(CHARACTERS_BY_LANGUAGE["en"])
CATS = ["the cat sat", "the cat ran", "a cat sat down", "the dog sat"]


def generate_text(seed, lines):
    """Word frequencies are Zipf-like, and each word depends weakly on the previous one."""
    rng, text = random.Random(seed), []
    for _ in range(lines):
        ranks = [0]
        for _ in range(1 + int(8 * rng.random())):
            ranks.append(ranks[-1] // 2 if rng.random() < 0.4 else int(lines ** rng.random()))
        text.append(" ".join("".join(chr(97 + int(digit)) for digit in str(rank)) for rank in ranks[1:]))
    # lmplz's discounts take the raw count of the n-ngrams of its newest word. Here the two counts agree.
    return [*text, "a final word"]


def to_arpa_text(model):
    write_arpa(model, file := io.BytesIO())
    return file.getvalue().decode()


def build_arpa_text(sentences, order=3):
    return to_arpa_text(estimate_model(sentences, order).model)


def parse_arpa_entries(arpa):
    """Map each n-ngram to its log probability and back-off."""
    rows = (line.split("\t") for line in arpa.splitlines() if "\t" in line)
    return {tuple(row[1].split()): (float(row[0]), float(row[2]) if row[2:] else 0.0) for row in rows}


def compute_probability(ngrams, context, word):
    if (*context, word) in ngrams:
        return 10 ** ngrams[*context, word][0]
    return 10 ** ngrams.get(context, (0, 0))[1] * compute_probability(ngrams, context[1:], word)


def assert_close(actual, expected):
    assert actual.keys() == expected.keys()
    np.testing.assert_allclose([actual[ngram] for ngram in expected], list(expected.values()), atol=1e-5)


def build_log_probs(frames, alphabet=ENGLISH):
    """A frame is a token, with `-` for the blank, or a dictionary of their probabilities."""
    probs = np.full((len(frames), len(alphabet.tokens)), 1e-7, np.float32)
    for row, frame in zip(probs, frames, strict=True):
        for token, prob in (frame if isinstance(frame, dict) else {frame: 1}).items():
            row[alphabet.blank_id if token == "-" else alphabet.tokens.index(token)] = prob
    return np.log(probs)
