import csv
import subprocess
import sys
import unicodedata
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fl_app.errors import UserError
from fl_app.text.normalise import LANGUAGES, NORMALISER_VERSION, normalise
from tests.sample_audio import SPEECH, needs_speech

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("  Hello,\tWORLD!\n", "hello world"),
        ("a|b c", "a b c"),
        ("call", "call"),
        ("log-books—well_known", "log books well known"),
        ("‘Don’t,’ said the dogs' owner", "don't said the dogs owner"),
        ("rock''n", "rock n"),
        ("STRAẞE Straße", "straße straße"),
        ("Cafe\u0301", "café"),
        ("किताब", "किताब"),
        ("น้ำ Привет 你好。", "น้ำ привет 你好"),
        ("می\u200cخواهم", "می\u200cخواهم"),
        ("\ufeffsoft\u00adware ﬁne ＡＢ", "software fine ab"),
        ("yes ❤\ufe0f 👩\u200d🔧 no", "yes no"),
        ("<s> a [noise] b <unk> {breath} ++COUGH++ </s>", "a b"),
        ('<font color="red"><b>H</b>i</font><br/>it&#39;s', "hi it's"),
        ("a < b and c > d (really)", "a b and c d really"),
        ("[unclosed words stay", "unclosed words stay"),
        ("Room 101, 5%", "room 101 5"),
        ("\x1b[32mgreen\x1b[0m\0", "green"),
        ("...", ""),
    ],
)
def test_language_independent_rules(text, expected):
    assert normalise(text, None) == expected


@pytest.mark.parametrize(
    ("language", "text", "expected"),
    [
        ("en", "380,284", "three hundred eighty thousand two hundred eighty four"),
        ("en", "3.14 or .5 or -2", "three point one four or point five or minus two"),
        ("en", "1,2,3 and 4-5", "one two three and four five"),
        ("en", "1.2.3", "one two three"),
        ("en", "Part 7.", "part seven"),
        ("en", "press 1 100 times", "press one one hundred times"),
        ("en", "21st 2nd 100th", "twenty first second one hundredth"),
        ("en", "£800, $1, €2.50", "eight hundred pounds one dollar two euros fifty"),
        ("en", "$1.5 million", "one point five million dollars"),
        ("en", "$5 $6", "five dollars six dollars"),
        ("en", "50 %", "fifty percent"),
        ("en", "007", "zero zero seven"),
        ("en", "2025550143", "two zero two five five five zero one four three"),
        ("en", "3,000,000,000", "three billion"),
        ("en", "in March, 1933", "in march nineteen thirty three"),
        ("en", "1933 files", "one thousand nine hundred thirty three files"),
        ("en", "the 1990s and '80s", "the nineteen nineties and eighties"),
        ("en", "3D P&P", "three d p and p"),
        ("de", "1.234,5", "eintausendzweihundertvierunddreißig komma fünf"),
        ("de", "10 000", "zehntausend"),
        ("de", "1 € und 1 %", "ein euro und ein prozent"),
        ("de", "am 3. Mai 1984", "am dritten mai neunzehnhundertvierundachtzig"),
        ("de", "Es waren 3. Dann", "es waren drei dann"),
        ("fr", "1 200 et 1\u202f200", "mille deux cents et mille deux cents"),
        ("fr", "1er 1re 2e, 21 £", "premier première deuxième vingt et une livres"),
        ("es", "1.º, 3ª, 21 €", "primero tercera veintiún euros"),
        ("it", "l'8%, 23", "l'otto per cento ventitré"),
        ("pt", "R$ 2,50", "dois reais e cinquenta centavos"),
        ("pl", "1 zł, 22 zł, 12 zł", "jeden złoty dwadzieścia dwa złote dwanaście złotych"),
        ("pl", "2 złote", "dwa złote"),
        ("ro", "20 €, 19 $, 1 £", "douăzeci de euro nouăsprezece dolari o liră"),
        ("ro", "FAŢA şi fața și", "fața și fața și"),
        ("ro", "s\u0327i Curaçao", "și curaçao"),
        ("fr", "L’ homme qu ' il a vu, jusqu 'ici", "l'homme qu'il a vu jusqu'ici"),
        ("fr", "'mal' ou 'bien' à l'« hôtel »", "mal ou bien à l'hôtel"),
        ("it", "dell' anno, un po' amaro", "dell'anno un po amaro"),
        ("en", "Erdoğan Şen", "erdoğan şen"),
    ],
)
def test_language_specific_rules(language, text, expected):
    assert normalise(text, language) == expected


def test_a_number_too_long_for_int_is_read_digit_by_digit():
    assert normalise("7" * 5000, "en").split() == ["seven"] * 5000


def test_an_unknown_language_lists_the_known_ones():
    with pytest.raises(UserError, match="en, de, fr, es, it, pt, pl, ro, found 'xx'"):
        normalise("a", "xx")


@pytest.mark.parametrize("version", [0, NORMALISER_VERSION + 1])
def test_an_unknown_version_is_rejected(version):
    with pytest.raises(UserError, match=f"expected 1 to {NORMALISER_VERSION}, found {version}"):
        normalise("a", "en", version)


FRAGMENTS = st.sampled_from(
    [
        *"0019.,  '’-%€$£&|<>[]ºªeİßŞŉ\u0301\u0327\u200d\u00ad\u00a0",
        "000",
        "th",
        "in ",
        "zł",
        ":30",
        "h",
        " mil",
        "l",
    ]
)


@settings(derandomize=True, max_examples=400, deadline=None, database=None)
@given(st.lists(FRAGMENTS | st.characters(), max_size=16).map("".join), st.sampled_from([None, *LANGUAGES]))
def test_normalising_is_idempotent_and_outputs_only_words(text, language):
    normalised = normalise(text, language)
    assert normalise(normalised, language) == normalised
    assert normalised == unicodedata.normalize("NFC", " ".join(normalised.lower().split()))
    assert all(unicodedata.category(char)[0] in "LMN" or char in " '\u200c\u200d" for char in normalised)
    assert language is None or not set(normalised) & set("0123456789")


@needs_speech
def test_real_transcripts_normalise_to_letters():
    for manifest in SPEECH.glob("*/*/metadata.csv"):
        suffix = manifest.parts[-3].rpartition("-")[2]
        for row in csv.DictReader(manifest.read_text(encoding="utf-8").splitlines()):
            text = normalise(row["text"], suffix if suffix in LANGUAGES else "en")
            assert text.replace(" ", "").replace("'", "").isalpha(), row


def test_normalising_and_decoding_import_no_large_library():
    modules = "fl_app.text.normalise, fl_app.scoring.error_counts, fl_app.audio.decoding"
    code = f"import sys, {modules}; print(*sys.modules)"
    result = subprocess.run(
        [sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True, check=True
    )
    assert not {"jiwer", "datasets", "torch"} & set(result.stdout.split())
