import re

import pytest
import yaml

from fl_app.common.files import get_package_data_path
from fl_app.common.yaml_config import list_keys, load_settings
from fl_app.errors import UserError
from fl_app.federation.host.config import ServerSettings, SiteSettings
from fl_app.federation.protocol.job import Job
from fl_app.provisioning.project import Project

VALID_JOB = (
    "name: a\nlanguage: en\ntrains: [federated, site]\ntraining:\n  learning_rate: 0.00005\n  layers: all\n"
)


@pytest.fixture
def load(tmp_path):
    def load_content(content, model=Job):
        (tmp_path / "file.yaml").write_bytes(content.encode() if isinstance(content, str) else content)
        return load_settings(tmp_path / "file.yaml", model)

    return load_content


def test_the_reference_recipe_and_its_baselines_differ_only_in_what_they_train():
    jobs = {file.stem: load_settings(file, Job) for file in get_package_data_path("jobs").glob("*.yaml")}
    reference, recipe = jobs["reference"], jobs["reference"].training
    assert (reference.model, reference.rounds, reference.trains) == (
        "facebook/wav2vec2-xls-r-300m",
        10,
        ("federated",),
    )
    assert (recipe.layers, recipe.epochs, recipe.batch_utterances, recipe.learning_rate) == (
        "all",
        5,
        32,
        5e-5,
    )
    for model in ("site", "pooled"):
        assert jobs[f"baseline-{model}"] == reference.model_copy(
            update={"name": f"baseline-{model}", "trains": (model,)}
        )


def test_the_packaged_host_settings_use_the_defaults():
    for file, model in (("client/site.yaml", SiteSettings), ("server/server.yaml", ServerSettings)):
        assert load_settings(get_package_data_path(file), model).model_dump(exclude_defaults=True).keys() == {
            "models",
            "state_dir",
        }


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("rouns: 3", "line 7: unknown key `rouns`. Did you mean `rounds`?"),
        ("Rounds: 3", "Did you mean `rounds`?"),
        ("epochs: 3", "It belongs in another section: `training.epochs` or `personalisation.epochs`."),
        ("  learning-rate: 1", "Did you mean `training.learning_rate`?"),
        ("  lr: 1", "Did you mean `training.learning_rate`?"),
        ("  lora: 8", "Did you mean `training.lora_rank`?"),
        ("  batch_size: 1", "Did you mean `training.batch_utterances`?"),
        ("xyzzy: 1", "Known keys: format, name, model"),
        ("name: b", "line 7: `name` is given twice"),
        ("rounds: many", "line 7: `rounds`: expected a whole number; found 'many'."),
        ("  epochs: 0,3", "found '0,3'"),
        ("  epochs: .inf", "finite"),
        ("\tepochs: 1", "Indent with spaces"),
        ("model: /srv/model", "expected a hub id"),
        ("model: a/../b", "expected a hub id"),
        ("letters: a|b", "expected only letters"),
        ("min_sites: 2", "a masked sum needs 3 sites"),
        ("format: 2", "`format`"),
        ("rounds: yes", "expected a value other than yes, no, true or false"),
        ("rounds:\u00a03\nseed: 1", "no-break spaces"),
        ("x: " + "[" * 100_000, "line 7: expected at most 10 levels"),
        ("x: [&a0 [x]" + "".join(f", &a{n + 1} [*a{n}, *a{n}]" for n in range(99)) + "]", "10 aliases"),
        ("#" * 300_000, "the limit"),
    ],
    ids=lambda value: value[:20],
)
def test_an_error_names_the_file_and_the_problem(load, line, message):
    with pytest.raises(UserError) as error:
        load(VALID_JOB + line)
    assert "file.yaml" in str(error.value) and message in str(error.value)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("".join(f"key{index}: 1\n" for index in range(2000)), "the first 20 of 2,000 problems"),
        (f"data: {{{', '.join(f'key{index}' for index in range(2000))}}}", "the first 20 of 2,000 problems"),
        ("min_sites: 3\n? " + "x" * 50_000 + "\n: 1", "unknown key `xxx"),
        (("? " + "x" * 50_000 + "\n: 1\n") * 2, "is given twice"),
        ("rounds: *" + "x" * 50_000, "undefined alias"),
        ("rounds: !!float " + "x" * 50_000, "not valid YAML"),
        ('"' + r"\e[2J\n" * 50 + '": 1', r"unknown key `\x1b[2J\n"),
    ],
    ids=["keys", "nested keys", "long key", "repeated key", "alias", "tag", "control characters"],
)
def test_the_message_is_bounded(load, tmp_path, content, expected):
    with pytest.raises(UserError) as error:
        load(VALID_JOB + content)
    lines = str(error.value).replace(str(tmp_path), "").splitlines()
    assert expected in lines[-1]
    assert len(lines) <= 21 and all(len(line) < 600 and line.isprintable() for line in lines)


@pytest.mark.parametrize(
    ("line", "section_keys"),
    [
        ("  adapter: 8", "layers, epochs"),
        ("  seeds: 8", "layers, epochs"),
        ("  max_tokens: 8", "layers, epochs"),
        ("lora: 8", "format, name"),
        ("epoch: 8", "format, name"),
    ],
)
def test_only_similar_keys_of_the_same_section_are_suggested(load, line, section_keys):
    with pytest.raises(UserError, match=f"unknown key `[a-z_.]+`. Known keys: {section_keys}"):
        load(VALID_JOB + line)


@pytest.mark.parametrize(
    ("model", "content", "message"),
    [
        (Job, "trains: []", "`trains`: expected a list of 1 or more entries; found []."),
        (Job, "trains: 3", "`trains`: expected a list, such as [a, b]; found 3."),
        (Job, "updates: x", "`updates`: expected 'ring' or 'fp32'; found 'x'."),
        (Job, "rounds: 1.5", "`rounds`: expected a whole number; found 1.5."),
        (Job, "rounds: 0", "`rounds`: expected at least 1; found 0."),
        (Job, "rounds: 1001", "`rounds`: expected at most 1000; found 1001."),
        (Job, "training: {epochs: 0}", "`training.epochs`: expected a number above 0; found 0."),
        (Job, "training: {dropout: 1}", "`training.dropout`: expected a number below 1; found 1."),
        (Job, "training: 3", "`training`: expected a section of `key: value` lines; found 3."),
        (Job, "3: 3", "file.yaml: expected a key name; found 3."),
        (
            SiteSettings,
            "require_approval: maybe",
            "`require_approval`: expected true or false; found 'maybe'.",
        ),
        (SiteSettings, "state_dir: [a]", "`state_dir`: expected a path; found ['a']."),
        (SiteSettings, "accents:\n- a\n- ''", "line 3: `accents`: expected 1 or more characters; found ''."),
        (SiteSettings, "models: [{name: a, sha256: b}]", "expression ^[0-9a-fA-F]{64}$; found 'b'."),
    ],
)
def test_a_validation_error_names_the_expected_and_the_actual_value(load, model, content, message):
    with pytest.raises(UserError, match=re.escape(message)):
        load(content, model)


INVALID_VALUES = [
    -1,
    0,
    1.5,
    2**70,
    float("inf"),
    "",
    "x" * 99,
    "9" * 5000,
    "\ud800",
    b"\xff",
    [],
    [[]],
    {1: 2},
]
PYDANTIC_WORDING = re.compile("should|after validation|Input|Tuple|unable to|Unable to|valid (string|path)")


@pytest.mark.parametrize("model", [Job, SiteSettings, ServerSettings, Project])
def test_no_key_gives_the_wording_of_pydantic(load, model):
    messages = []
    for key in list_keys(model):
        for value in INVALID_VALUES:
            for name in reversed(key[1:]):
                value = {name: value}
            is_list_entry = len(key) > 1 and key[0] in ("participants", "models", "corpora")
            try:
                load(yaml.safe_dump({key[0]: [value] if is_list_entry else value}), model)
            except UserError as error:
                messages += str(error).splitlines()
    assert len(messages) > len(INVALID_VALUES)
    assert list(filter(PYDANTIC_WORDING.search, messages)) == []


def test_all_problems_are_listed_at_once(load):
    with pytest.raises(UserError) as error:
        load("corpus: x\nmodels:\n  - name: m\n    foldr: y\n", SiteSettings)
    assert "Did you mean `corpora`?" in str(error.value) and "Did you mean `models.folder`?" in str(
        error.value
    )


@pytest.mark.parametrize(
    "content",
    [
        VALID_JOB.replace("\n", "\r\n").encode("utf-8-sig"),
        VALID_JOB.encode("utf-16"),
        VALID_JOB.replace("0.00005", "5e-5"),
        VALID_JOB.replace("en\n", "EN\n")
        .replace("all", "All")
        .replace("[federated, site]", "Federated, site"),
        f"# A job\n---\n\n{VALID_JOB}data:\n  # max_train_minutes: 3\nrounds: '10'\nformat: '1'\n",
    ],
)
def test_equivalent_spellings_and_encodings_give_the_same_job(load, content):
    assert load(content).hash == load(VALID_JOB).hash


def test_a_corpus_may_name_its_layout_and_must_not_contain_the_cache(load):
    corpora = load("corpora:\n- a\n- {path: b, layout: SRT, encoding: cp1252}\n", SiteSettings).all_corpora
    assert [(corpus.path.name, corpus.layout, corpus.encoding) for corpus in corpora] == [
        ("a", None, None),
        ("b", "srt", "cp1252"),
    ]
    for text, message in [
        ("corpora: {path: a, layuot: srt}", "Did you mean `corpora.layout`"),
        ("corpora: {path: a, encoding: ansi1}", "such as cp1252"),
        ("corpora: a\ncache_dir: a/cache", "`cache_dir` lies inside the corpus"),
    ]:
        with pytest.raises(UserError, match=message):
            load(text, SiteSettings)


def test_paths_are_relative_to_the_file_and_one_corpus_needs_no_list(load, tmp_path):
    settings = load("role: Site\ncorpora: speech\nmodels: facebook/x\n", SiteSettings)
    assert [corpus.path for corpus in settings.all_corpora] == [tmp_path / "speech"]
    assert settings.state_dir == tmp_path.parent / "state"
    assert settings.models[0].name == "facebook/x"


def test_a_list_with_an_invalid_entry_is_not_reported_as_empty(tmp_path):
    (file := tmp_path / "job.yaml").write_text("name: a\nlanguage: en\ntrains: [federal]\n")
    with pytest.raises(UserError, match="found 'federal'") as error:
        load_settings(file, Job)
    assert "or more entries" not in str(error.value)
