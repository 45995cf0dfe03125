import random
from dataclasses import astuple
from functools import partial

import pytest

from fl_app.scoring.alternations import count_network_errors, parse_network
from fl_app.text.normalise import normalise
from tests.sclite import needs_sclite, run_sclite


def count_trn_errors(reference, hypothesis, has_optional_words=False):
    parse = partial(parse_network, normalise_text=partial(normalise, language="en"), is_trn=True)
    return count_network_errors(parse(reference, has_optional_words=has_optional_words), parse(hypothesis))


# The expected words, substitutions, deletions and insertions are those that `sclite -D` prints.
@pytest.mark.parametrize(
    ("reference", "hypothesis", "expected"),
    [
        ("i { um / uh } think", "i uh think", (3, 0, 0, 0)),
        ("i {um/uh} think", "i um think", (3, 0, 0, 0)),
        ("i { um / uh / @ } think", "i think", (2, 0, 0, 0)),
        ("i { um / uh / @ } think", "i x think", (2, 0, 0, 1)),
        ("{ what are / what're } you", "what you", (3, 0, 1, 0)),
        ("{ a / { b / c d } e } f", "c d e f", (4, 0, 0, 0)),
        ("a { b c / @ } e", "a b e", (4, 0, 1, 0)),
        ("a b", "a { c / b }", (2, 0, 0, 0)),
        ("x { y / @ } z", "x { @ / y } z", (3, 0, 0, 0)),
        ("i (um) think", "i think", (3, 0, 0, 0)),
        ("i (um) think", "i um think", (3, 0, 0, 0)),
    ],
)
def test_the_path_with_the_fewest_errors_counts(reference, hypothesis, expected):
    assert astuple(count_trn_errors(reference, hypothesis, has_optional_words=True)) == expected


def test_branches_are_normalised():
    assert count_trn_errors("{ $2 / Two Bucks }!", "two dollars").errors == 0


@pytest.mark.parametrize("reference", ["a { b / c", "a b / c }", "a } b / { c", "a {noise} b/c"])
def test_other_braces_and_slashes_are_punctuation_or_tags(reference):
    assert astuple(count_trn_errors(reference, "a b c")) == (3, 0, 0, 0)


def test_many_alternations_are_not_enumerated():
    assert astuple(count_trn_errors("{ a / b / @ } " * 100, "b a " * 40)) == (80, 0, 0, 0)


@needs_sclite
def test_counts_equal_those_of_sclite(tmp_path):
    rng = random.Random(1)
    references, hypotheses = [], []
    for _ in range(300):
        reference, hypothesis = [], []
        for index in range(rng.randint(1, 5)):
            first, second, third, anchor = (letter + "qrstu"[index] for letter in "abcd")
            patterns = [first, f"({first})", f"{{ {first} / {second} {third} }}", f"{{ {first} / @ }}"]
            reference += [rng.choice(patterns), anchor]
            hypothesis += [
                rng.choice([first, second, f"{second} {third}", "x", "", f"{{ x / {first} }}"]),
                anchor,
            ]
        references.append(" ".join(reference))
        hypotheses.append(" ".join(hypothesis))
    actual = [count_trn_errors(*pair, True) for pair in zip(references, hypotheses, strict=True)]
    assert actual == run_sclite(tmp_path, references, hypotheses, "-D")
