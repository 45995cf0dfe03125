"""Each way of tampering with a run's directory fails `fedasr verify`, with the location named."""

import json
import random
import shutil
from datetime import datetime
from pathlib import Path

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.serialization import Encoding

from fl_app.cli.main import main
from fl_app.federation.protocol import ledger
from fl_app.federation.protocol.run_record import Report
from fl_app.federation.protocol.signatures import sign_message
from fl_app.models.checkpoint import read_checkpoint, write_tensors
from fl_app.models.hashing import hash_checkpoint
from tests.federation.harness import get_private_key


def edit_report(directory, mutate):
    content = json.loads((directory / "report.json").read_text())
    mutate(content)
    (directory / "report.json").write_text(json.dumps(content))


def forge_report(directory, mutate, signers=()):
    """Apply `mutate`, rebuild the ledger, countersign it as `signers`, and render the files again."""
    report = Report.read(directory)
    mutate(report)
    signatures, report.ledger = report.countersignatures, []
    ledger.append_entries(report, with_results=True)
    forged = {
        name: sign_message(get_private_key(name), ledger.build_head_claim(report, name)) for name in signers
    }
    report.countersignatures = forged or signatures
    report.write(directory)
    assert main(["report", str(directory)]) == 0


def write_certificate(directory, key_name, year):
    key, name = get_private_key(key_name), x509.Name.from_rfc4514_string("CN=root")
    builder = x509.CertificateBuilder(
        name, name, key.public_key(), 1, datetime(2001, 1, 1), datetime(year, 1, 1)
    )
    (directory / "ca.pem").write_bytes(builder.sign(key, hashes.SHA256()).public_bytes(Encoding.PEM))
    return directory / "ca.pem"


def test_a_run_verifies_without_its_model_and_after_expiry(run_directory, verify, tmp_path):
    status, text = verify(run_directory)
    assert status == 0 and "3 rounds, countersigned by north" in text and "Not" not in text
    shutil.rmtree(run_directory / "model")
    status, text = verify(run_directory, write_certificate(tmp_path, "root", 2002))
    assert status == 0 and "not checked: model" in text


def test_another_root_is_rejected(run_directory, verify, tmp_path):
    status, text = verify(run_directory, write_certificate(tmp_path, "server", 2099))
    assert status == 1 and "not certified by this root" in text
    assert verify(run_directory, run_directory / "report.json")[0] == 2


def get_north(content):
    return content["nodes"]["north"]


@pytest.mark.parametrize(
    ("mutate", "location"),
    [
        (
            lambda data: get_north(data)["models"]["pooled"].update(deletions=999),
            "node north, pooled model: the scores",
        ),
        (lambda data: get_north(data)["models"]["site"].update(wer=0.123), "north > models > site > wer"),
        (lambda data: data["rounds"][1]["scores"]["dummy"].update(words=999), "round 2, node dummy"),
        (lambda data: data["rounds"][0]["roster"]["north"].update(share=0.9), "round 1: it differs"),
        (
            lambda data: get_north(data)["assessed"]["findings"]["differences"][0].update(high=-1),
            "node north: its sizes",
        ),
        (lambda data: get_north(data)["speech"]["test"].update(seconds=9999), "node north: its sizes"),
        (lambda data: data["job"].update(equivalence_margin=50), "job: its settings"),
        (lambda data: data["rounds"].pop(1), "round 2: it is in the ledger, and missing"),
        (lambda data: data["rounds"].pop(), "round 3: it is in the ledger, and missing"),
        (lambda data: data["rounds"].reverse(), "round 3: expected round 1 at this index"),
        (lambda data: data["nodes"].pop("dummy"), "node dummy: it is in the ledger"),
        (lambda data: (data["rounds"].pop(1), data["ledger"].pop(2)), "ledger entry 3 (round 3)"),
        (
            lambda data: (data["rounds"].pop(), data.update(ledger=data["ledger"][:3])),
            "ledger, after round 2",
        ),
        (lambda data: data.update(countersignatures={}), "most sites' countersignatures"),
        (lambda data: data.update(ledger=[]), "this run has none"),
        (lambda data: data.update(verdict="all is well"), "verdict: a report has no such field"),
    ],
)
def test_an_edit_is_detected_and_located(run_directory, verify, mutate, location):
    edit_report(run_directory, mutate)
    status, text = verify(run_directory)
    assert status == 1 and location in text


def iter_leaf_paths(content, path=()):
    if isinstance(content, dict | list):
        for key in content if isinstance(content, dict) else range(len(content)):
            yield from iter_leaf_paths(content[key], (*path, key))
    else:
        yield path


def test_no_value_of_the_report_can_change_undetected(finished_run, verify, tmp_path):
    text = (finished_run / "report.json").read_text()
    paths = list(iter_leaf_paths(json.loads(text)))
    random.Random(0).shuffle(paths)
    # One of each kind: the same field of another round or node is checked by the same code.
    for path in {(path[0], len(path), path[-1]): path for path in paths}.values():
        parent = content = json.loads(text)
        for key in path[:-1]:
            parent = parent[key]
        old = parent[path[-1]]
        is_text = isinstance(old, str)
        parent[path[-1]] = (
            old[:-1] + "01"[old[-1:] == "0"]
            if is_text
            else not old
            if isinstance(old, bool)
            else (old or 0) + 1
        )
        (tmp_path / "report.json").write_text(json.dumps(content))
        assert verify(tmp_path)[0] in (1, 2), path


def test_a_rebuilt_ledger_lacks_the_countersignatures(run_directory, verify):
    forge_report(run_directory, lambda report: report.warnings.append("All is well."))
    assert "not the head that north countersigned" in verify(run_directory)[1]
    forge_report(run_directory, lambda _: None, signers=["north", "dummy"])
    status, text = verify(run_directory)
    assert status == 1 and "found none from" in text


def test_even_all_nodes_countersigning_cannot_swap_two_models_scores(run_directory, verify):
    def swap_scores(report):
        models = report.nodes["north"].models
        models["federated"], models["pooled"] = models["pooled"], models["federated"]

    forge_report(run_directory, swap_scores, signers=list(Report.read(run_directory).nodes))
    assert "node north, federated model: these are the scores of another model" in verify(run_directory)[1]


def test_a_node_that_was_offline_at_the_end_is_named_but_not_an_error(run_directory, verify):
    edit_report(run_directory, lambda content: content["countersignatures"].pop("dummy"))
    main(["report", str(run_directory)])
    status, text = verify(run_directory)
    assert status == 0 and "Not countersigned by dummy" in text
    assert not Report.read(run_directory).is_complete


def test_a_swapped_or_altered_model_is_detected(run_directory, verify):
    model = run_directory / "model"
    checkpoint = read_checkpoint(model)
    settings = model / "tokenizer_config.json"
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"do_lower_case": True}))
    (model / "special_tokens_map.json").write_text("{}")
    text = verify(run_directory)[1]
    assert "model/tokenizer_config.json" in text and "model/special_tokens_map.json" in text
    name = next(name for name in checkpoint.tensors if "feature_extractor" in name)
    checkpoint.tensors[name] = checkpoint.tensors[name] + 1
    checkpoint.save(model)
    assert "model: it is not the model that the run produced" in verify(run_directory)[1]


@pytest.mark.parametrize("name", ["report.html", "report.csv"])
def test_an_edited_html_or_csv_file_is_reported_with_its_line(run_directory, verify, name):
    lines = (run_directory / name).read_bytes().splitlines(keepends=True)
    number = next(index for index, line in enumerate(lines) if b"north" in line)
    lines[number] = lines[number].replace(b"north", b"south")
    (run_directory / name).write_bytes(b"".join(lines))
    status, text = verify(run_directory)
    assert status == 1 and f"{name}, line {number + 1}:" in text


@pytest.mark.parametrize("text", ["", "[]", "{}", '{"run": 1, "run": 2}', "[" * 100_000, '{"runs": []}'])
def test_a_damaged_report_gets_one_message(tmp_path, verify, text):
    (tmp_path / "report.json").write_text(text)
    status, message = verify(tmp_path)
    assert status == 2 and "report.json" in message and message.count("\n") == 1


def test_a_released_report_without_a_ledger_opens_without_loss(tmp_path, verify):
    released = Path(__file__).parents[1] / "released" / "1"
    assert main(["report", str(released), "--out", str(tmp_path / "out")]) == 0
    old, new = (
        json.loads((directory / "report.json").read_text()) for directory in (released, tmp_path / "out")
    )
    for path in iter_leaf_paths(old):
        before, after = old, new
        for key in path:
            before, after = before[key], after[key]
        assert before == after
    status, text = verify(tmp_path / "out")
    assert status == 1 and "this run has none" in text


def test_one_site_cannot_drop_the_others_and_sign_alone(run_directory, verify):
    def keep_only_north(report):
        report.nodes = {"north": report.nodes["north"]}
        for record in report.rounds:
            record.scores = {"north": record.scores["north"]}

    forge_report(run_directory, keep_only_north, signers=["north"])
    status, text = verify(run_directory)
    assert status == 1 and "most sites' countersignatures" in text


def test_a_tensor_under_an_alias_is_detected(run_directory, verify):
    tensors = read_checkpoint(run_directory / "model").tensors
    name = "encoder.layers.0.attention.q_proj.weight"
    hidden = {name: 0 * tensors[f"wav2vec2.{name}"].astype("f8")}
    write_tensors(run_directory / "model" / "model.safetensors", tensors | hidden)
    status, text = verify(run_directory)
    assert status == 1 and "other names or types" in text


def test_the_model_must_be_the_one_that_was_scored(run_directory, verify):
    checkpoint = read_checkpoint(run_directory / "model")
    checkpoint.tensors["lm_head.bias"] = checkpoint.tensors["lm_head.bias"] + 1
    checkpoint.save(run_directory / "model")
    all_nodes = list(Report.read(run_directory).nodes)
    forge_report(
        run_directory, lambda report: setattr(report, "model_hash", hash_checkpoint(checkpoint)), all_nodes
    )
    assert "not the model that the nodes scored" in verify(run_directory)[1]


def test_a_report_saved_again_with_other_spacing_verifies(finished_run, verify, tmp_path):
    content = json.loads((finished_run / "report.json").read_text())
    (tmp_path / "report.json").write_text(json.dumps(content), encoding="utf-8-sig")
    assert verify(tmp_path)[0] == 0
