import hashlib
import json
import tempfile
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from fl_app.errors import UserError
from fl_app.lm import beam_search
from fl_app.lm.beam_search import BeamSearch, BeamSettings
from fl_app.models.alphabet import Alphabet
from fl_app.models.checkpoint import read_checkpoint
from fl_app.text.character_sets import CHARACTERS_BY_LANGUAGE
from tests.lm.helpers import CATS, ENGLISH, build_arpa_text, build_log_probs, generate_text
from tests.subwords import SUBWORDS
from tests.tiny import build_tiny_checkpoint

decoder = pytest.importorskip("ctc_beam_decoder", reason="the `lm` extra is not installed")

CAT_OR_CUT = [*"the|c", {"a": 0.4, "u": 0.6}, *"t|sat"]


def decode_text(search, frames, alphabet=ENGLISH):
    return " ".join(word for word, _, _ in search(build_log_probs(frames, alphabet)))


@pytest.mark.parametrize("order", [1, 2, 3, 6])
@pytest.mark.parametrize("word", ["cat", "cut"])
def test_the_language_model_resolves_an_ambiguous_frame(order, word, write_file):
    arpa = write_file(build_arpa_text([line.replace("cat", word) for line in CATS], order))
    assert decode_text(BeamSearch(ENGLISH, arpa), CAT_OR_CUT) == f"the {word} sat"


def test_context_selects_between_known_words_unless_alpha_is_zero(write_file):
    arpa = write_file(build_arpa_text(["the cat sat", "a cut ran", "one cut"] * 3))
    assert decode_text(BeamSearch(ENGLISH, arpa), CAT_OR_CUT) == "the cat sat"
    assert decode_text(BeamSearch(ENGLISH, arpa, BeamSettings(alpha=0)), CAT_OR_CUT) == "the cut sat"


def test_beta_is_a_bonus_per_word(cats_arpa):
    frames = [*"up", {"|": 0.5, "-": 0.5}, *"on"]
    texts = [
        decode_text(BeamSearch(ENGLISH, cats_arpa, BeamSettings(beta=beta)), frames) for beta in (-5, 20)
    ]
    assert texts == ["upon", "up on"]


def test_a_small_model_keeps_confident_unknown_words(cats_arpa):
    frames = [{token: 0.99, "-": 0.01} for token in "the|cart|left|rot-terdam|harbour"]
    assert decode_text(BeamSearch(ENGLISH, cats_arpa), frames) == "the cart left rotterdam harbour"


def test_only_a_known_word_may_span_a_likely_delimiter(cats_arpa, write_file):
    frames = build_log_probs([*"-rraa-dar", {"|": 0.8, "-": 0.2}, *"-dumps-"])
    assert BeamSearch(ENGLISH, cats_arpa)(frames) == [("radar", 1, 9), ("dumps", 11, 16)]
    assert BeamSearch(ENGLISH, write_file(build_arpa_text(["radardumps"])))(frames) == [("radardumps", 1, 16)]


def test_an_unknown_word_is_not_replaced_by_an_improbable_known_word(cats_arpa):
    frames = [*"ca", {"r": 0.99, "-": 0.01}, "t"]
    assert decode_text(BeamSearch(ENGLISH, cats_arpa), frames) == "cart"
    assert decode_text(BeamSearch(ENGLISH, cats_arpa, BeamSettings(unknown_offset=-10)), frames) == "cat"


@settings(derandomize=True, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(frames=st.text("cat|-", max_size=30))
def test_one_hot_frames_give_the_greedy_words_and_times(frames, cats_arpa):
    expected, start = [], 0
    for part in frames.split("|"):
        if word := "".join(token for token, _ in groupby(part)).replace("-", ""):
            expected.append((word, start + len(part) - len(part.lstrip("-")), start + len(part.rstrip("-"))))
        start += len(part) + 1
    assert BeamSearch(ENGLISH, cats_arpa)(build_log_probs(frames)) == expected


def test_an_upper_case_alphabet_uses_a_lower_case_model_and_drops_special_tokens(cats_arpa):
    alphabet = Alphabet(("A", "<s>", "null", "_", *"CEHSTU", "[PAD]", "</s>"), blank_id=10, delimiter_id=3)
    frames = ["null", *"THE_C", {"A": 0.4, "U": 0.6}, "<s>", *"T_SAT", "</s>"]
    assert decode_text(BeamSearch(alphabet, cats_arpa), frames, alphabet) == "the cat sat"


def test_the_probabilities_of_both_cases_of_a_character_are_summed(cats_arpa):
    alphabet = Alphabet((*ENGLISH.tokens, "O"))
    assert (
        decode_text(BeamSearch(alphabet, cats_arpa), ["x", {"o": 0.3, "O": 0.3, "u": 0.4}], alphabet) == "xo"
    )


def test_a_tokenizer_with_more_tokens_than_the_head_decodes(cats_arpa, tmp_path):
    build_tiny_checkpoint()[0].save(directory := tmp_path / "model")
    extra = {"<s>": len(ENGLISH.tokens), "</s>": len(ENGLISH.tokens) + 1}
    (directory / "added_tokens.json").write_text(json.dumps(extra))
    search = BeamSearch(read_checkpoint(directory).alphabet, cats_arpa)
    assert decode_text(search, CAT_OR_CUT) == "the cat sat"
    with pytest.raises(UserError, match=r"30 tokens.*\(4, 32\)"):
        search(np.zeros((4, 32)))


def test_a_model_with_no_end_of_sentence_loads(write_file):
    arpa = (
        "\\data\\\nngram 1=3\n\\1-grams:\n0 <s> -0.3\n-0.3 the\n-0.3 cat\n\\2-grams:\n-0.1 the cat\n\\end\\"
    )
    assert decode_text(BeamSearch(ENGLISH, write_file(arpa)), CAT_OR_CUT) == "the cat sat"


def test_a_kenlm_load_error_is_reported_with_its_cause(write_file):
    unigrams, trigrams = ("".join(f"-1 {start}{word}\n" for word in "abcdefg") for start in ("", "a b "))
    arpa = f"\\data\\\n\\1-grams:\n{unigrams}\\2-grams:\n-1 a b\n\\3-grams:\n{trigrams}\\end\\"
    with pytest.raises(UserError, match=r"KenLM cannot load this model \(Avoid pruning"):
        BeamSearch(ENGLISH, write_file(arpa))


def test_accented_characters_are_scored(write_file):
    alphabet = Alphabet().add_characters(CHARACTERS_BY_LANGUAGE["pl"])
    search = BeamSearch(alphabet, write_file(build_arpa_text(["ŁÓDŹ"])))
    assert decode_text(search, [{"ł": 0.4, "l": 0.6}, *"ódź"], alphabet) == "łódź"


def test_skipping_blank_frames_changes_no_word_and_no_time(write_file, monkeypatch):
    search, rng = (
        BeamSearch(ENGLISH, write_file(build_arpa_text(generate_text(2, 200)))),
        np.random.default_rng(0),
    )
    clips = rng.standard_normal((40, 80, len(ENGLISH.tokens)))
    clips[..., 1] = clips[..., 8:] = -30
    clips[..., ENGLISH.blank_id] += rng.uniform(0, 14, clips.shape[:2])
    assert sum(len(beam_search._select_frames(clip, 0)) for clip in clips) < 0.8 * 40 * 80
    actual = list(map(search, clips))
    monkeypatch.setattr(beam_search, "_select_frames", lambda clip, _: list(range(len(clip))))
    assert actual == list(map(search, clips)) and any(actual)


def test_threads_share_one_search(write_file):
    search = BeamSearch(ENGLISH, write_file(build_arpa_text(generate_text(2, 200))), BeamSettings(width=32))
    clips = list(3 * np.random.default_rng(0).standard_normal((16, 60, len(ENGLISH.tokens))))
    expected = list(map(search, clips))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(search, clips * 2)) == expected * 2 and all(expected)


def test_loading_is_silent_and_creates_no_named_file(cats_arpa, tmp_path, monkeypatch, capfd):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    decoder_class, listings = decoder.BeamSearchDecoder, []

    def create_decoder(*args, **options):
        listings.append(list(scratch.iterdir()))
        return decoder_class(*args, **options)

    monkeypatch.setattr(decoder, "BeamSearchDecoder", create_decoder)
    assert BeamSearch(ENGLISH, cats_arpa).hash == hashlib.sha256(cats_arpa.read_bytes()).hexdigest()
    assert listings == [[]] and capfd.readouterr() == ("", "")
    decoder_class(["", " ", "a"], kenlm_model_path=cats_arpa)
    assert "Loading" in capfd.readouterr().err  # stderr is restored, and KenLM does write to it.


@pytest.mark.parametrize(
    "options",
    [
        {"width": 0},
        {"width": 10**6},
        {"width": 2.5},
        {"alpha": -1},
        {"alpha": np.nan},
        {"beta": np.inf},
        {"unknown_offset": 1},
    ],
)
def test_settings_out_of_range_are_rejected(options):
    with pytest.raises(UserError, match=f"expected .* found {next(iter(options.values()))}"):
        BeamSettings(**options)


@pytest.mark.parametrize("word", ["cat", "cut"])
def test_the_language_model_resolves_ambiguous_subwords(word, write_file):
    search = BeamSearch(SUBWORDS, write_file(build_arpa_text([line.replace("cat", word) for line in CATS])))
    frames = ["▁the", "▁c", {"a": 0.5, "u": 0.5}, "t", "-", "▁s", "at"]
    assert search(build_log_probs(frames, SUBWORDS)) == [("the", 0, 1), (word, 1, 4), ("sat", 5, 7)]


def test_an_improbable_bare_delimiter_does_not_split_a_word(cats_arpa):
    frames = ["▁c", {"▁": 0.1, "-": 0.9}, "-", "at"]
    assert decode_text(BeamSearch(SUBWORDS, cats_arpa), frames, SUBWORDS) == "cat"


@settings(derandomize=True, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(frames=st.lists(st.sampled_from(["▁", "▁a", "▁c", "o", "at", "-"]), max_size=20))
def test_one_hot_subword_frames_give_the_greedy_words_and_times(frames, cats_arpa):
    log_probs = build_log_probs(frames, SUBWORDS)
    assert BeamSearch(SUBWORDS, cats_arpa)(log_probs) == SUBWORDS.split_words(log_probs.argmax(1))


def test_upper_case_binary_model_decodes_subwords():
    path, unigrams = Path(__file__).with_name("cats_upper.binary"), " ".join(CATS).upper().split()
    frames = ["▁the", "▁c", {"a": 0.4, "u": 0.6}, "t", "▁s", "at"]
    assert (
        decode_text(BeamSearch(SUBWORDS, path, binary_unigrams=unigrams), frames, SUBWORDS) == "the cat sat"
    )
