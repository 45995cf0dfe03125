import openpyxl
import pytest

from fl_app.errors import UserError
from fl_app.text.keyword_list import KeywordFilter, read_keywords


@pytest.mark.parametrize(
    "content",
    [
        'keyword,note\n"drop off",seen in May\ncafé,"a, b\nc"\n',
        "Case 12;;\n;;\nNote;Key word;\nseen in May;drop off;\n;;\n;café\n",
        "count\tKEYWORDS\n3\tdrop off\n\n1\tcafé\n",
        "Keywords,,\ndrop off,café,\n",
        "keywords, drop off\ncafé\n",
        "keyword,drop off,café",
    ],
)
def test_only_the_keywords_of_a_sheet_are_read(tmp_path, content):
    (path := tmp_path / "list.csv").write_text(content, encoding="utf-8")
    assert read_keywords(path) == ["drop off", "café"]


@pytest.mark.parametrize(
    "header",
    [
        "Search term;Notes",
        "Stichwort;Bemerkung",
        "Schlüsselwörter (DE);Akte",
        "Begriff; Kommentar",
        "Mot-clé;Remarque",
        "Palabras clave;Observaciones",
        "Parola chiave;Commento",
        "Palavra-chave;Observação",
        "Słowo kluczowe;Uwagi",
        "Hasło;Uwagi",
        "Cuvânt-cheie;Observații",
    ],
)
def test_header_is_recognised_in_each_language(tmp_path, header):
    (path := tmp_path / "list.csv").write_text(f"{header}\nKokain;siehe Akte 12\nWaffe;dringend\n", "utf-8")
    assert read_keywords(path) == ["Kokain", "Waffe"]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("Stichwort\nKokain\n", ["Kokain"]),
        ("hasło\nbroń\n", ["hasło", "broń"]),
        ("word,note,letter\ngun\n", ["word", "note", "letter", "gun"]),
        ("#;Keyword 1;Keyword 2;Note\n1;gun;knife;urgent\n", ["gun", "knife"]),
        (
            "traffick\ntraffick*\n$5\n€5\nDrop-off\ndrop off\n",
            ["traffick", "traffick*", "$5", "€5", "Drop-off"],
        ),
        ("[music]\n*\n", ["music"]),
    ],
)
def test_no_keyword_is_dropped(tmp_path, content, expected):
    (path := tmp_path / "list.csv").write_text(content, "utf-8")
    assert read_keywords(path) == expected


def test_header_without_rows_gives_no_keywords(tmp_path):
    (path := tmp_path / "list.csv").write_text("Stichwort,Bemerkung\n")
    assert read_keywords(path, allow_empty=True) == []


def test_note_column_without_keyword_title_is_rejected(tmp_path):
    (path := tmp_path / "list.csv").write_text("Droge;Bemerkung\nKokain;siehe Akte 12\n")
    with pytest.raises(UserError, match=r"line 1: .* 'Bemerkung'"):
        read_keywords(path)


def test_each_visible_sheet_of_a_workbook_is_read(tmp_path):
    workbook = openpyxl.Workbook()
    for row in (["Fall 12"], [], ["Nr", "Stichwort", "Bemerkung"], [1, "Kokain\nKoks", "x"], [2, 1712345678]):
        workbook.active.append(row)
    for row in (["Mot-clé"], ["arme"]):
        (workbook["fr"] if "fr" in workbook else workbook.create_sheet("fr")).append(row)
    workbook.create_sheet("old").append(["hidden"])
    workbook["old"].sheet_state = "hidden"
    workbook.save(path := tmp_path / "list.XLSX")
    assert read_keywords(path) == ["Kokain", "Koks", "1712345678", "arme"]
    path.write_bytes(b"PK")
    with pytest.raises(UserError, match="expected a workbook"):
        read_keywords(path)


def test_encoding_decodes_a_code_page(tmp_path):
    (path := tmp_path / "list.csv").write_text("keyword;note\nGeldwäsche;x\nMüller;y\n", "cp1252")
    assert read_keywords(path, encoding="cp1252") == ["Geldwäsche", "Müller"]
    with pytest.raises(UserError, match="line 2"):
        read_keywords(path)


@pytest.mark.parametrize(
    ("keyword", "text", "expected"),
    [
        ("1933", "in March 1933", True),
        ("21", "twenty-one", True),
        ("drug traffick*", "Drug traffickers.", True),
        ("traffick*", "the traffic", False),
        ("car", "a carpet", False),
    ],
)
def test_selection_matches_verbatim_text_and_wildcards(keyword, text, expected):
    assert KeywordFilter([keyword], "en").matches(text) == expected
