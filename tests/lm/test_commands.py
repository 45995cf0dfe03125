import gzip
import json
import os
from types import SimpleNamespace

import pytest

from fl_app.cli.main import main, parse_command
from fl_app.errors import UserError
from fl_app.kit.startup_kit import Kit
from fl_app.lm.arpa_reader import read_arpa
from fl_app.lm.beam_search import DEFAULT_ALPHA, DEFAULT_BETA, BeamSettings
from tests.federation.harness import Federation, get_root_certificate, make_tiny_job
from tests.lm.helpers import CATS, build_arpa_text, parse_arpa_entries
from tests.tiny import WORDS, write_split


@pytest.fixture
def run_build(tmp_path, capsys):
    def run(*arguments, out=tmp_path / "out.arpa"):
        status = main(["lm", "build", *map(str, arguments), "--out", str(out)])
        stdout, stderr = capsys.readouterr()
        arpa = out.read_text() if status == 0 and out.suffix != ".gz" else None
        words = arpa and {gram[0] for gram in parse_arpa_entries(arpa)} - {"<s>", "</s>", "<unk>"}
        return SimpleNamespace(status=status, stdout=stdout, stderr=stderr, arpa=arpa, words=words)

    return run


@pytest.fixture
def corpus(tmp_path):
    write_split(tmp_path / "calls" / "train", {"1.wav": "OFFICER: Open 2 doors. (laughs)"})
    write_split(tmp_path / "calls" / "test", {"2.wav": "secret"})
    return tmp_path / "calls"


def test_text_is_normalised_and_counted(run_build, write_file):
    result = run_build(
        write_file(
            "\ufeffThe cat sat.\r\n\r\nthe CAT ran\r\n<s> a cat, sat down </s>\nThe dog sat!", "a.txt"
        ),
        "--json",
    )
    assert result.arpa == build_arpa_text(CATS) and "too small" in result.stderr
    summary = json.loads(result.stdout)
    assert [summary[key] for key in ("sentences", "words", "vocabulary", "ngrams")] == [
        4,
        13,
        7,
        [10, 12, 12],
    ]


def test_each_text_file_of_a_directory_is_read_once(run_build, write_file, tmp_path):
    write_file("Grüße 3".encode("cp1252"), "texts/a.TXT")
    write_file(gzip.compress(b"zwei"), "texts/deep/b.txt.gz")
    write_file("hidden", "texts/.c.txt")
    result = run_build(tmp_path / "texts", tmp_path / "texts", "--language", "DE", "--encoding", "cp1252")
    assert result.words == {"grüße", "drei", "zwei"} and "from 3 words" in result.stdout


def test_a_corpus_gives_its_spoken_training_text_only(run_build, corpus, write_file):
    assert run_build(corpus, write_file("more", "a.txt")).words == {"open", "two", "doors", "more"}
    assert run_build(corpus / "train", corpus / "test").words == {"open", "two", "doors"}
    for part in ("test", "test/metadata.csv"):
        assert "found a test part" in run_build(corpus / part).stderr


def test_a_corpus_without_manifests_is_not_read_as_text(run_build, corpus):
    for manifest in corpus.glob("*/metadata.csv"):
        manifest.rename(manifest.with_name("all.txt"))
    result = run_build(corpus)
    assert result.status == 2 and "expected a corpus" in result.stderr


def test_a_gzipped_model_is_reproducible(run_build, write_file, tmp_path):
    source, out, contents = write_file("\n".join(CATS), "a.txt"), tmp_path / "out.arpa.gz", []
    for _ in range(2):
        assert run_build(source, out=out).status == 0
        contents.append(out.read_bytes())
    assert contents[0] == contents[1] and gzip.decompress(contents[0]).decode() == build_arpa_text(CATS)


@pytest.mark.parametrize(
    ("name", "content", "options", "message"),
    [
        ("a.txt", "... [noise]\n", [], "expected words to learn from"),
        ("a.txt", b"one\ncaf\xe9", [], "line 2: expected UTF-8"),
        ("a.docx", b"PK\3\4\0\0", [], "found another format"),
        ("a.html", "<p>one</p>", [], "found another format"),
        ("a.txt", "one", ["--order", "7"], "--order: expected 1 to 6"),
        ("a.txt", "one", ["--language", "xx"], "--language: expected"),
        ("a.txt", "one", ["absent.txt"], "absent.txt: expected text or a corpus"),
    ],
)
def test_invalid_input_leaves_the_existing_model_unchanged(
    name, content, options, message, run_build, write_file, cats_arpa
):
    result = run_build(write_file(content, name), *options, out=cats_arpa)
    assert result.status == 2 and message in result.stderr and cats_arpa.read_text() == build_arpa_text(CATS)


def test_a_pipe_is_rejected_before_it_is_read(run_build, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    assert "found no file or directory" in run_build(pipe).stderr
    with pytest.raises(UserError, match="found a pipe"):
        read_arpa(pipe)


def test_text_is_never_overwritten(run_build, write_file):
    source = write_file("one", "a.txt")
    assert run_build(source, out=source).status == 2 and source.read_text() == "one"


def test_options_become_settings():
    def parse_lm_options(*arguments):
        return parse_command(["site", "rescore", "kit", "run", *arguments]).keywords["lm_options"]

    # Unset weights default to those of a bundled language model.
    assert parse_lm_options().to_beam_settings() == BeamSettings(256, None, None)
    assert (DEFAULT_ALPHA, DEFAULT_BETA) == (0.5, 1.5)
    arguments = ["--beam", "8", "--alpha", "0", "--beta", "-1"]
    assert parse_lm_options("--lm", "x", *arguments).to_beam_settings() == BeamSettings(8, 0, -1)
    with pytest.raises(UserError, match="need a language model"):
        parse_lm_options(*arguments).check_beam_options(has_lm=False)


def test_a_site_scores_with_its_own_model_and_stores_nothing(
    headless, tmp_path, write_file, monkeypatch, capsys
):
    pytest.importorskip("ctc_beam_decoder", reason="the `lm` extra is not installed")
    write_split(tmp_path / "site" / "train", {f"{word}.wav": word for word in WORDS})
    write_split(tmp_path / "site" / "test", {"1.wav": "bad", "2.wav": "face", "lost.wav": ("bed ace", None)})
    federation = Federation(tmp_path / "nodes", headless, [tmp_path / "site"] * 3)
    federation.run(make_tiny_job(rounds=1))
    kit = SimpleNamespace(
        name="a", root_certificate=get_root_certificate(), load_site_settings=lambda: federation.settings["a"]
    )
    monkeypatch.setattr(Kit, "open", lambda *_: kit)

    def read_state():
        return {path: path.read_bytes() for path in federation.directory.rglob("*") if path.is_file()}

    def rescore(*options):
        status = main(["site", "rescore", "kit", "tiny", *map(str, options)])
        return status, "".join(capsys.readouterr())

    def parse_table(stdout):
        return {name: cells for name, *cells in map(str.split, filter(None, stdout.splitlines()))}

    before, arpa = read_state(), write_file(build_arpa_text(WORDS))
    (status, greedy_output), (lm_status, lm_output) = rescore(), rescore("--lm", arpa, "--beta", 50)
    assert (
        status == lm_status == 0
        and lm_output.startswith(greedy_output.split("\n\n")[0])
        and "WER" not in greedy_output
    )
    rows = [parse_table(lm_output)[kind] for kind in ("substitutions", "deletions", "insertions")]
    greedy, with_lm = ([int(row[column]) for row in rows] for column in (0, 1))
    # A large bonus per word causes insertions, and the missing clip still counts as two deletions.
    assert with_lm[2] > greedy[2] and with_lm[1] == 2
    assert parse_table(lm_output)["WER"] == [f"{sum(errors) / 4:.1%}" for errors in (greedy, with_lm)]
    assert read_state() == before
    status, stderr = rescore("--lm", write_file("not a model"))
    assert status == 2 and "expected an ARPA" in stderr
