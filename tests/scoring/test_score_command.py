import json

import pytest

from fl_app.cli.main import main

REFERENCES = {
    "lines.txt": "a1 Hello, big world!\n\nb2\tPress 2\nc3\n",
    "windows.txt": "\ufeffa1 Hello, big world!\r\nb2 Press 2\r\nc3\r\n",
    "headed.txt": "ID text\na1 Hello, big world!\nb2 Press 2\nc3\n",
    "nist.trn": ";; comment\nHello, (big) world! (a1)\nPress 2 (b2)\n(c3)\n",
    "nist.txt": "Hello, big world! (a1)\nPress 2 (b2)\n (c3)\n",
    "table.csv": 'id,text\na1,"Hello, big world!"\nb2,Press 2\nc3,\n',
    "bare.csv": 'a1,"Hello, big world!"\nb2,Press 2\nc3,\n',
    "sheet.csv": "Test set\n;\nTranscript;Utterance ID\nHello, big world!;a1\nPress 2;b2\n;c3\n",
    "table.tsv": 'id\ttext\na1\t"Hello, big world!\nb2\tPress 2"\nc3\t\n',
    "metadata.csv": 'file_name,text,age\nx/a1.wav,"Hello, big world!",s\nx\\b2.wav,Press 2,s\nc3.wav,,s\n',
    "lines.jsonl": '{"id": "a1", "text": "Hello, big world!"}\n{"text": "Press 2", "id": "b2"}\n'
    '{"id": "c3", "text": null}\n',
}
HYPOTHESIS = "c3 um\nb2 dress two\na1 hello world\n"


@pytest.fixture
def score(tmp_path, capsys):
    def run_score(reference, hypothesis, *options, names=("ref.txt", "hyp.txt")):
        for name, text in zip(names, (reference, hypothesis), strict=True):
            (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        status = main(["score", *(str(tmp_path / name) for name in names), *options])
        return status, *capsys.readouterr()

    return run_score


@pytest.mark.parametrize("name", REFERENCES)
def test_every_format_gives_the_same_counts(score, name):
    status, stdout, stderr = score(REFERENCES[name], HYPOTHESIS, "--json", names=(name, "hyp.txt"))
    assert (status, stderr) == (0, "")
    assert json.loads(stdout) == {"words": 5, "substitutions": 1, "deletions": 1, "insertions": 1, "wer": 0.6}


def test_the_summary_names_the_language_and_normaliser(score):
    assert score("a 21 Äpfel", "a einundzwanzig Birnen", "--language", "de")[1] == (
        "WER 50.00% (language de, normaliser 2)\nwords 2, substitutions 1, deletions 0, insertions 0\n"
    )


def test_no_reference_words_give_a_null_rate(score):
    assert json.loads(score("a", "a x", "--json")[1])["wer"] is None


@pytest.mark.parametrize(
    "hypothesis", ["a x\n", '{"path": "/in/a.wav", "text": "x"}\n{"path": "b", "error": "?"}']
)
def test_a_missing_hypothesis_counts_as_deletions_and_is_reported(score, hypothesis):
    status, stdout, stderr = score("a x\nb y z\n", hypothesis, "--json")
    assert (status, json.loads(stdout)["deletions"]) == (0, 2)
    assert "missing 1 of 2 utterances (b)" in stderr


def test_one_file_may_contain_references_and_hypotheses(score):
    both = '{"id": 1.10, "text": "a b", "pred_text": "a c"}\n{"id": 1.1, "text": "nan", "pred_text": "nan"}'
    assert json.loads(score(both, both, "--json")[1])["wer"] == 1 / 3


@pytest.mark.parametrize(
    ("name", "reference", "hypothesis", "message"),
    [
        ("r.txt", "a x", "a x\nb y", "hyp.txt, line 2: expected an id from"),
        ("r.txt", "test/a.wav x", "train/a.wav x", "unknown id 'train/a.wav'"),
        (
            "r.txt",
            "a x\na y",
            "a x",
            "r.txt, line 2: expected each id once, found a duplicate of 'a' from line 1",
        ),
        ("r.txt", "a x", "a x\na.wav x", "line 2: expected one hypothesis for 'a'"),
        ("r.txt", "s/a x\nt/a y", "a x", "matches both 's/a' and 't/a'"),
        ("r.txt", "\n", "a x", "expected reference transcripts, found none"),
        ("r.txt", b"a x\nb caf\xe9", "a x", "line 2: expected UTF-8 text, found the byte 0xe9"),
        ("r.trn", "x (a)\ny", "a x", "line 2: expected a trn line to end with (ID)"),
        ("r.csv", "name,words,who\na,x,s", "a x", "expected a header"),
        ("r.csv", "id,text,Text\na,x,y", "a x", "line 1: expected one column 'text'"),
        ("r.csv", "a1,x,s", "a1 x", "expected a header"),
        ("r.csv", "name,words\na1,x", "a1 x", "expected a header"),
        ("r.csv", "id,text\n,x", "a x", "line 2: expected an id"),
        ("r.csv", "id,text,who\na,1,5,s", "a x", "line 2: expected 3 cells, found 4"),
        ("r.jsonl", '{"id": "a", "text": "x"}\n{"id"', "a x", "line 2: expected one whole JSON object"),
        ("r.jsonl", '{"id": "a", "text": ["x"]}', "a x", "line 1: expected a string"),
    ],
)
def test_an_error_names_the_file_and_line(score, name, reference, hypothesis, message):
    status, stdout, stderr = score(reference, hypothesis, names=(name, "hyp.txt"))
    assert (status, stdout) == (2, "")
    assert message in stderr


TRN = ("ref.trn", "hyp.trn")


def test_alternations_apply_to_trn_files_only(score):
    output = score("I { um / uh } think {noise} so (a_1)", "i uh think so (a_1)", "--json", names=TRN)[1]
    assert json.loads(output) == {"words": 4, "substitutions": 0, "deletions": 0, "insertions": 0, "wer": 0}
    assert json.loads(score("a i {door / car} think", "a i think", "--json")[1])["words"] == 2


def test_optional_words_need_the_option_and_a_trn_reference(score):
    texts = ("i (um) think (a)", "i think (a)")
    assert json.loads(score(*texts, "--json", names=TRN)[1])["deletions"] == 1
    assert json.loads(score(*texts, "--json", "--optional-words", names=TRN)[1])["wer"] == 0
    status, _, error = score("a (um) x", "a x", "--optional-words")
    assert status == 2 and "--optional-words: expected REF in trn format" in error


@pytest.mark.parametrize(
    ("reference", "hypothesis"),
    [("a_1 x\nB_2 y", "A_1 x\nb_2 y"), ("a x\nA y", "A.wav y\na x"), ("Ü/a x\nb y", "ü/A.WAV x\nb y")],
)
def test_ids_match_in_another_letter_case_unless_one_matches_exactly(score, reference, hypothesis):
    status, output, error = score(reference, hypothesis, "--json")
    assert (status, error, json.loads(output)["wer"]) == (0, "", 0)


@pytest.mark.parametrize("hypothesis_encoding", ["cp1252", "utf-8"])
def test_encoding_applies_to_the_files_that_are_not_unicode(score, hypothesis_encoding):
    reference, hypothesis = (
        "a Grüße aus Köln".encode("cp1252"),
        "a grüße aus köln".encode(hypothesis_encoding),
    )
    assert json.loads(score(reference, hypothesis, "--json", "--encoding", "cp1252")[1])["wer"] == 0
    assert "--encoding: expected" in score(reference, hypothesis, "--encoding", "nonesuch")[2]


def test_a_missing_file_is_a_user_error(tmp_path, capsys):
    assert main(["score", str(tmp_path / "absent"), str(tmp_path)]) == 2
    assert "absent: cannot read this file" in capsys.readouterr().err


def test_the_bootstrap_adds_an_interval_around_the_rate(score):
    reference = "".join(f"u{index} a b c d\n" for index in range(400))
    hypothesis = "".join(f"u{index} a b {'x x' if index % 2 else 'c d'}\n" for index in range(400))
    status, stdout, _ = score(reference, hypothesis, "--bootstrap", "10000", "--json")
    # Each utterance's rate is 0 or 0.5, so the standard error is 0.25 / sqrt(400).
    assert status == 0 and json.loads(stdout)["interval"] == pytest.approx([0.2255, 0.2745], abs=0.002)
    assert "95% interval 22." in score(reference, hypothesis, "--bootstrap", "10000")[1]
    assert score(reference, hypothesis, "--bootstrap", "0")[0] == 2
