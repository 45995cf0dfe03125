"""Multilingual jobs: each corpus in its own language, and what a job's author learns from the list."""

import csv
import json
import shutil
from types import SimpleNamespace

import pytest

from fl_app.cli.main import main
from fl_app.corpus.source_config import Location
from fl_app.errors import RunError, UserError
from fl_app.federation.protocol.error_codes import ErrorCode
from fl_app.federation.protocol.requests import CompareRequest, PrepareRequest, ScoreRequest
from fl_app.federation.server import coordinator
from fl_app.federation.server.transport import AwaitingApproval
from fl_app.federation.site.error_analysis import format_error_analysis
from fl_app.federation.site.hypothesis_store import read_hypotheses
from fl_app.federation.site.rescore import rescore_model
from fl_app.kit.startup_kit import Kit
from fl_app.preflight.corpus_checks import check_corpora
from fl_app.provisioning.demo_federation import assign_languages
from fl_app.report.bundle import ReportBundle
from fl_app.report.text_report import format_wer_table
from fl_app.report.verify import find_data_errors, find_rendering_errors
from tests.federation.harness import Federation, get_root_certificate, make_tiny_job
from tests.text.test_languages import TEXTS
from tests.tiny import synthesize_speech, write_split

TWO = {"de": "zwei", "fr": "deux", "pl": "dwa"}


@pytest.fixture(scope="module")
def make_corpus(tmp_path_factory):
    """Return a factory of site.yaml entries. Each transcript is one of `words`, followed by a digit."""

    def create_entry(language=None, train=10, test=10, words=("ab",), speaker="", audio_text="abcd"):
        directory = tmp_path_factory.mktemp("corpus")
        for part, count in (("train", train), ("test", test)):
            seed = int.from_bytes(f"{directory.name} {part}".encode())
            clips = {
                f"{index}.wav": (
                    f"{words[index % len(words)]} 2",
                    synthesize_speech(audio_text, seed + index),
                )
                for index in range(count)
            }
            write_split(directory / part, clips, speaker)
        return {"path": directory, "language": language}

    return create_entry


@pytest.fixture(scope="module")
def french_text(make_corpus):
    return make_corpus(words=TEXTS["fr"].split(), test=19)


@pytest.fixture
def create_site(federate):
    """Return a factory of a federation whose one site, `a`, has `corpora` and the default minimum sizes."""

    def create_federation(*corpora, **settings):
        federation = federate([list(corpora)], min_utterances=10)
        federation.update_settings("a", **settings)
        return federation

    return create_federation


def prepare(federation, language, **overrides):
    job = make_tiny_job(language=language, round_deadline_s=60, **overrides)
    node = federation.create_node("a", job)
    return node, node.handle_request(PrepareRequest())


def list_sent_languages(node):
    node.handle_request(ScoreRequest(model="initial"))
    return [counts.language for counts in node.handle_request(CompareRequest()).findings.languages]


@pytest.fixture(scope="module")
def finished(tmp_path_factory, headless, make_corpus):
    """A run in which `a` has German and French, `b` German, `c` Polish, and the dummy node French."""
    sites = [[make_corpus(code, 3, 4) for code in codes] for codes in (["de", "fr"], ["de"], ["pl"])]
    directory = tmp_path_factory.mktemp("multilingual")
    federation = Federation(directory, headless, sites, dummy=make_corpus("fr", 3, 3), pooled=True)
    federation.update_settings("c", language="pl", corpora=sites[2][0]["path"])
    report = federation.run(make_tiny_job(language="de fr pl ro", rounds=1, trains="federated pooled"))
    ReportBundle((report,)).write(directory / "run", with_json=True)
    return federation, report, directory / "run"


def test_each_corpus_is_normalised_in_its_own_language(finished):
    federation, *_ = finished
    texts = {
        name: {item.text for item in node.session.dataset.train} for name, node in federation.nodes.items()
    }
    assert texts["a"] == {"ab zwei", "ab deux"} and texts["c"] == {"ab dwa"}
    assert texts["pooled"] == {"ab zwei", "ab deux", "ab dwa"}


def test_the_report_has_the_counts_of_each_language(finished):
    federation, report, directory = finished
    content = json.loads((directory / "report.json").read_text())
    assert {code: scores["federated"]["characters"] for code, scores in content["languages"].items()} == {
        code: count * len(f"ab {TWO[code]}") for code, count in (("de", 8), ("fr", 4), ("pl", 4))
    }
    for node in report.nodes.values():
        for model, total in filter(lambda item: item[1], node.models.items()):
            for field in ("words", "errors", "characters", "character_errors"):
                parts = [getattr(scores[model], field) for scores in node.languages.values()]
                assert sum(parts) == getattr(total, field)
    with (directory / "languages.csv").open(encoding="utf-8-sig") as file:
        rows = {
            (row["language"], row["node"]): row for row in csv.DictReader(file) if row["model"] == "pooled"
        }
    assert list(rows) == [("de", "a"), ("de", "b"), ("de", ""), ("fr", "a"), ("fr", "dummy"), ("pl", "c")]
    assert float(rows["pl", "c"]["cer"]) == pytest.approx(report.nodes["c"].models["pooled"].cer, abs=1e-6)
    text = format_wer_table(report)
    assert "de at all sites" in text and "No node sent counts for ro." in text and "is missing" not in text
    hypotheses = read_hypotheses(federation.get_store("a", report.job))["initial"]
    assert "(fr): " in format_error_analysis(hypotheses, 10)


def test_the_page_has_the_rates_of_each_language(finished, browser):
    _, report, directory = finished
    page = browser.new_page()
    page.goto((directory / "report.html").as_uri())
    cells = page.locator("section", has_text="Error rates by language").locator("tr", has_text="Polish")
    score = report.languages["pl"]["initial"]
    for row, rate in zip(cells.all_inner_texts(), (score.wer, score.cer), strict=True):
        assert f"{100 * rate:.1f}" in row
    page.close()


def test_verify_covers_the_counts_by_language(finished, tmp_path):
    def find_errors(edit=lambda _: None):
        content = json.loads((finished[2] / "report.json").read_text())
        edit(content)
        (directory / "report.json").write_text(json.dumps(content))
        bundle = ReportBundle.read(directory)
        data_errors = find_data_errors(directory, bundle, get_root_certificate())
        return " ".join([*data_errors, *find_rendering_errors(directory, bundle)])

    directory = shutil.copytree(finished[2], tmp_path / "run")
    assert not find_errors()
    assert "languages > pl" in find_errors(
        lambda content: content["languages"]["pl"]["initial"].update(cer=0)
    )
    errors = find_errors(
        lambda data: data["nodes"]["a"]["assessed"]["findings"]["languages"][0].update(words=1)
    )
    assert "not those that it signed" in errors and "languages.csv" in errors


def test_a_site_recomputes_its_score_in_each_language(finished, monkeypatch, capsys, tmp_path):
    federation, report, _ = finished
    settings, root = federation.settings["a"], get_root_certificate()
    kit = SimpleNamespace(name="a", root_certificate=root, load_site_settings=lambda: settings)
    monkeypatch.setattr(Kit, "open", lambda *_: kit)
    assert main(["site", "rescore", "a", report.run]) == 0
    assert "fr: character errors" in capsys.readouterr().out
    content = report.model_dump(mode="json")
    content["nodes"]["a"]["assessed"]["findings"]["languages"][0]["words"] += 1
    (tmp_path / "report.json").write_text(json.dumps(content))
    assert main(["site", "rescore", "a", report.run, "--report", str(tmp_path)]) == 1
    assert "differs from the signed score in: de: words." in capsys.readouterr().err


def test_joined_runs_have_each_models_rates_by_language(finished):
    federation, report, _ = finished
    other = federation.run(make_tiny_job(language=report.job.language, rounds=1, trains="site"))
    languages = ReportBundle((report, other)).to_json()["languages"]
    assert languages["de"].keys() == {"initial", "federated", "site", "pooled"}
    assert languages["de"]["site"] == other.languages["de"]["site"].model_dump()


def test_a_speaker_group_that_nearly_equals_a_language_is_suppressed(create_site, make_corpus):
    """Six speakers of each language. If five German speakers are the only women, they isolate the sixth."""

    def list_groups(female_indices):
        corpora = [make_corpus(code, test=12) for code in ("de", "fr")]
        for corpus, offset in zip(corpora, (0, 6), strict=True):
            metadata = corpus["path"] / "test" / "metadata.csv"
            header, *lines = metadata.read_text().splitlines()
            speakers = [offset + index // 2 for index in range(12)]
            rows = (f"{a}{b},{'f' * (b in female_indices)}" for a, b in zip(lines, speakers, strict=True))
            metadata.write_text("\n".join([f"{header},gender", *rows]))
        node, _ = prepare(create_site(*corpora, min_utterances=1), "de fr")
        assert list_sent_languages(node) == ["de", "fr"]
        return [cell.label for cell in node.handle_request(CompareRequest()).findings.cells]

    assert list_groups(range(6)) == ["female"] and list_groups(range(5)) == []


def test_a_site_uses_only_the_corpora_in_the_jobs_languages(create_site, make_corpus):
    federation = create_site(make_corpus(), make_corpus("fr", train=12), language="de")
    for language, count in (("de", 10), ("fr pl", 12), ("de fr", 22)):
        assert prepare(federation, language)[1].speech.train.utterances == count
    assert prepare(federation, "pl ro")[1].code == ErrorCode.LANGUAGE


def test_a_corpus_without_a_language_is_rejected_by_a_multilingual_job(federate, make_corpus):
    with pytest.raises(RunError, match=r"a cannot take part: .* needs `language` in its site.yaml"):
        federate([make_corpus(train=1, test=1)]).run(make_tiny_job(language="de fr", trains="site"))


def test_text_in_another_language_is_rejected_unless_its_own_entry_declares_it(create_site, french_text):
    for federation in (create_site(french_text), create_site(french_text, language="de")):
        assert prepare(federation, "de")[1].code == ErrorCode.LANGUAGE_MISMATCH
    assert prepare(create_site(french_text), "fr")[1].kind == "prepared"
    assert prepare(create_site(french_text | {"language": "de"}), "de")[1].kind == "prepared"


def test_a_run_from_before_sites_declared_languages_keeps_its_rows(create_site, french_text):
    federation = create_site(french_text | {"language": "de"})
    _, reply = prepare(federation, "de")
    (file,) = (federation.settings["a"].state_dir / "journal" / "selections").glob("*.json")
    file.write_text(json.dumps({k: v for k, v in json.loads(file.read_text()).items() if k != "languages"}))
    for language in (None, "fr"):
        federation.update_settings("a", corpora=[french_text | {"language": language}])
        assert prepare(federation, "de")[1].speech == reply.speech


def test_a_language_below_the_minimum_cannot_be_told_from_an_absent_one(create_site, make_corpus):
    german = make_corpus("de")
    replies = [
        [prepare(federation, language)[1] for language in ("de fr", "de", "fr")]
        for federation in (create_site(german), create_site(german, make_corpus("fr", train=9, test=9)))
    ]
    assert replies[0] == replies[1] and replies[0][2].code == ErrorCode.LANGUAGE


def test_a_language_cannot_select_one_of_many_speakers(create_site, make_corpus):
    german = [make_corpus("de", 3, 3, speaker=name) for name in "abcde"]
    federation = create_site(*german, make_corpus("fr", speaker="f"))
    assert prepare(federation, "fr")[1].code == ErrorCode.LANGUAGE


def test_counts_by_language_leave_no_small_remainder(create_site, make_corpus):
    """A duration limit takes 16 of these clips: either language is then too small, or the remainder is."""
    corpora = [make_corpus(code, test=14, audio_text="a" * 36) for code in ("de", "fr")]
    node, reply = prepare(create_site(*corpora), "de fr", data={"max_test_minutes": 1})
    assert reply.speech.test.utterances == 16 and list_sent_languages(node) == []


def test_a_later_job_cannot_select_nearly_all_of_a_language_whose_counts_were_sent(create_site, make_corpus):
    federation = create_site(make_corpus("de", test=30), make_corpus("fr"))
    assert list_sent_languages(prepare(federation, "de fr")[0]) == ["de", "fr"]
    metadata = federation.settings["a"].all_corpora[0].path / "test" / "metadata.csv"
    metadata.write_text("".join(metadata.read_text().splitlines(True)[:-2]))
    assert prepare(federation, "de")[1].speech.test.utterances == 20


def test_a_list_that_replaces_only_one_sites_data_needs_its_approval(federate, make_corpus):
    sites = [[make_corpus(code, 3, 1) for code in codes] for codes in (["de", "fr"], ["pl"], ["pl"])]
    federation = federate(sites)
    for language in ("de pl", "de pl ro"):
        assert federation.run(make_tiny_job(language=language, rounds=1)).is_complete
    with pytest.raises(AwaitingApproval) as error:
        federation.run(make_tiny_job(language="fr pl", rounds=1))
    assert error.value.args == AwaitingApproval(["a"]).args


def test_elisions_are_trained_on_in_a_language_without_an_alphabet(federate, make_corpus):
    corpus = make_corpus(train=3, test=1)
    metadata = corpus["path"] / "train" / "metadata.csv"
    metadata.write_text(metadata.read_text().replace("ab 2", "l’eau"))
    node, _ = prepare(federate([corpus]), "other", letters="aelu", data={"validation_share": 0})
    assert [example.text for example in node.session.dataset.train] == ["l'eau"] * 3


def test_a_run_keeps_the_alphabet_that_it_began_with(federate, monkeypatch):
    federation = federate(1)
    job = make_tiny_job(language="other", letters="abcdef", trains="site", rounds=1)
    with monkeypatch.context() as patch:
        patch.setattr(coordinator, "ALPHABET_VERSION", 1)
        start_hash = federation.run(job).start_hash
    resumed = federation.run(job)
    assert resumed.is_complete and resumed.start_hash == start_hash != federate(1).run(job).start_hash
    result = rescore_model(resumed, federation.settings["a"], "site", lambda _: None)
    assert result.counts.weights_hash == resumed.nodes["a"].baseline_hash


def test_site_check_names_what_a_job_would_refuse_or_leave_out(create_site, make_corpus, french_text):
    def check(*corpora, **keys):
        settings = create_site(*corpora, **keys).settings["a"]
        messages = check_corpora(settings.all_corpora, settings)
        return "\n".join(f"{level} {text}" for level, text in messages if level != "ok")

    assert not check(french_text, language="fr")
    assert check(french_text, language="de").startswith("FAIL")
    assert check(french_text | {"language": "de"}).startswith("note")
    assert "needs `language: fr`" in check(french_text)
    assert "FAIL The corpora are in different" in check(french_text, make_corpus(words=TEXTS["de"].split()))
    assert "the 4 test utterances in `pl`" in check(make_corpus("de"), make_corpus("pl", test=4))


def test_corpus_check_names_the_language_of_the_text(french_text, capsys):
    for language, has_note in (("de", True), ("fr", False)):
        assert main(["corpus", "check", str(french_text["path"]), "--language", language]) == 0
        assert ("The text is in `fr`" in capsys.readouterr().out) == has_note


def test_the_demo_takes_or_detects_each_sites_language(make_corpus, french_text):
    corpora = [Location(**french_text), Location(**make_corpus(words=TEXTS["pl"].split()))]
    job = make_tiny_job(language="de fr pl")
    for codes in ((), ("fr", "polish")):
        assert [item.language for item in assign_languages(job, corpora, codes, print)] == ["fr", "pl"]
    for codes, message in (
        (["fr"], "2 times"),
        (["pl", "fr"], "found `fr`"),
        (["fr", "ro"], "the job's, de"),
    ):
        with pytest.raises(UserError, match=message):
            assign_languages(job, corpora, codes, print)


def test_the_language_other_overlaps_every_language(federate, make_corpus):
    sites = [[make_corpus(code, 3, 1) for code in codes] for codes in (["de", "other"], [None], [None])]
    for corpus in (corpus for site in sites for corpus in site):
        for metadata in corpus["path"].glob("*/metadata.csv"):
            metadata.write_text(metadata.read_text().replace("ab 2", "ab"))  # `other` cannot spell a digit.
    federation = federate(sites)
    assert federation.run(make_tiny_job(language="de", rounds=1)).is_complete
    with pytest.raises(AwaitingApproval) as error:
        federation.run(make_tiny_job(language="other", letters="abcdefghijklmnopqrstuvwxyz", rounds=1))
    assert error.value.names == ["a", "b", "c"]
