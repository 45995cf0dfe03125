"""Language codes, alphabets, and the check that text is in the expected language."""

import pytest

from fl_app.common.yaml_config import load_settings
from fl_app.errors import UserError
from fl_app.federation.host.config import SiteSettings
from fl_app.federation.protocol.job import Job
from fl_app.text.character_sets import CHARACTERS_BY_LANGUAGE
from fl_app.text.language_id import find_other_language
from fl_app.text.languages import LANGUAGE_TABLE
from fl_app.text.normalise import normalise

TEXTS = {
    "en": "They were at the station with him, but she would not say what had happened to their car.",
    "de": "Wir sind mit dem Wagen nach Köln gefahren, aber er hat uns nicht gesagt, wo sie ist.",
    "fr": "Nous sommes allés au port avec elle, mais il ne nous a pas dit pour qui est cette voiture.",
    "es": "Ella llegó con los niños, pero yo no sé cuándo ni dónde están las llaves del coche.",
    "it": "Non sono andato alla stazione perché lei era già partita con gli amici della sorella.",
    "pt": "Ela não foi ao mercado com você, mas eu também não sei onde estão os seus irmãos.",
    "pl": "Nie wiem, czy on już się zgłosił, ale jego żona była tam przez cały dzień.",
    "ro": "Nu știu dacă ea este acasă, dar băiatul a plecat cu mașina după prânz și nu s-a întors.",
}


@pytest.fixture
def load(tmp_path):
    def load_text(text, model=Job):
        (file := tmp_path / "file.yaml").write_text(("name: a\n" if model is Job else "") + text)
        return load_settings(file, model)

    return load_text


@pytest.mark.parametrize(
    "value",
    [
        "[de, fr, pl]",
        "[pl, FR, de, de]",
        "de, fr, pl",
        "de fr pl",
        "de+fr/pl",
        "'[de; fr; pl]'",
        "\n- de-AT\n- fr_CA\n- pol",
        "German, Français and Polish",
    ],
)
def test_every_spelling_of_a_list_is_the_same_job(load, value):
    job = load(f"language: {value}")
    assert job.languages == ("de", "fr", "pl") and job.hash == load("language: [de, fr, pl]").hash
    assert Job.model_validate_json(job.model_dump_json()) == job


def test_a_list_of_one_is_the_job_in_that_language(load):
    assert load("language: [DE]") == load("language: de") and load("language: [de]").language == "de"


@pytest.mark.parametrize("value", ["[]", "''", "[de, nl]", "[de, no]", "de-fr-pl", "{de: fr}", "[de, null]"])
def test_an_invalid_language_is_reported_with_the_accepted_codes(load, value):
    with pytest.raises(UserError, match=r"line 2: `language`: expected one of en, de, .* or other; found"):
        load(f"language: {value}")


def test_a_site_and_a_corpus_each_declare_one_language(load):
    settings = load("language: DE\ncorpora: [a, {path: b, language: French}]", SiteSettings)
    assert [settings.language, *(corpus.language for corpus in settings.all_corpora)] == ["de", None, "fr"]
    with pytest.raises(UserError, match="`language`: expected one of"):
        load("language: [de, fr]", SiteSettings)


def test_the_alphabet_is_the_union_of_the_languages(load):
    characters = load("language: [pl, de]\nletters: ø").alphabet_characters
    assert characters == CHARACTERS_BY_LANGUAGE["de"] + "ąćęłńóśźż" + "ø"


def test_the_apostrophe_is_in_every_alphabet_but_that_of_an_older_run(load):
    job = load("language: other\nletters: abc")
    older = job.with_alphabet_version(1)
    assert (job.alphabet_characters, older.alphabet_characters, older.hash) == ("abc'", "abc", job.hash)
    assert older.personalisation_job.alphabet_characters == "abc"


@pytest.mark.parametrize("actual", LANGUAGE_TABLE)
def test_text_in_another_language_is_identified(actual):
    words = normalise(TEXTS[actual], None).split()
    for expected in LANGUAGE_TABLE:
        assert find_other_language(words, expected) == (None if expected == actual else actual)
    assert find_other_language(words, "other") is None


@pytest.mark.parametrize(
    "text",
    [
        "",
        "1 2 3 40 500",
        "a e i o u y w z e l a",
        "no no no stop go die war",
        "josé müller of são paulo met françois and łukasz",
        f"{TEXTS['en']} {TEXTS['de']}",
    ],
)
def test_digits_letters_names_and_mixed_text_are_accepted_as_english(text):
    assert find_other_language(normalise(text, None).split() * 50, "en") is None
