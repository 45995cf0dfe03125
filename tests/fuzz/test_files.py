"""Reading a mutated user file either returns a valid result or raises UserError."""

from contextlib import suppress

import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from fl_app.common.yaml_config import load_settings
from fl_app.corpus.load import Corpus
from fl_app.corpus.validation import validate_corpus
from fl_app.errors import UserError
from fl_app.federation.host.config import ServerSettings, SiteSettings
from fl_app.federation.protocol.job import Job
from fl_app.lm.arpa_reader import read_arpa
from fl_app.lm.arpa_writer import save_arpa
from fl_app.lm.vocabulary_mapping import map_vocabulary
from fl_app.provisioning.project import Project
from fl_app.scoring.error_counts import count_errors
from fl_app.scoring.id_matching import match_hypotheses
from fl_app.scoring.transcript_files import read_hypotheses, read_references
from fl_app.text.keyword_list import read_keywords
from fl_app.text.normalise import LANGUAGES, normalise
from tests.corpus.files import format_json_lines, write_files
from tests.fuzz import samples
from tests.fuzz.mutation import configure_fuzzing, limit_resources, mutate_bytes, mutate_structure

SETTINGS = {
    Job: samples.JOB,
    SiteSettings: samples.SITE,
    ServerSettings: samples.SERVER,
    Project: samples.PROJECT,
}


@pytest.fixture(autouse=True)
def use_one_process(monkeypatch):
    monkeypatch.setattr("fl_app.common.process_pool.count_cores", lambda: 1)


def read_corpus(directory):
    corpus = Corpus(directory)
    ids = [row.id for row in corpus]
    summary = validate_corpus(corpus, "en", "", lambda items, total: items)
    assert len(set(ids)) == len(ids) == summary.utterances + len(summary.skipped)
    assert 0 <= summary.seconds <= 2 * summary.utterances
    return summary


def read_transcripts(path):
    references = read_references(path)
    assert all(references.texts)
    (other := path.with_name("other.txt")).write_text("a1.wav one\n")
    texts = [normalise(text, "en") for text in references.texts.values()]
    assert count_errors(texts, texts).errors == 0
    assert not texts or match_hypotheses(references, read_hypotheses(other)).keys() <= references.texts.keys()


def read_keyword_list(path):
    assert all(normalise(keyword, None) for keyword in read_keywords(path))


def read_model(path):
    model = map_vocabulary(read_arpa(path), frozenset("one"), path)
    for ngrams in model.orders:
        assert (ngrams.log10_probs <= 0).all()
        assert np.isfinite([ngrams.log10_probs, ngrams.log10_backoffs]).all()
    save_arpa(model, path.with_name("clean.arpa"))


def read_settings(path, model):
    settings = load_settings(path, model)
    if model is Job:  # Every site must parse the same job from its JSON.
        assert Job.model_validate_json(settings.model_dump_json()).hash == settings.hash


def check_property(read, path, valid_text, contents, example_count):
    path.write_bytes(valid_text.encode())
    read()

    @configure_fuzzing(example_count)
    @given(contents)
    def read_content(content):
        path.write_bytes(content)
        with limit_resources(), suppress(UserError):
            read()

    read_content()
    path.write_bytes(valid_text.encode())


@pytest.mark.parametrize("layout", samples.CORPORA)
def test_mutated_corpora(tmp_path, layout):
    files = samples.CORPORA[layout]
    assert not read_corpus(write_files(tmp_path, files)).skipped
    texts = {name: text for name, text in files.items() if isinstance(text, str)}
    for name, text in texts.items():
        contents = mutate_bytes(text)
        if record := samples.JSON_CORPORA.get(layout, {}).get(name):
            contents |= mutate_structure(record).map(lambda item: format_json_lines(item).encode())
        check_property(lambda: read_corpus(tmp_path), tmp_path / name, text, contents, 80 // len(texts))


@pytest.mark.parametrize(
    ("read", "name", "valid_text"),
    [
        *(pytest.param(read_transcripts, *item, id=item[0]) for item in samples.TRANSCRIPTS.items()),
        *(pytest.param(read_keyword_list, *item, id=item[0]) for item in samples.KEYWORDS.items()),
        pytest.param(read_model, "a.arpa", samples.ARPA, id="arpa"),
    ],
)
def test_mutated_files(tmp_path, read, name, valid_text):
    check_property(lambda: read(tmp_path / name), tmp_path / name, valid_text, mutate_bytes(valid_text), 150)


@pytest.mark.parametrize("model", SETTINGS)
def test_mutated_settings(tmp_path, model):
    path, valid_text = tmp_path / "a.yaml", SETTINGS[model]
    contents = mutate_bytes(valid_text) | mutate_structure(yaml.safe_load(valid_text)).map(
        lambda item: yaml.dump(item).encode()
    )
    check_property(lambda: read_settings(path, model), path, valid_text, contents, 150)


@configure_fuzzing(300)
@given(mutate_bytes(samples.TRANSCRIPTS["a.txt"]), st.sampled_from([None, *LANGUAGES]))
def test_normalisation_is_idempotent(content, language):
    with limit_resources():
        once = normalise(content.decode(errors="replace"), language)
        assert normalise(once, language) == once
