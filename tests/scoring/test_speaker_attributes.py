import pytest

from fl_app.scoring.speaker_attributes import parse_accent, parse_age_band, parse_gender


@pytest.mark.parametrize(
    ("label", "spellings"),
    [
        ("under 13", ["6", "12", "12.5", "Under 13"]),
        ("13-19", ["13", "teens", "15 years", "13 – 19"]),
        ("20-29", ["Twenties", " 23 ", "20s", "20's", "20-29", "25,0", "21 to 25"]),
        ("40-59", ["fourties", "forties", "fifties", "45y"]),
        ("60 and over", ["60", "seventies", "99", "60+", "70 +"]),
        (None, ["", "0", "-1", "1984", "999", "18-25", "40+", "adult", "John, 23"]),
    ],
)
def test_ages_map_to_bands(label, spellings):
    assert {parse_age_band(value) for value in spellings} == {label}


def test_genders_map_to_labels():
    values = ["F", "female_feminine", "Male ", "m", "non-binary", "", "do_not_wish_to_say", "Mr Smith"]
    assert list(map(parse_gender, values)) == ["female"] * 2 + ["male"] * 2 + ["other"] + [None] * 3


def test_an_accent_label_always_comes_from_a_list():
    assert parse_accent("us") == parse_accent("United States English") == "United States"
    assert parse_accent("Scottish English, like my uncle Angus") is None
    assert parse_accent("mandarin  l1") is None
    assert parse_accent("mandarin  l1", ["Mandarin L1"]) == "Mandarin L1"
    assert parse_accent("", ["?"]) is None
