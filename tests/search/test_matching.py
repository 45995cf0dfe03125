import random
import unicodedata

import pytest

from fl_app.recognition import Transcript
from fl_app.recognition.recogniser import TranscriptSegment, Word
from fl_app.search import Spotter
from fl_app.text.character_sets import CHARACTERS_BY_LANGUAGE

VOCABULARY = {
    "en": "in March since the million won't Tom's e-mail U.S. 21st 1980s p.m. café",
    "de": "am im März Jahr Millionen Straße Müller's Uhr E-Mail z.B. ÜBER Mio.",
    "fr": "le l'arme aujourd’hui 1er 2e millions cocaïne œuvre est-ce 10h30 qu'il",
    "es": "el año ¿qué millones 1º 3.ª señor dámelo ¡ya de",
    "it": "l'8 dell'auto città milioni po' 1º perché alle un'ora",
    "pt": "R$ 2ª milhões guarda-chuva d'água ação às não",
    "pl": "zł roku Łódź miliony 5-go biało-czerwony godz. się",
    "ro": "şi și într-o milioane lei al 2-lea mașină ţară",
}
SHARED_VOCABULARY = (
    "1933 5 1 000 3. 10:00 1,000 1.000,50 0171 234-5678 +49 (030) $5 £2m 5€ € 12% % & - … AK-47 A4 ½ m² "
    "[Music] [inaudible noise] <unk> {um} &amp; f*** *sighs* İstanbul ΟΔΟΣ Иванов 可卡因 हिन्दी so\u00adft ﬁn"
)
PUNCTUATION = ["", "", "", "", ",", ".", "?", "!", ":", '"', "»", ")", "'"]


def build_segment(text, start_s=0, language="en", channel=1):
    words = [
        Word(word, start_s + index, start_s + index + 0.5, 0.9, channel)
        for index, word in enumerate(text.split())
    ]
    return TranscriptSegment(start_s, start_s + len(words), words, language, channel=channel)


def find_hits(keywords, *segments, **options):
    return next(Spotter(keywords, **options).search([Transcript(path="a", segments=list(segments))]))[1]


@pytest.mark.parametrize("language", CHARACTERS_BY_LANGUAGE)
def test_verbatim_text_is_always_a_hit(language):
    """Keywords are random word spans. Segments end at random, some before a pause or a change of language."""
    generator = random.Random(language)
    vocabulary = VOCABULARY[language].split() + SHARED_VOCABULARY.split()
    segments, start_s = [], 0
    for _ in range(80):
        texts = generator.choices(vocabulary, k=generator.randint(1, 6))
        text = " ".join(word + generator.choice(PUNCTUATION) for word in texts)
        segments.append(build_segment(text, start_s, generator.choice([language, language, "en", None])))
        start_s = segments[-1].end + generator.choice([0, 0, 30])
    words = [word for segment in segments for word in segment.words]
    spans = []
    for _ in range(300):
        start = generator.randrange(len(words))
        span = words[start : start + generator.randint(1, 5)]
        keyword = " ".join(word.word for word in span)
        keyword = generator.choice([keyword, keyword.lower(), unicodedata.normalize("NFD", keyword)])
        keyword = generator.choice([keyword, keyword.rstrip("".join(PUNCTUATION))])
        if content_words := [word for word in span if any(map(str.isalnum, word.word))]:
            spans.append((keyword, content_words[0].start, content_words[-1].end))
    hits = find_hits({keyword for keyword, _, _ in spans}, *segments)
    assert len(spans) > 250
    for keyword, start, end in spans:
        assert any(
            hit.keyword == keyword
            and hit.start <= start
            and end <= hit.end
            and hit.inexact == ("*" in keyword)
            for hit in hits
        ), keyword


@pytest.mark.parametrize(
    ("language", "keyword", "text", "expected", "match_type"),
    [
        ("en", "Drop off", "they dropped off a drop", "dropped off", "exact"),
        ("en", "child", "the children", "children", "exact"),
        ("en", "Okonkwo", "it is Okonkwo's", "Okonkwo's", "exact"),
        ("en", "March 1933", "it was in March 1933, then", "March 1933,", "exact"),
        ("en", "March 1933", "in march nineteen thirty three", "march nineteen thirty three", "exact"),
        ("en", "1933", "in nineteen thirty three", "nineteen thirty three", "exact"),
        ("en", "nineteen thirty-three", "in March 1933 he left", "1933", "exact"),
        ("en", "$5 million", "about $5 million in cash", "$5 million", "exact"),
        ("en", "$5 million", "about five million dollars", "five million dollars", "exact"),
        ("en", "five million dollars", "about $5 million in cash", "$5 million", "exact"),
        ("en", "150", "one hundred and fifty pills", "one hundred and fifty", "exact"),
        ("en", "£1,020", "a thousand and twenty pounds", "a thousand and twenty pounds", "exact"),
        ("en", "$1 million", "about a million dollars", "a million dollars", "exact"),
        ("en", "50%", "fifty per cent pure", "fifty per cent", "exact"),
        ("de", "100 Gramm", "etwa hundert Gramm", "hundert Gramm", "exact"),
        ("en", "Smith and Wesson", "a Smith & Wesson", "Smith & Wesson", "exact"),
        ("fr", "douze pour cent", "environ 12 % de", "12 %", "exact"),
        ("en", "555-867-5309", "call 55 58 67 53 09 now", "55 58 67 53 09", "spelling"),
        ("en", "555 867 5309", "call 5558675309.", "5558675309.", "spelling"),
        (
            "en",
            "867-5309",
            "on eight six seven five three oh nine",
            "eight six seven five three oh nine",
            "spelling",
        ),
        ("en", "0171 2345678", "call +49 171 234 5678", "171 234 5678", "spelling"),
        ("en", "+49 171 2345678", "call 0171/234 5678", "0171/234 5678", "spelling"),
        ("fr", "061234", "le zéro six douze trente-quatre", "zéro six douze trente-quatre", "spelling"),
        ("en", "911", "dial 9-1-1", "9-1-1", "spelling"),
        ("de", "Mueller", "Herr Müller kommt", "Müller", "spelling"),
        ("de", "Müller", "Herr Mueller kommt", "Mueller", "spelling"),
        ("en", "Hans Mueller", "ask hans muller's wife", "hans muller's", "spelling"),
        ("de", "Geldwaesche", "wegen Geldwäsche", "Geldwäsche", "spelling"),
        ("de", "Hauptstrasse", "die Hauptstraße", "Hauptstraße", "spelling"),
        ("fr", "cocaine", "de la cocaïne", "cocaïne", "spelling"),
        ("pl", "Lodz", "miasto Łódź", "Łódź", "spelling"),
        ("en", "email", "two e-mails", "e-mails", "spelling"),
        ("en", "e-mail", "two emails", "emails", "spelling"),
        ("de", "Kokainlieferung", "die Kokain Lieferungen", "Kokain Lieferungen", "spelling"),
        ("de", "Kokain", "die Kokainlieferung", "Kokainlieferung", "compound"),
        ("de", "Lieferung", "die Kokainlieferungen", "Kokainlieferungen", "compound"),
        ("de", "Waffe", "der Waffenhandel", "Waffenhandel", "compound"),
        ("de", "Waffe", "eine Schusswaffenlieferung", "Schusswaffenlieferung", "compound"),
        ("de", "Grenze", "die Grenzkontrolle", "Grenzkontrolle", "compound"),
        ("de", "Geldwaesche", "der Geldwäscheverdacht", "Geldwäscheverdacht", "compound"),
        ("en", "gun", "two handguns", "handguns", "compound"),
        ("es", "traficante", "los narcotraficantes", "narcotraficantes", "compound"),
        ("en", "traffick*", "the Traffickers, in traffic", "Traffickers,", "wildcard"),
        ("en", "drug traffick*", "drugs trafficking", "drugs trafficking", "wildcard"),
        ("en", "sold * guns", "he sold ten guns", "sold ten guns", "wildcard"),
        ("en", "email*", "she e-mailed", "e-mailed", "wildcard"),
        ("en", "e-mail*", "she emailed", "emailed", "wildcard"),
        ("de", "*waesche", "wegen Geldwäsche", "Geldwäsche", "wildcard"),
        ("de", "M*ller", "Herr Müller", "Müller", "wildcard"),
    ],
)
def test_keyword_matches_once(language, keyword, text, expected, match_type):
    (hit,) = find_hits([keyword], build_segment(text, language=language))
    assert (hit.heard, hit.match_type, hit.inexact) == (expected, match_type, match_type != "exact")


@pytest.mark.parametrize(
    ("language", "keyword", "text"),
    [
        ("en", "car", "a carpet, carrots and a scar"),
        ("en", "gun", "it has begun"),
        ("en", "ice", "a service"),
        ("en", "won", "he won't"),
        ("en", "well", "we'll see"),
        ("en", "pot", "a poet"),
        ("en", "$5", "5 people paid €5"),
        ("en", "15", "1.5 litres"),
        ("en", "555-867-5309", "call 555-867-5308"),
        ("en", "arm*", "a farm"),
        ("en", "*", "anything"),
        ("en", "thé", "the end"),
        ("de", "Waffe", "eine Waffel"),
    ],
)
def test_similar_word_is_not_a_hit(language, keyword, text):
    assert find_hits([keyword], build_segment(text, language=language)) == []


def test_variants_can_be_disabled():
    hits = find_hits(["gun", "email", "hand*"], build_segment("e-mail the handgun"), match_variants=False)
    assert [hit.keyword for hit in hits] == ["hand*"]


def test_each_channel_is_searched_separately():
    segments = [
        build_segment("call the fire", 0, channel=1),
        build_segment("brigade of soldiers", 3, channel=2),
        build_segment("engine now", 3.5, channel=1),
    ]
    hits = find_hits(["fire brigade", "soldier", "fire engine"], *segments)
    assert [(hit.keyword, hit.channel, hit.context) for hit in hits] == [
        ("fire engine", 1, "call the fire engine now"),
        ("soldier", 2, "brigade of soldiers"),
    ]


@pytest.mark.parametrize("language", [None, "en"])
def test_each_segment_is_matched_in_its_own_language(language):
    segments = [
        build_segment("all of the children left", 0, "en"),
        build_segment("zwei Häuser", 5, "de"),
        build_segment("and then 21 came", 7, "en"),
    ]
    hits = find_hits(["child", "Haus", "twenty-one"], *segments, language=language)
    assert [hit.heard for hit in hits] == ["children", "Häuser", "21"]
