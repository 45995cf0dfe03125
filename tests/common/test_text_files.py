import gzip
import os
import random

import pytest

from fl_app.common.text_files import read_head, read_lines
from fl_app.errors import UserError
from tests.corpus.files import read_rows, write_files


def decode_lines(tmp_path, content, encoding, name="a.txt"):
    (tmp_path / name).write_bytes(content)
    return list(read_lines(tmp_path / name, encoding))


@pytest.mark.parametrize("codec", ["cp1252", "utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_encoding_applies_only_to_files_that_are_not_unicode(tmp_path, codec):
    lines = [*["ASCII"] * 20_000, "Grüße aus Köln"]
    content = "\r\n".join(lines).encode(codec)
    assert decode_lines(tmp_path, content, "cp1252") == lines
    assert decode_lines(tmp_path, gzip.compress(content), "cp1252", "a.txt.gz") == lines


def test_corpus_may_mix_utf8_and_code_page_files(tmp_path):
    text = "Grüße aus Köln"
    write_files(tmp_path, {"a.wav": 1, "b.wav": 1, "a.txt": text.encode("cp1252"), "b.txt": text})
    assert [row.text for row in read_rows(tmp_path, encoding="cp1252")] == [text, text]
    assert read_head(tmp_path / "a.txt", "cp1252") == read_head(tmp_path / "b.txt", "cp1252") == text


@pytest.mark.parametrize(
    ("text", "codec"),
    [("Ich weiß…", "cp1252"), ("CAFÉ…", "cp1252"), ("café\xa0»", "cp1252"), ("PÓŁ", "cp1250")],
)
def test_code_page_text_that_is_valid_utf8_by_accident(tmp_path, text, codec):
    assert text.encode(codec).decode() != text
    assert decode_lines(tmp_path, text.encode(codec), codec) == [text]


def test_random_sentences_round_trip_in_both_encodings(tmp_path):
    generator = random.Random(0)
    words = ["Köln", "weiß…", "„Gruß“", "déjà", "œuf", "5 €", "l’été", "yes", "ÄRGER"]
    for _ in range(100):
        lines = [" ".join(generator.choices(words, k=2)) for _ in range(generator.randint(1, 4))]
        for codec in ("utf-8", "cp1252"):
            assert decode_lines(tmp_path, "\n".join(lines).encode(codec), "cp1252") == lines
    assert decode_lines(tmp_path, "♪ Łódź ♪".encode(), "cp1252") == ["♪ Łódź ♪"]


def test_pipe_is_decoded_like_a_file(tmp_path):
    reader, writer = os.pipe()
    os.write(writer, "Köln".encode())
    os.close(writer)
    (tmp_path / "pipe").symlink_to(f"/dev/fd/{reader}")
    assert list(read_lines(tmp_path / "pipe", "cp1252")) == ["Köln"]
    os.close(reader)


@pytest.mark.parametrize(
    ("content", "encoding", "message"),
    [
        ("Köln\n".encode() + b"K\xf6ln", "cp1252", "found UTF-8 in line 1 but not in line 2"),
        (b"a\nK\xf6ln", None, "line 2: expected UTF-8 text, found the byte 0xf6.* --encoding cp1252"),
        (b"a", "ansi1", "--encoding: expected the name of a text encoding.*'ansi1'"),
    ],
)
def test_undecodable_file_is_rejected_with_the_cause(tmp_path, content, encoding, message):
    with pytest.raises(UserError, match=message):
        decode_lines(tmp_path, content, encoding)
