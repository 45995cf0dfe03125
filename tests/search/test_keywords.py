import json
import subprocess
import sys
from pathlib import Path

import pytest
from pypdf import PdfWriter

from fl_app.common.files import get_package_data_path
from fl_app.errors import UserError
from fl_app.search import make_keywords, read_keywords
from fl_app.search.documents import read_document
from fl_app.search.lemma_matching import LemmaMatcher

TEXT = (
    "On Monday 3 March 2021 the two boats left the harbour. Twenty-five crates were loaded; the first boat "
    "was loading a crate at 10:30. See https://example.org/pier or write to clerk@example.org."
)
COUNTS = {"boat": 2, "crate": 2, "load": 2, "harbour": 1}


def test_list_has_lemmas_without_stop_words_numbers_or_dates():
    keywords = make_keywords([TEXT])
    assert keywords.language == "en" and keywords.counts.items() >= COUNTS.items()
    assert keywords.counts.keys() - COUNTS.keys() <= {"leave", "left", "see", "write"}
    assert list(make_keywords([TEXT], top=3, excluded=["Crates"]).counts) == ["boat", "load"]


@pytest.mark.parametrize(
    ("language", "text", "lemma"),
    [
        ("de", "Am Montag sind die zwei Häuser und das Haus nicht da", "haus"),
        ("fr", "Lundi les deux chevaux et le cheval ne sont pas dans un", "cheval"),
        ("es", "El lunes los dos barcos y el barco no están en los", "barco"),
        ("it", "Lunedì le due navi e la nave non sono nel", "nave"),
        ("pt", "Em janeiro os dois navios e o navio não estão com uma", "navio"),
        ("pl", "W poniedziałek dwa samochody i ten samochód nie są na", "samochód"),
        ("ro", "Luni cele două mașini și mașina nu sunt în", "mașină"),
    ],
)
def test_each_language_is_detected_and_inflected(language, text, lemma):
    keywords = make_keywords([text])
    assert (keywords.language, keywords.counts) == (language, {lemma: 2})
    matcher = LemmaMatcher([lemma], language)
    assert len(list(matcher.find_matches(text.split()))) == 2


def test_text_html_and_pdf_give_the_same_list(analyst, browser, tmp_path):
    html = f"<style>p {{color: red}}</style><script>secret()</script><p>{TEXT}</p><!-- aside -->"
    html = html.replace("harbour", "har<b>bour</b>").replace("two boats", "two</p><p>boats")
    (tmp_path / "a.HTML").write_text(html)
    (tmp_path / "a.txt").write_text(TEXT, "utf-16")
    page = browser.new_context(offline=True, java_script_enabled=False).new_page()
    page.set_content(html)
    page.pdf(path=tmp_path / "a.pdf")
    expected = make_keywords([TEXT]).counts
    for name in ("a.txt", "a.HTML", "a.pdf"):
        assert json.loads(analyst("keywords", tmp_path / name, "--json").out)["counts"] == expected

    (tmp_path / "not.csv").write_text("Keyword\r\nBoats;\r\n")
    analyst("keywords", tmp_path, "--exclude", tmp_path / "not.csv", "--out", tmp_path / "list")
    assert read_keywords(tmp_path / "list") == [word for word in expected if word != "boat"]


def test_unusable_documents_are_reported(analyst, tmp_path):
    scan = PdfWriter()
    scan.add_blank_page(9, 9)
    scan.write(tmp_path / "scan.pdf")
    files = {
        "bad.pdf": b"%PDF-1.4 x",
        "a.docx": b"PK",
        "old.txt": b"caf\xe9",
        "stop_words.txt": b"the 12 of May",
    }
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    messages = [
        "damaged or needs a password",
        "Save it as",
        "line 1",
        "only stop words",
        "OCR",
        "No such file",
    ]
    for name, message in zip([*files, "scan.pdf", "missing.txt"], messages, strict=True):
        assert message in analyst("keywords", tmp_path / name, status=2).err
    assert analyst("keywords", tmp_path / "old.txt", "--encoding", "cp1252").out == "café\n"
    assert "already exists" in analyst("keywords", tmp_path, "--out", tmp_path / "old.txt", status=2).err


def test_encoding_applies_to_documents_and_to_the_exclusion_list(analyst, tmp_path):
    (tmp_path / "a.txt").write_text("café crème", "cp1252")
    (tmp_path / "b.html").write_text("<p>café crème</p>", "cp1252")
    (tmp_path / "exclude.csv").write_text("crème", "cp1252")
    options = ("--encoding", "cp1252", "--exclude", tmp_path / "exclude.csv", "--language", "en", "--json")
    assert json.loads(analyst("keywords", tmp_path, *options).out)["counts"] == {"café": 2}


@pytest.mark.parametrize(
    ("declared_encoding", "actual_encoding", "option", "text"),
    [
        ("windows-1250", "cp1250", None, "Łódź"),
        ("windows-1250", "cp1250", "cp1252", "Łódź"),
        ("ISO-8859-1", "cp1252", None, "œuvre"),
        ("ISO-8859-1", "utf-8", None, "œuvre"),
        ("utf-16", "utf-16", None, "Łódź"),
        ("utf-16", "ascii", None, "boat"),
        ("unknown", "cp1252", "cp1252", "café"),
    ],
)
def test_html_is_decoded_as_it_declares(tmp_path, declared_encoding, actual_encoding, option, text):
    (path := tmp_path / "a.html").write_text(
        f'<meta charset="{declared_encoding}"><p>{text}', actual_encoding
    )
    assert "".join(read_document(path, option)).strip() == text


def test_the_code_page_of_html_is_never_guessed(tmp_path):
    (path := tmp_path / "a.html").write_text("<p>Łódź", "cp1250")
    with pytest.raises(UserError, match="--encoding"):
        list(read_document(path))


def test_example_list_is_readable():
    assert {"ambulance", "fire brigade"} <= set(read_keywords(get_package_data_path("demo/keywords.txt")))


def test_a_list_is_printed_as_utf_8_in_any_locale(tmp_path):
    (document := tmp_path / "a.txt").write_text("Die Straße und die Straßen", encoding="utf-8")
    command = [Path(sys.executable).with_name("fedasr"), "keywords", document, "--language", "de"]
    process = subprocess.run(command, capture_output=True, env={"LC_ALL": "C", "PYTHONUTF8": "0"}, check=True)
    assert process.stdout.decode().lower() == "straße\n"
