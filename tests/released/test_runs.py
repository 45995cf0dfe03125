"""Runs and jobs of fedasr 0.1.0 verify, export, recount, resume and start new jobs."""

import json
from types import SimpleNamespace

import pytest
from pydantic import BaseModel

from fl_app.cli.main import main
from fl_app.common.json_record import dump_for_hash
from fl_app.common.yaml_config import load_settings
from fl_app.federation.host.run_store import list_stored_runs
from fl_app.federation.protocol import ledger
from fl_app.federation.protocol.job import DataLimits, Job, Personalisation
from fl_app.federation.protocol.replies import DatasetSummary, EvaluationCounts
from fl_app.federation.protocol.run_record import Report, RoundRecord
from fl_app.federation.protocol.run_status import RunStatus
from fl_app.federation.site.audit_log import RunSources
from fl_app.federation.site.hypothesis_store import read_hypotheses
from fl_app.flare.job_definition import JobValidator, decode_job
from fl_app.flare.server.presence import Presence
from fl_app.kit.startup_kit import Kit
from fl_app.report import bundle
from fl_app.training.recipe import Recipe
from tests.federation.harness import Federation, get_root_certificate, make_tiny_job

JOB_NAMES = ["finished", "unfinished", "minimal", "reference", "cpu"]


@pytest.fixture
def run_command(capsys):
    def run(*arguments):
        capsys.readouterr()
        return main(list(map(str, arguments))), "".join(capsys.readouterr())

    return run


@pytest.fixture
def verify(released, run_command):
    return lambda directory=released / "run": run_command(
        "verify", directory, "--ca", released / "rootCA.pem"
    )


@pytest.fixture
def federation(released, monkeypatch):
    """The released hosts, under the current default policy. A node's name stands for its kit."""
    corpora = released / "corpora"
    federation = Federation(
        released / "state",
        released / "initial-model",
        [corpora / name for name in "abc"],
        dummy=corpora / "dummy",
        pooled=True,
        default_policy=True,
    )
    federation.membership = Report.read(released / "run").rolls[0]

    def open_kit(path, kind):
        return SimpleNamespace(
            name=path.name,
            root_certificate=get_root_certificate(),
            load_site_settings=lambda: federation.settings[path.name],
        )

    monkeypatch.setattr(Kit, "open", open_kit)
    return federation


def change_default(monkeypatch, model, name, value, *containers):
    """Simulate a later release in which `model` has another default for `name`."""
    monkeypatch.setattr(model.model_fields[name], "default", value)
    for rebuilt in (model, *containers):
        rebuilt.model_rebuild(force=True)


@pytest.fixture
def changed_defaults():
    models = (Recipe, DataLimits, Personalisation, Job, RoundRecord, Report)
    with pytest.MonkeyPatch.context() as patch:
        change_default(patch, Recipe, "epochs", 8)
        change_default(patch, Recipe, "layers", 1)
        change_default(patch, Job, "rounds", 4)
        change_default(patch, Report, "finished", True, *models)
        assert Recipe().epochs == 8
        yield
    for model in models:
        model.model_rebuild(force=True)


def test_the_run_verifies(verify):
    status, output = verify()
    assert status == 0 and "Checked: report.json, report.html" in output and "model" in output


def test_the_run_verifies_after_classes_are_renamed_and_defaults_change(
    verify, changed_defaults, renamed_classes
):
    assert verify()[0] == 0


def test_a_page_of_another_release_is_named_and_never_passed(released, verify, run_command, monkeypatch):
    render_page = bundle.render_html_report
    monkeypatch.setattr(
        bundle, "render_html_report", lambda metrics: render_page(metrics).replace("<h2>", "<h2 class='new'>")
    )
    status, output = verify()
    assert status == 1 and "report.html" in output and "from another release: fedasr 0.1.0" in output
    assert "The signed data passed every check" in output and "Verified" not in output
    assert run_command("report", released / "run")[0] == verify()[0] == 0


@pytest.mark.parametrize(
    ("name", "old", "new"), [("report.html", "21.7", "11.7"), ("report.json", '"words": 23', '"words": 24')]
)
def test_an_edited_file_fails(released, verify, name, old, new):
    file = released / "run" / name
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new, 1))
    status, output = verify()
    assert status == 1 and ("The signed data passed" in output) == (name == "report.html")


@pytest.mark.parametrize("name", JOB_NAMES)
def test_a_job_keeps_its_hash_and_values_when_defaults_change(released, changed_defaults, name):
    directory = released / "job-folders" / name
    assert JobValidator().validate(str(directory / "app")) == ("", {})
    config = json.loads((directory / "app/config/config_fed_server.json").read_text())
    job = decode_job(config["workflows"][0]["args"]["job"])
    assert job == load_settings(released / "jobs" / f"{name}.yaml", Job)
    assert job.run_id == json.loads((directory / "meta.json").read_text())["name"]
    if name == "minimal":
        assert (job.rounds, job.training.epochs, job.training.layers) == (10, 5, "all")


def list_hashed_models(model):
    yield model
    for field in model.model_fields.values():
        annotations = [field.annotation]
        while annotations:
            annotation = annotations.pop()
            annotations += getattr(annotation, "__args__", ())
            if isinstance(annotation, type) and issubclass(annotation, BaseModel):
                yield from list_hashed_models(annotation)


@pytest.mark.parametrize(
    "model", sorted({*list_hashed_models(Report), DatasetSummary, EvaluationCounts}, key=str)
)
def test_every_optional_field_has_a_stored_default_equal_to_its_own(model):
    """A field without one would enter the hashes of stored records when they are read."""
    optional = {name for name, field in model.model_fields.items() if not field.is_required()}
    assert getattr(model, "STORED_DEFAULTS", {}).keys() == optional
    assert dump_for_hash(model.model_construct(), include=optional, warnings=False) == {}


def test_a_site_exports_the_same_model_as_the_server(released, federation, run_command, tmp_path):
    assert run_command("site", "export", "b", "finished", "--out", tmp_path / "model")[0] == 0
    for file in (released / "run/model").iterdir():
        assert (tmp_path / "model" / file.name).read_bytes() == file.read_bytes()


@pytest.mark.parametrize(
    ("node", "model"), [("a", "federated"), ("b", "personalised"), ("c", "site"), ("dummy", "federated")]
)
def test_a_node_recomputes_its_score_with_the_runs_normaliser(federation, run_command, node, model):
    status, output = run_command("site", "rescore", node, "finished", "--model", model)
    assert status == 0 and "equals the signed score" in output


def test_the_unfinished_run_resumes_and_verifies(released, federation, verify, run_command, tmp_path):
    job = load_settings(released / "jobs/unfinished.yaml", Job)
    before = Report.read(federation.get_store("server", job).directory)
    federation.update_settings("a", max_unapproved_jobs=0)  # Resuming is not a new job.
    report = federation.run(job)
    assert report.is_complete and report.rounds[:2] == before.rounds
    assert not any("checkpoint" in warning for warning in report.warnings)
    assert report.normaliser_version == 1 and [record.outcome for record in report.rounds] == ["kept"] * 4
    report.write(tmp_path / "resumed")
    assert verify(tmp_path / "resumed")[0] == 0
    assert run_command("site", "rescore", "a", "unfinished")[0] == 0


def test_a_new_job_starts_from_the_runs_model(released, federation):
    report = federation.run(make_tiny_job(name="next", model="run:finished", rounds=1))
    assert report.is_complete and not list(ledger.find_errors(report))
    assert report.nodes["a"].models["initial"].wer < 0.5


def test_each_record_of_a_host_opens(released, run_command, federation):
    assert Presence.read(released / "state/server").beating == ["a", "b", "c", "dummy"]
    states = {RunStatus.read(run.directory).state for run in list_stored_runs(released / "state/server")}
    assert states == {"finished", "running"}
    for run in list_stored_runs(released / "state/a"):
        assert RunSources.read(run.directory).corpora and len(read_hypotheses(run)["initial"].lines) == 10
    assert "said -> heard" in run_command("site", "errors", "a", "finished")[1]
