"""`fedasr site rescore` and `errors`: audits that need the site's own audio or transcripts."""

from collections.abc import Collection
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, get_args

from fl_app.cli.lm import LmOptions
from fl_app.cli.parameters import KitArgument, RunArgument, check_range, declare_option
from fl_app.common.text_table import format_table
from fl_app.errors import RunError, UserError

if TYPE_CHECKING:
    from fl_app.federation.protocol.replies import EvaluationCounts
    from fl_app.scoring.error_counts import ErrorCounts

# In order of preference.
ScoredModel = Literal["federated", "personalised", "site", "pooled", "initial"]
ModelOption = Annotated[
    ScoredModel | None, declare_option("--model", "The model (default: the first of these that has a score).")
]


def _select_model(requested: ScoredModel | None, available: Collection[str], run_id: str) -> ScoredModel:
    for model in [requested] if requested else get_args(ScoredModel):
        if model in available:
            return model
    stored = ", ".join(available) or "none"
    raise UserError(f"This node has no {requested or 'stored'} score of {run_id}. It has: {stored}.")


def show_errors(
    kit_directory: KitArgument,
    run_name: RunArgument,
    model: ModelOption = None,
    row_count: Annotated[int, declare_option("--top N", "Number of entries in each list.")] = 10,
) -> None:
    """Show a model's worst utterances and most frequent errors.

    The output contains transcripts, and must not leave the site.
    """
    from fl_app.federation.host.run_store import find_run, list_stored_runs
    from fl_app.federation.site.error_analysis import format_error_analysis
    from fl_app.federation.site.hypothesis_store import read_hypotheses
    from fl_app.kit.startup_kit import Kit

    check_range("--top", row_count, 1)
    run = find_run(list_stored_runs(Kit.open(kit_directory, "site").load_site_settings().state_dir), run_name)
    hypotheses = read_hypotheses(run)
    print(format_error_analysis(hypotheses[_select_model(model, hypotheses, run.run_id)], row_count))


def rescore_run(
    kit_directory: KitArgument,
    run_name: RunArgument,
    *,
    model: ModelOption = None,
    report_path: Annotated[
        Path | None, declare_option("--report RUN_DIR", "The report to check (default: this site's copy).")
    ] = None,
    lm_options: LmOptions,
) -> None:
    """Recompute a signed score from the audio, and compare them.

    The exit status is 1 if they differ. With --lm, the score with that language model is also printed.
    """
    from fl_app.federation.host.run_store import find_run, list_stored_runs
    from fl_app.federation.protocol import ledger
    from fl_app.federation.protocol.run_record import Report
    from fl_app.federation.site.language_counts import score_language
    from fl_app.federation.site.rescore import COUNT_FIELDS, rescore_model
    from fl_app.kit.startup_kit import Kit
    from fl_app.lm.beam_search import BeamSearch
    from fl_app.report.bundle import ReportBundle

    lm_path = lm_options.lm_path
    lm_options.check_beam_options(has_lm=bool(lm_path))
    beam = lm_options.to_beam_settings()
    create_search = partial(BeamSearch, arpa=lm_path, settings=beam) if lm_path else None
    kit = Kit.open(kit_directory, "site")
    settings = kit.load_site_settings()
    run = find_run(list_stored_runs(settings.state_dir), run_name)
    reports = ReportBundle.read(report_path).reports if report_path else [Report.read(run.directory)]
    report = next((report for report in reports if report and report.job.run_id == run.run_id), None)
    if not report or kit.name not in report.nodes:
        raise UserError(f"Found no report of {run.run_id} that includes {kit.name}. Pass one with --report.")
    node = report.nodes[kit.name]
    scores = {name: score for name, score in node.models.items() if score}
    model = _select_model(model, scores, run.run_id)
    signed, result = scores[model], rescore_model(report, settings, model, lambda _: None, create_search)
    fingerprint = node.speech.test_fingerprint if node.speech else None

    labels = {field: field.replace("_", " ") for field in COUNT_FIELDS} | {"weights_hash": "weights"}
    pairs = {label: (getattr(signed, key), getattr(result.counts, key)) for key, label in labels.items()}
    for language, language_scores in node.languages.items():
        if score := language_scores.get(model):
            recounted = score_language(language, result.utterances)
            for field, count in score:
                pairs[f"{language}: {field.replace('_', ' ')}"] = (count, getattr(recounted, field))
    pairs["test set"] = (fingerprint, result.test_fingerprint)
    rows = [[name, *(str(value)[:12] for value in pair)] for name, pair in pairs.items()]
    print(format_table([[f"{model} model at {kit.name}", "signed", "recounted"], *rows]))
    if lm_path and result.lm_counts:
        print(_format_lm_comparison(result.counts, result.lm_counts, lm_path.name))
    claim = ledger.build_score_claim(report.job_hash, kit.name, fingerprint, signed)
    memberships = [item for item in report.rolls if item.is_signed_by_root(kit.root_certificate)]
    if not ledger.is_claim_signed(memberships, claim, signed.signature):
        raise RunError("The report's score does not bear this node's signature.")
    if mismatches := [name for name, (expected, actual) in pairs.items() if expected != actual]:
        raise RunError(f"The recount differs from the signed score in: {', '.join(mismatches)}.")
    print("\nThe recount from the audio equals the signed score.")


def _format_lm_comparison(greedy: "EvaluationCounts", with_lm: "ErrorCounts", lm_name: str) -> str:
    kinds = ("substitutions", "deletions", "insertions")
    columns = [[getattr(counts, kind) for kind in kinds] for counts in (greedy, with_lm)]
    rows = [
        ["", "greedy", f"with {lm_name}"],
        *([kind, *map(str, pair)] for kind, *pair in zip(kinds, *columns, strict=True)),
        ["WER", *(f"{sum(errors) / greedy.words:.1%}" if greedy.words else "-" for errors in columns)],
    ]
    return f"\n{format_table(rows)}\nThe score with the language model is not signed, stored or sent."
