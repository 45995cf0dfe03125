import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fl_app.models.alphabet import Alphabet, UnknownCharacters
from fl_app.text.character_sets import CHARACTERS_BY_LANGUAGE, count_min_ctc_frames
from fl_app.text.normalise import LANGUAGES, normalise

ENGLISH = Alphabet().add_characters(CHARACTERS_BY_LANGUAGE["en"])


def test_repeats_are_kept_in_labels_and_collapsed_in_frame_predictions():
    assert ENGLISH.decode(ENGLISH.encode("call")) == "call"
    c, a, letter_l = ENGLISH.encode("cal")[:3]
    assert ENGLISH.decode(ENGLISH.collapse([c, c, a, letter_l, letter_l, 0, letter_l])) == "call"


def test_a_pipe_in_a_transcript_is_not_the_delimiter():
    assert ENGLISH.decode(ENGLISH.encode(normalise("a|b c", "en"))) == "a b c"
    with pytest.raises(UnknownCharacters):
        ENGLISH.encode("a|b")


def test_repeats_need_a_blank_between_them():
    assert count_min_ctc_frames(ENGLISH.encode("all")[:-1]) == 4


def test_an_upper_case_alphabet_encodes_lower_case_and_is_extended_in_upper_case():
    upper = Alphabet(("A", "|", "<pad>", "B"), blank_id=2, delimiter_id=1, final_delimiter=False)
    assert upper.encode("ab a") == [0, 3, 1, 0]
    assert upper.add_characters("abäß").tokens[4:] == ("Ä", "ß")
    assert upper.decode(upper.collapse([2, 0, 0, 2, 3])) == "ab"


def test_only_accents_outside_the_alphabet_are_dropped():
    assert ENGLISH.decode(ENGLISH.encode("café")) == "cafe"
    french = Alphabet().add_characters(CHARACTERS_BY_LANGUAGE["fr"])
    assert french.decode(french.encode("café")) == "café"
    with pytest.raises(UnknownCharacters, match="ад"):
        ENGLISH.encode("да")


@pytest.mark.parametrize("language", LANGUAGES)
@settings(derandomize=True, max_examples=30, deadline=None)
@given(data=st.data())
def test_normalised_text_round_trips_through_the_alphabet_of_its_language(language, data):
    alphabet = Alphabet().add_characters(CHARACTERS_BY_LANGUAGE[language])
    text = normalise(
        data.draw(
            st.text(CHARACTERS_BY_LANGUAGE[language] + CHARACTERS_BY_LANGUAGE[language].upper() + " 0179,.|")
        ),
        language,
    )
    assert alphabet.decode(alphabet.encode(text)) == text
    assert len(set(alphabet.tokens)) == len(alphabet.tokens)
