"""Verifies a run directory offline. Only the root's public key is used, so expiry has no effect."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from cryptography import x509
from safetensors import safe_open

from fl_app.errors import UserError, escape_unprintable
from fl_app.federation.protocol import ledger
from fl_app.federation.protocol.run_record import Report, ScoreRecord
from fl_app.kit.keys import compute_fingerprint
from fl_app.models.checkpoint import Checkpoint, CheckpointError, read_checkpoint
from fl_app.models.hashing import hash_checkpoint, hash_tensors
from fl_app.models.initialization import list_trainable_names
from fl_app.models.model_files import MODEL_SUFFIXES
from fl_app.models.peft_adapter import ADAPTER_DIRECTORY_NAME, read_adapter
from fl_app.report.bundle import ReportBundle, render_files
from fl_app.report.metrics import get_weights_hash

_MAX_LISTED_ERRORS = 20


@dataclass(frozen=True)
class VerificationResult:
    """The text to print, and the number of failed checks."""

    summary: str
    error_count: int


def verify_run(run_directory: Path, ca_file: Path) -> VerificationResult:
    """Check report.json, the rendered files and the model against the root certificate in `ca_file`."""
    try:
        root = x509.load_pem_x509_certificate(ca_file.read_bytes())
    except ValueError as error:
        raise UserError(
            f"{ca_file}: expected a certificate in PEM, such as a kit's startup/rootCA.pem."
        ) from error
    bundle = ReportBundle.read(run_directory)
    data_errors = list(find_data_errors(run_directory, bundle, root))
    lines = []
    if errors := [*data_errors, *find_rendering_errors(run_directory, bundle)]:
        # A name in a forged report could contain terminal escape sequences.
        lines += [f"FAILED {escape_unprintable(message)}" for message in errors[:_MAX_LISTED_ERRORS]]
        if not data_errors:
            lines.append("The signed data passed every check. Do not rely on the files named above.")
        return VerificationResult("\n".join(lines), len(errors))
    for report in bundle.reports:
        members = report.membership.list_nodes("site", "dummy") if report.membership else []
        signers = ", ".join(name for name in members if name in report.countersignatures)
        lines.append(f"Verified {report.run}: {len(report.rounds)} rounds, countersigned by {signers}.")
        if others := [name for name in members if name not in report.countersignatures]:
            lines.append(f"Not countersigned by {', '.join(others)}. Their scores, if any, are signed.")
    names = [Report.FILE, *render_files(bundle, run_directory), "model"]
    present = [name for name in names if (run_directory / name).exists()]
    lines.append(f"Checked: {', '.join(present)}.")
    if absent := [name for name in names if name not in present]:
        lines.append(f"Not here, so not checked: {', '.join(absent)}.")
    return VerificationResult("\n".join([*lines, f"Root: {compute_fingerprint(root.public_key())}"]), 0)


def find_data_errors(run_directory: Path, bundle: ReportBundle, root: x509.Certificate) -> Iterator[str]:
    """Yield each failed check of the signed data: report.json and the model."""
    is_joined = len(bundle.reports) > 1
    for report in bundle.reports:
        prefix = f"run {report.run}, " if is_joined else ""
        yield from (prefix + message for message in find_report_errors(report, root))
    actual, expected = json.loads((run_directory / Report.FILE).read_bytes()), bundle.to_json()
    yield from _find_json_differences(actual, expected, Report.FILE)
    for key in ("nodes", "rounds", "languages") if is_joined else ():  # No ledger covers these summaries.
        if actual.get(key, {} if key == "languages" else None) != expected[key]:
            yield f"{Report.FILE} > {key}: does not match the joined runs"
    if (run_directory / "model").exists():
        yield from _find_model_errors(run_directory / "model", bundle)


def find_rendering_errors(run_directory: Path, bundle: ReportBundle) -> Iterator[str]:
    """Yield an error for each HTML or CSV file that differs from this release's rendering.

    These files are not signed, so another release's rendering is indistinguishable from an edit.
    """
    installed = version("fedasr")
    cause = "It was edited, or another release of fedasr wrote it"
    if other_releases := sorted({report.fedasr_version for report in bundle.reports} - {installed}):
        cause = (
            f"It is from another release: fedasr {', '.join(other_releases)} made the run, and this is "
            f"{installed}, which cannot tell whether it was also edited"
        )
    for name, expected in render_files(bundle, run_directory).items():
        if (file := run_directory / name).exists() and (actual := file.read_bytes()) != expected:
            is_equal = map(bytes.__eq__, actual.splitlines(True), expected.splitlines(True), strict=False)
            yield (
                f"{name}, line {[*is_equal, False].index(False) + 1}: does not match {Report.FILE}. "
                f"{cause}. `fedasr report` renders it again"
            )


def find_report_errors(report: Report, root: x509.Certificate) -> Iterator[str]:
    """Yield each failed check of one run's ledger and signatures."""
    if not (report.finished and report.ledger):
        yield "ledger: " + ("this run has none" if report.finished else "the run has not finished")
        return
    if not report.membership or not all(signed.is_signed_by_root(root) for signed in report.rolls):
        yield "rolls: the nodes' keys are not certified by this root certificate"
        return

    is_signed = partial(ledger.is_claim_signed, report.rolls)
    if report.job.hash != report.job_hash:
        yield "job: its settings do not match `job_hash`"
    yield from ledger.find_errors(report)
    for location, name, score, weights_hash in _iter_scores(report):
        dataset = report.nodes[name].speech if name in report.nodes else None
        claim = ledger.build_score_claim(
            report.job_hash, name, dataset.test_fingerprint if dataset else None, score
        )
        if not score.signature:
            yield f"{location}: the scores have no signature, as in a run begun before scores were signed"
        elif not is_signed(claim, score.signature):
            yield f"{location}: the scores are not those that {name} signed"
        elif score.weights_hash != weights_hash:
            yield f"{location}: these are the scores of another model"
    for name, node in report.nodes.items():
        if node.assessed and not (
            node.speech
            and is_signed(
                ledger.build_comparison_claim(report.job_hash, name, node.speech, node.assessed.findings),
                node.assessed.signature,
            )
        ):
            yield f"node {name}: its sizes, intervals or groups are not those that it signed"
    for name, signature in report.countersignatures.items():
        if not is_signed(ledger.build_head_claim(report, name), signature):
            yield f"ledger, after {report.ledger[-1].part}: this is not the head that {name} countersigned"
    # Counted on the root-signed list. With `report.nodes`, one site could remove the others and sign alone.
    sites = report.membership.list_nodes("site")
    if 2 * len(unsigned := [name for name in sites if name not in report.countersignatures]) >= len(sites):
        yield (
            f"ledger: expected most sites' countersignatures, and found none from {', '.join(unsigned)}. "
            "Submitting the job again while they are connected adds them"
        )


def _iter_scores(report: Report) -> Iterator[tuple[str, str, ScoreRecord, str | None]]:
    """Yield (location in the report, node, score, expected weights hash) for every score."""
    for record in report.rounds:
        for name, score in record.scores.items():
            yield f"round {record.round}, node {name}", name, score, record.weights_hash
    for name, node in report.nodes.items():
        for model, result in node.models.items():
            if result:
                yield f"node {name}, {model} model", name, result, get_weights_hash(report, model, name)
        for owner, score in node.site_models.items():
            yield f"node {name}, model of {owner}", name, score, get_weights_hash(report, "site", owner)


def _find_json_differences(actual: Any, expected: Any, location: str) -> Iterator[str]:
    """Yield the errors that parsing ignores: a wrong derived value, or an unknown field."""
    if isinstance(actual, dict) and isinstance(expected, dict):
        for key, value in actual.items():
            if key in expected:
                yield from _find_json_differences(value, expected[key], f"{location} > {key}")
            else:
                yield f"{location} > {key}: a report has no such field"
    elif isinstance(actual, list) and isinstance(expected, list) and len(actual) == len(expected):
        for index, pair in enumerate(zip(actual, expected, strict=True)):
            yield from _find_json_differences(*pair, f"{location} > {index}")
    elif actual != expected:
        yield f"{location}: expected {expected!r:.60}, found {actual!r:.60}"


def _find_model_errors(directory: Path, bundle: ReportBundle) -> Iterator[str]:
    try:
        checkpoint = read_checkpoint(directory)
    except CheckpointError as error:
        yield f"model: {error}"
        return
    model_hash = hash_checkpoint(checkpoint)
    report = next((report for report in bundle.reports if report.model_hash == model_hash), None)
    if not (report and report.job.main_model):
        yield "model: it is not the model that the run produced"
        return
    scored_hash = get_weights_hash(report, report.job.main_model, "")
    try:
        if _hash_trained_tensors(directory, checkpoint, report) != scored_hash:
            yield "model: it is not the model that the nodes scored"
    except CheckpointError as error:
        yield f"model: {error}"
    if not _has_canonical_tensors(directory / "model.safetensors", checkpoint):
        yield "model/model.safetensors: its tensors have other names or types than the run wrote"
    json_files = checkpoint.to_json_files()
    for path in sorted(directory.iterdir()):
        # transformers would also read an additional file, which could override these.
        if path.suffix in MODEL_SUFFIXES and path.name not in (*json_files, "model.safetensors"):
            yield f"model/{path.name}: the run wrote no such file"
    for name, content in json_files.items():
        if not (directory / name).exists() or json.loads((directory / name).read_bytes()) != content:
            yield f"model/{name}: it is not the file that the run wrote"


def _hash_trained_tensors(directory: Path, checkpoint: Checkpoint, report: Report) -> str:
    if report.job.training.lora_rank:
        return hash_tensors(read_adapter(directory / ADAPTER_DIRECTORY_NAME))
    return hash_tensors(checkpoint.tensors, list_trainable_names(checkpoint, report.job.training.layers))


def _has_canonical_tensors(file: Path, checkpoint: Checkpoint) -> bool:
    """`read_checkpoint` normalises names and types, which would hide a second tensor under an alias."""
    if not file.exists():
        return False
    with safe_open(file, "np") as stored:
        dtypes = {name: stored.get_slice(name).get_dtype() for name in stored.keys()}  # noqa: SIM118
    # The model hash covers the types of integer tensors, such as BatchNorm's counters.
    float_names = [name for name, tensor in checkpoint.tensors.items() if tensor.dtype.kind == "f"]
    return dtypes.keys() == checkpoint.tensors.keys() and all(dtypes[name] == "F32" for name in float_names)
