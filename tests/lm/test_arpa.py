import gzip
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fl_app.errors import UserError
from fl_app.lm import arpa_reader, arpa_writer
from fl_app.lm.arpa_reader import read_arpa
from fl_app.lm.kneser_ney import estimate_model
from fl_app.lm.vocabulary_mapping import map_vocabulary, merge_words
from fl_app.text.character_sets import CHARACTERS_BY_LANGUAGE
from tests.lm.helpers import (
    CATS,
    assert_close,
    build_arpa_text,
    compute_probability,
    generate_text,
    parse_arpa_entries,
    to_arpa_text,
)

VALID_ARPA = build_arpa_text(CATS)
CAT_LINE = next(line for line in VALID_ARPA.splitlines() if "\tcat\t" in line)
CAT_NUMBER = VALID_ARPA.splitlines().index(CAT_LINE) + 1


def load_ngrams(path, language="en"):
    """Return the n-grams that the decoder gets, without the file's own <unk>, which it never queries."""
    grams = parse_arpa_entries(
        to_arpa_text(map_vocabulary(read_arpa(path), frozenset(CHARACTERS_BY_LANGUAGE[language]), path))
    )
    return {gram: value for gram, value in grams.items() if "<unk:trained>" not in gram}


def remove_lines(pattern):
    return re.sub(f"(?m)^.*{pattern}.*\n", "", VALID_ARPA)


def transform_words(change):
    return re.sub(r"(?m)(?<=\t)[a-z<][^\t\n]*", lambda words: change(words[0]), VALID_ARPA)


VARIANTS = {
    "upper.arpa": transform_words(str.upper),
    "title.arpa": transform_words(str.title),
    "all-upper.arpa": VALID_ARPA.upper(),
    "gzipped.arpa.gz": gzip.compress(VALID_ARPA.encode()),
    "crlf.arpa": VALID_ARPA.replace("\n", "\r\n"),
    "bom.arpa": "\ufeff" + VALID_ARPA,
    "utf-16.arpa": VALID_ARPA.encode("utf-16"),
    "spaces.lm": VALID_ARPA.replace("\t", "   ").replace("\n", " \n "),
    "comment.arpa": "Made by a toolkit\nBeginning of data mark: \\data\\\n\\1-grams:\np_1 wd_1\n\n"
    + VALID_ARPA,
    "tail.arpa": VALID_ARPA + "Made by a toolkit",
    "dense.arpa": VALID_ARPA.replace("\n\n", "\n").rstrip(),
    "no-zero-backoffs.arpa": VALID_ARPA.replace("\t0\n", "\n"),
    "no-unk.arpa": remove_lines("<unk>"),
    "likely-unk.arpa": re.sub(r".*\t<unk>", "-0.5\t<unk>", VALID_ARPA),
    "no-end-of-sentence.arpa": remove_lines("\t</s>\t"),
    "wrong-counts.arpa": re.sub(r"=\d+", "=999999999999", VALID_ARPA),
    "repeated.arpa": re.sub(r"(?m)^.*cat.*\n", r"\g<0>\g<0>", VALID_ARPA),
    "infinity.arpa": VALID_ARPA.replace("-99", "-inf"),
    "empty-top-order.arpa": VALID_ARPA.replace("\\end", "\\4-grams:\n\\end"),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_format_variants_load_as_the_same_model(name, write_file, cats_arpa):
    assert VARIANTS[name] != VALID_ARPA
    assert_close(load_ngrams(write_file(VARIANTS[name], name)), load_ngrams(cats_arpa))


INVALID_FILES = {
    "the file is truncated": VALID_ARPA[: VALID_ARPA.index("\\3-grams")],
    "cannot read this file": gzip.compress(VALID_ARPA.encode())[:-40],
    r"no \\data\\ line.*fedasr lm build": "\n".join(CATS),
    "binary KenLM model": b"mmap lm http://kheafield.com/code format version 5\n\0\xff",
    f"line {CAT_NUMBER}: expected UTF-8": VALID_ARPA.replace("cat", "café").encode("cp1252"),
    f"line {CAT_NUMBER}: expected a log probability, 1 word .*`-1,5 cat`": VALID_ARPA.replace(
        CAT_LINE, "-1,5 cat"
    ),
    f"line {CAT_NUMBER}: expected a log probability, .*`-1 c a t`": VALID_ARPA.replace(CAT_LINE, "-1 c a t"),
    "of 0 or less, found `0.3 cat`": VALID_ARPA.replace(CAT_LINE, "0.3 cat"),
    "of 0 or less, found `nan cat`": VALID_ARPA.replace(CAT_LINE, "nan cat"),
    "back-off weight of at most 99": VALID_ARPA.replace(CAT_LINE, "-1 cat inf"),
    "among the 1-grams, found .*the cat": remove_lines("\tcat\t"),
    "first 2 words among the 2-grams, found .*the cat": remove_lines("\tthe cat\t"),
    "expected 2-grams, found none": remove_lines(r"\t\S+ \S+\t"),
    r"expected \\2-grams: or": VALID_ARPA.replace("2-grams", "3-grams"),
    "at most 6 words": VALID_ARPA.replace("\\end", "".join(f"\\{n}-grams:\n" for n in range(4, 8)) + "\\end"),
    "expected words under": "\\data\\\n\\end\\\n",
    "only markers": "\\data\\\n\\1-grams:\n-1 </s>\n\\end\\\n",
    "other characters in 100% of them: о т к": build_arpa_text(["кот тот", "ото"]),
    "of them: ▁": build_arpa_text(["▁the ▁cat s ▁sat"]),
}


@pytest.mark.parametrize("message", INVALID_FILES)
def test_an_invalid_file_is_rejected_with_the_cause(message, write_file):
    path = write_file(INVALID_FILES[message], "bad.arpa.gz" if "cannot read" in message else "bad.arpa")
    with pytest.raises(UserError, match=f"^{re.escape(str(path))}.*{message}"):
        load_ngrams(path)


@pytest.mark.parametrize("block_chars", [5, 300])
def test_the_block_size_changes_neither_the_model_nor_line_numbers(block_chars, write_file, monkeypatch):
    arpa = build_arpa_text(generate_text(1, 20))
    monkeypatch.setattr(arpa_reader, "_BLOCK_CHARS", block_chars)
    monkeypatch.setattr(arpa_writer, "_BLOCK_ROWS", 7)
    assert to_arpa_text(read_arpa(write_file(arpa))) == arpa
    with pytest.raises(UserError, match=f"line {arpa.count(chr(10))}: "):
        read_arpa(write_file(arpa.replace("\\end", "oops\n\\end")))


def test_colliding_entries_are_merged(write_file):
    arpa = """\\data\\
        \\1-grams:
        -1 New -1
        -0.5228787 new 0
        -1 York
        -2 york
        \\2-grams:
        -0.30103 New York
        -0.69897 New york
        -2 new york
        \\end\\"""
    grams = load_ngrams(write_file(arpa))
    assert [10**value for value in grams["new",]] == pytest.approx([0.4, 0.25 * 0.1 + 0.75 * 1])
    assert 10 ** grams["new", "york"][0] == pytest.approx(0.25 * (0.5 + 0.2) + 0.75 * 0.01)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.lists(st.text("aAbBc", min_size=1, max_size=6).map(" ".join), min_size=1, max_size=20))
def test_merging_preserves_the_unigram_mass_and_no_ngram_gains_probability(text):
    model = estimate_model(text, 2).model
    before, after = (
        parse_arpa_entries(to_arpa_text(variant))
        for variant in (model, merge_words(model, [w.lower() for w in model.words]))
    )
    assert after.keys() == {tuple(word.lower() for word in gram) for gram in before}
    assert sum(10 ** after[gram][0] for gram in after if len(gram) == 1) == pytest.approx(1, abs=1e-5)
    for first, second in (gram for gram in after if len(gram) == 2 and gram[0] != "<s>"):
        firsts, seconds = (
            [word for word in model.words if word.lower() == lower] for lower in (first, second)
        )
        joint = sum(
            compute_probability(before, (), a) * compute_probability(before, (a,), b)
            for a in firsts
            for b in seconds
        )
        assert (
            compute_probability(after, (), first) * compute_probability(after, (first,), second)
            <= joint * 1.0001
        )


@pytest.mark.parametrize(
    ("language", "written", "spelled"),
    [
        ("en", "Café, don’t", "cafe don't"),
        ("de", "U\u0308BER Straße", "über straße"),
        ("ro", "Şi ţară", "și țară"),
        ("en", "in all 1984 [noise] but then", "in all 1984 [noise] but then"),
    ],
)
def test_words_are_mapped_to_the_alphabet(language, written, spelled, write_file):
    assert_close(
        load_ngrams(write_file(build_arpa_text([written])), language),
        load_ngrams(write_file(build_arpa_text([spelled])), language),
    )
    assert tuple(spelled.split()[:2]) in load_ngrams(write_file(build_arpa_text([written])), language)
