"""The HTML report's sentences, for a reader with no machine learning background.

Rewording a sentence makes `fedasr verify` reject the stored pages that contain it.
"""

from collections import Counter

from fl_app.federation.protocol.replies import ModelName
from fl_app.report.metrics import MODEL_LABELS, NodeMetrics, ReportMetrics

MODEL_DESCRIPTIONS: dict[ModelName, str] = {
    "initial": "the model that the run began from",
    "federated": "trained together, while all speech stayed at its site",
    "personalised": "the federated model, trained a little further by each site on its own speech",
    "site": "each site training alone on its own speech",
    "pooled": "centralized, with everyone’s speech in one place",
}
_BASELINE_NAMES: dict[ModelName, str] = {"pooled": "centralized training", "site": "site-only training"}
_MAX_HEADLINE_NAMES = 5


def list_trained_baselines(metrics: ReportMetrics) -> list[ModelName]:
    """Return the baselines other than the initial model."""
    return [model for model in metrics.baselines if model != "initial"]


def is_score_expected(node: NodeMetrics, model: ModelName) -> bool:
    """Return False for the models that the dummy node would have to train itself."""
    return node.role == "site" or model not in ("site", "personalised")


def build_headlines(metrics: ReportMetrics) -> list[str]:
    """Return the main conclusion, followed by the supporting ones."""
    if "federated" not in metrics.models:
        return ["No federated model was trained, so this report gives no verdict."]
    if not any(node.comparisons for node in metrics.nodes.values()):
        if metrics.main_report.finished:
            return ["Scores are missing, so this report gives no verdict."]
        return ["The run has not finished, so there is no verdict yet."]
    return [_describe_verdicts(metrics, model) for model in list_trained_baselines(metrics)] or [
        "No centralized model was trained, so this report cannot say whether federation did as well.",
        _describe_verdicts(metrics, "initial"),
    ]


def _describe_verdicts(metrics: ReportMetrics, model: ModelName) -> str:
    nodes = {name: node for name, node in metrics.nodes.items() if is_score_expected(node, model)}
    unscored = [name for name, node in nodes.items() if model not in node.comparisons]
    counts = Counter(node.comparisons[model].verdict for name, node in nodes.items() if name not in unscored)
    baseline = _BASELINE_NAMES.get(model, f"the {MODEL_LABELS[model]} model")
    noun = "site" if model == "site" else "node"
    good_count, worse_count = counts["better"] + counts["equivalent"], counts["worse"]

    def format_scope(count: int) -> str:
        if count < len(nodes):
            return f"at {count} of {len(nodes)} {noun}s"
        return {1: f"at the one {noun}", 2: f"at both {noun}s"}.get(count, f"at all {count} {noun}s")

    if not counts:
        return f"Scores are missing, so federation cannot be compared with {baseline}."
    if good_count:
        relation = {0: "as well as", good_count: "better than"}.get(counts["better"], "at least as well as")
        text = f"Federation did {relation} {baseline} {format_scope(good_count)}"
        text += f", and worse at {worse_count}." if worse_count else "."
    elif worse_count:
        text = f"Federation did worse than {baseline} {format_scope(worse_count)}."
    else:
        text = f"The test cannot tell whether federation did as well as {baseline}."
    if counts["undecided"] and (good_count or worse_count):
        text += f" At {counts['undecided']} the test cannot tell."
    if unscored:
        subject = f"1 {noun} lacks" if len(unscored) == 1 else f"{len(unscored)} {noun}s lack"
        suffix = " and others" if len(unscored) > _MAX_HEADLINE_NAMES else ""
        text += (
            f" {subject} a score for this comparison: {', '.join(unscored[:_MAX_HEADLINE_NAMES])}{suffix}."
        )
    return text


def list_missing_metrics(metrics: ReportMetrics) -> list[str]:
    """Return the metrics that the report lacks, as when an older release wrote it."""
    nodes = metrics.nodes.values()
    datasets = [node.speech for node in nodes if node.speech]
    lacks_fingerprint = any(not dataset.test_fingerprint for dataset in datasets)
    is_missing = {
        "character error rates": any(
            score and score.characters is None for node in nodes for score in node.results.values()
        ),
        "numbers of speakers": any(data.test.utterances and not data.test.speakers for data in datasets),
        "intervals": any(not item.interval for node in nodes for item in node.comparisons.values()),
        "bytes sent": any(record.bytes_up is None for record in metrics.main_report.committed_rounds),
        "test set fingerprints": lacks_fingerprint,
        "the check for speech in both training and test": lacks_fingerprint,
        "a ledger": any(not report.ledger for report in metrics.reports),
    }
    return [name for name in is_missing if is_missing[name]]
