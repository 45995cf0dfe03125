import gzip
import shutil
import subprocess
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fl_app.errors import UserError
from fl_app.lm import kneser_ney
from fl_app.lm.kneser_ney import estimate_model
from tests.lm.helpers import (
    CATS,
    assert_close,
    build_arpa_text,
    compute_probability,
    generate_text,
    parse_arpa_entries,
    to_arpa_text,
)


def assert_equals_lmplz(actual, expected):
    expected = parse_arpa_entries(expected)
    expected["<s>",] = (-99, expected["<s>",][1])  # It is never predicted, and lmplz writes 0.
    assert_close(parse_arpa_entries(actual), expected)


def test_a_model_equals_the_one_that_lmplz_wrote():
    """The file is the output of `lmplz -o 3` (KenLM 0.3.0) for this text."""
    estimate = estimate_model(generate_text(0, 200), 3)
    assert estimate.fallback_orders == []
    recorded = gzip.decompress(Path(__file__).with_name("lmplz.arpa.gz").read_bytes()).decode()
    assert_equals_lmplz(to_arpa_text(estimate.model), recorded)


@pytest.mark.skipif(not shutil.which("lmplz"), reason="KenLM's lmplz is absent (see docs/language-models.md)")
@pytest.mark.parametrize("order", [2, 3, 5])
@pytest.mark.parametrize("lines", [6, 3000])
def test_every_order_and_size_equals_lmplz(order, lines, tmp_path):
    text = generate_text(order, lines)
    command = ["lmplz", "-o", str(order), "-S", "50M", "-T", tmp_path, "--discount_fallback"]
    result = subprocess.run(command, input="\n".join(text) + "\n", capture_output=True, text=True, check=True)
    assert_equals_lmplz(build_arpa_text(text, order), result.stdout)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    st.lists(st.text("abcde", min_size=1, max_size=7).map(" ".join), min_size=1, max_size=30),
    st.integers(1, 6),
)
def test_the_probabilities_after_each_context_sum_to_one(text, order):
    grams = parse_arpa_entries(build_arpa_text(text, order))
    words = [gram[0] for gram in grams if len(gram) == 1 and gram != ("<s>",)]
    for context in [(), ("e", "<unk>"), *(gram for gram in grams if len(gram) < order)]:
        probs = [compute_probability(grams, context, word) for word in words]
        assert sum(probs) == pytest.approx(1, abs=1e-5) and min(probs) > 1e-20


def test_one_word_gives_both_markers_and_correct_counts():
    arpa = build_arpa_text(["yes"], 5)
    assert arpa.startswith("\\data\\\nngram 1=4\nngram 2=2\nngram 3=1\n\n")
    # Half of each count is discounted, and divided among `yes`, </s> and <unk>.
    assert 10 ** parse_arpa_entries(arpa)["</s>",][0] == pytest.approx(1 / 4 + 1 / 6)
    assert ("<s>", "yes", "</s>") in parse_arpa_entries(arpa)


def test_text_above_the_word_limit_is_rejected(monkeypatch):
    monkeypatch.setattr(kneser_ney, "MAX_WORDS", 12)
    with pytest.raises(UserError, match="at most 12 words"):
        estimate_model(CATS, 3)
