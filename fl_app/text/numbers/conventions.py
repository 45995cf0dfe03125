"""How each language writes and reads quantities, by normaliser version."""

from dataclasses import dataclass, field, replace
from functools import cache


@dataclass(frozen=True)
class Noun:
    """A currency or a scale word such as "million"."""

    forms: str
    """Separated by `/`: singular, plural and, in Polish, the forms after 2 to 4 and after a fraction."""
    gender: str = "masculine"
    subunit: "Noun | None" = None  # One hundredth of a currency.
    exponent: int = 0  # The power of ten of a scale word.

    def get_form(self, category: str) -> str:
        """Return the form for a CLDR plural `category`."""
        forms = self.forms.split("/")
        indices = {"one": 0, "few": 2, "other": 3} if len(forms) == 4 else {"one": 0}
        return forms[indices.get(category, min(1, len(forms) - 1))]


@dataclass(frozen=True)
class Convention:
    """The separators and words that one language uses for quantities."""

    group_marks: str
    decimal_mark: str
    point: str
    minus: str
    percent: str
    currencies: dict[str, Noun]  # By sign, code or word.
    ordinals: dict[str, str] = field(default_factory=dict)  # CLDR rule sets by written suffix.
    scales: dict[str, Noun] = field(default_factory=dict)  # By word or abbreviation.
    money_scales: dict[str, Noun] = field(default_factory=dict)
    """By abbreviations that are scales only beside a currency: `2m` alone may be metres."""
    partitive: str = ""  # The preposition between a large number and its noun, as in "un millón de euros".
    cents_format: str = "{number}"  # The reading of a subunit amount that follows a whole amount.


_MASCULINE, _FEMININE = "ordinal-masculine", "ordinal-feminine"
_LATIN_ORDINALS = {"º": _MASCULINE, ".º": _MASCULINE, "ª": _FEMININE, ".ª": _FEMININE}


def _define_currencies(euro: str, dollar: str, pound: str, pound_gender: str = "feminine") -> dict[str, Noun]:
    """Each argument but `pound_gender` holds the forms of the currency, a space, and those of its subunit."""
    return {
        "€": _define_currency(euro),
        "$": _define_currency(dollar),
        "£": _define_currency(pound, pound_gender),
    }


def _define_currency(forms: str, gender: str = "masculine") -> Noun:
    unit, subunit = forms.split()
    return Noun(unit, gender, Noun(subunit))


def _define_scales(*forms: str, gender: str = "masculine") -> list[Noun]:
    """`forms` are those of 10**3, 10**6, 10**9 and 10**12."""
    return [Noun(word, gender, exponent=3 * index) for index, word in enumerate(forms, 1)]


def _expand_keys[T](values: dict[str, T]) -> dict[str, T]:
    return {key: value for keys, value in values.items() for key in keys.split()}


_POLISH_CENT = "cent/centów/centy/centa"
# Stored runs are recounted with version 1: a change to its readings makes them fail verification.
_VERSION_1 = {
    "en": Convention(
        ",", ".", "point", "minus", "percent",
        _define_currencies("euro/euros cent/cents", "dollar/dollars cent/cents", "pound/pounds penny/pence"),
        _expand_keys({"st nd rd th": "ordinal"}),
    ),
    "de": Convention(
        ".", ",", "komma", "minus", "prozent",
        _define_currencies("euro cent", "dollar cent", "pfund penny/pence", "masculine"),
    ),
    "fr": Convention(
        " .", ",", "virgule", "moins", "pour cent",
        _define_currencies(
            "euro/euros centime/centimes", "dollar/dollars cent/cents", "livre/livres penny/pence"
        ),
        _expand_keys({"er e è ème eme ième": _MASCULINE, "re ère": _FEMININE}),
    ),
    "es": Convention(
        ".", ",", "coma", "menos", "por ciento",
        _define_currencies(
            "euro/euros céntimo/céntimos", "dólar/dólares centavo/centavos", "libra/libras penique/peniques"
        ),
        _LATIN_ORDINALS | _expand_keys({"er .er": f"{_MASCULINE}-adjective"}),
    ),
    "it": Convention(
        ".", ",", "virgola", "meno", "per cento",
        _define_currencies(
            "euro centesimo/centesimi", "dollaro/dollari centesimo/centesimi", "sterlina/sterline penny/pence"
        ),
        _LATIN_ORDINALS,
    ),
    "pt": Convention(
        ".", ",", "vírgula", "menos", "por cento",
        _define_currencies(
            "euro/euros cêntimo/cêntimos", "dólar/dólares centavo/centavos", "libra/libras péni/pence"
        ) | {"r$": _define_currency("real/reais centavo/centavos")},
        _LATIN_ORDINALS,
    ),
    "pl": Convention(
        " .", ",", "przecinek", "minus", "procent",
        _define_currencies(
            f"euro {_POLISH_CENT}", f"dolar/dolarów/dolary/dolara {_POLISH_CENT}",
            "funt/funtów/funty/funta pens/pensów/pensy/pensa", "masculine",
        ) | {"zł": _define_currency("złoty/złotych/złote/złotego grosz/groszy/grosze/grosza")},
    ),
    "ro": Convention(
        ".", ",", "virgulă", "minus", "la sută",
        _define_currencies("euro cent/cenți", "dolar/dolari cent/cenți", "liră/lire penny/pence"),
    ),
}  # fmt: skip

# The remaining tables apply from version 2.
_SCALES = {
    "en": _define_scales("thousand", "million", "billion", "trillion"),
    "de": _define_scales(
        "tausend", "million/millionen", "milliarde/milliarden", "billion/billionen", gender="feminine"
    ),
    "fr": _define_scales("mille", "million/millions", "milliard/milliards", "billion/billions"),
    "es": _define_scales("mil", "millón/millones", "mil millones", "billón/billones"),
    "it": _define_scales("mila", "milione/milioni", "miliardo/miliardi", "bilione/bilioni"),
    "pt": _define_scales("mil", "milhão/milhões", "bilhão/bilhões", "trilhão/trilhões"),
    "pl": _define_scales(
        "tysiąc/tysięcy/tysiące/tysiąca",
        "milion/milionów/miliony/miliona",
        "miliard/miliardów/miliardy/miliarda",
        "bilion/bilionów/biliony/biliona",
    ),
    "ro": _define_scales(
        "mie/mii", "milion/milioane", "miliard/miliarde", "bilion/bilioane", gender="neuter"
    ),
}
_SCALE_EXPONENTS = {
    "en": {"mln": 6, "bn bln": 9, "tn trn": 12},
    "de": {"tsd": 3, "mio mill": 6, "mrd": 9},
    "fr": {"mio": 6, "mds mrd": 9},
    "es": {"mill": 6},
    "it": {"mln": 6, "mld": 9},
    "pt": {},
    "pl": {"tys": 3, "mln": 6, "mld": 9},
    "ro": {"mil mln": 6, "mld": 9},
}
_MONEY_SCALE_EXPONENTS = {"k": 3, "m mn mil": 6, "b bn md": 9}
_LOCAL_MONEY_SCALE_EXPONENTS = {"pt": {"mi": 6, "bi": 9, "tri": 12}}
_CURRENCY_CODES = {"eur": "€", "usd": "$", "us$": "$", "gbp": "£", "brl": "r$", "pln": "zł"}
_LOCAL_CURRENCIES = {
    "de": {"chf": _define_currency("franken rappen")},
    "fr": {"chf": _define_currency("franc/francs centime/centimes")},
    "it": {"chf": _define_currency("franco/franchi centesimo/centesimi")},
    "ro": {"ron": _define_currency("leu/lei ban/bani")},
}
_SUBUNIT_ABBREVIATIONS = {"de": {"ct": "€"}, "fr": {"ct cts": "€"}, "es": {"cts": "€"}}
# These currency names are also units of mass, and in French books.
_AMBIGUOUS_WORDS = {"pound", "pounds", "pfund", "livre", "livres", "libra", "libras"}
_ORDINALS = {
    "de": {
        "te ste": "ordinal", "ten sten": "ordinal-n", "ter ster": "ordinal-r", "tes stes": "ordinal-s",
        "tem stem": "ordinal-m",
    },
    "fr": {
        "ᵉʳ ᵉ ier ieme": _MASCULINE, "ʳᵉ ere ière": _FEMININE,
        "ers es èmes emes ièmes": f"{_MASCULINE}-plural", "res ères": f"{_FEMININE}-plural",
        "nd": "ordinal-second", "nde de": "ordinal-seconde",
    },
    "es": {
        "ro ero do to mo vo no": _MASCULINE, "ra era da ta ma va na": _FEMININE,
        "ᵉʳ .ᵉʳ": f"{_MASCULINE}-adjective", "os .os ºs": f"{_MASCULINE}-plural",
        "as .as ªs": f"{_FEMININE}-plural",
    },
    "it": {"esimo": _MASCULINE, "esima": _FEMININE},
}  # fmt: skip
_PARTITIVES = {"fr": "de", "es": "de", "it": "di", "pt": "de", "ro": "de"}
_CENTS_FORMATS = {
    "es": "con {number}",
    "it": "e {number}",
    "pt": "e {number_and_noun}",
    "pl": "{number_and_noun}",
    "ro": "și {number_and_noun}",
}


@cache
def get_convention(language: str, version: int) -> Convention:
    """Return the convention of `language` in normaliser `version`."""
    base = _VERSION_1[language]
    if version == 1:
        return base
    currencies = base.currencies | _LOCAL_CURRENCIES.get(language, {})
    subunits = {sign: noun.subunit for sign, noun in currencies.items() if noun.subunit}
    currencies |= _index_by_form([*currencies.values(), *subunits.values()])
    currencies |= {code: currencies[sign] for code, sign in _CURRENCY_CODES.items() if sign in currencies}
    abbreviations = _expand_keys(_SUBUNIT_ABBREVIATIONS.get(language, {}))
    currencies |= {abbreviation: subunits[sign] for abbreviation, sign in abbreviations.items()}

    def index_scales(exponents: dict[str, int]) -> dict[str, Noun]:
        return {
            key: _SCALES[language][exponent // 3 - 1] for key, exponent in _expand_keys(exponents).items()
        }

    return replace(
        base,
        currencies=currencies,
        ordinals=base.ordinals | _expand_keys(_ORDINALS.get(language, {})),
        scales=_index_by_form(_SCALES[language]) | index_scales(_SCALE_EXPONENTS[language]),
        money_scales=index_scales(_MONEY_SCALE_EXPONENTS | _LOCAL_MONEY_SCALE_EXPONENTS.get(language, {})),
        partitive=_PARTITIVES.get(language, ""),
        cents_format=_CENTS_FORMATS.get(language, base.cents_format),
    )


def _index_by_form(nouns: list[Noun]) -> dict[str, Noun]:
    return {form: noun for noun in nouns for form in noun.forms.split("/") if form not in _AMBIGUOUS_WORDS}
