"""report.html. `fedasr verify` renders it again and compares bytes, so it depends only on the metrics."""

from typing import Any

from fl_app.federation.protocol.job import Job, format_setting
from fl_app.federation.protocol.replies import ModelName
from fl_app.federation.protocol.run_record import RoundRecord
from fl_app.rendering.html import get_environment, render_page
from fl_app.report import messages
from fl_app.report.metrics import MODEL_LABELS, NodeMetrics, ReportMetrics, compute_mean_rate
from fl_app.report.plots import RoundPlot, build_difference_axis
from fl_app.report.text_report import format_unusable_counts
from fl_app.scoring.suppression import MIN_CELL_SPEAKERS
from fl_app.text.languages import get_language_name

_FIRST_SCREEN_NODE_COUNT = 8
_VERDICTS_WORST_FIRST = ("worse", "undecided", "equivalent", "better")
# The job keys of fedasr 0.1. A later key is listed only if the job sets it, so stored pages still verify.
_ALWAYS_LISTED_KEYS = """
    name model language letters seed rounds trains weighting updates min_sites round_deadline_s
    equivalence_margin data.max_train_minutes data.max_test_minutes data.max_clip_s data.validation_share
    training.layers training.epochs training.batch_utterances training.learning_rate training.warmup_share
    training.weight_decay training.max_grad_norm training.restart_each_round training.dropout
    training.layerdrop training.mask_time_prob training.mask_feature_prob personalisation.epochs
    personalisation.learning_rate
"""


def render_html_report(metrics: ReportMetrics) -> str:
    """Return the text of report.html."""
    environment = get_environment("fl_app.report")
    environment.filters |= {"unusable": format_unusable_counts}
    environment.globals |= {"MODEL_LABELS": MODEL_LABELS, "messages": messages}  # Also visible to macros.
    nodes, trained_baselines = metrics.nodes, messages.list_trained_baselines(metrics)
    headline_baselines = trained_baselines or metrics.baselines
    is_sorted = len(nodes) > _FIRST_SCREEN_NODE_COUNT
    units = {comparison.unit for node in nodes.values() for comparison in node.comparisons.values()}
    return render_page(
        "fl_app.report",
        "page.html",
        metrics=metrics,
        headline_baselines=headline_baselines,
        headline_nodes=_sort_by_verdict(nodes, headline_baselines) if is_sorted else nodes,
        is_sorted_by_verdict=is_sorted,
        has_utterance_intervals="utterance" in units,
        unreleased_sites=[
            name
            for name, node in metrics.sites.items()
            if node.results["site"] and name not in node.site_models
        ],
        nodes_by_limits=_group_nodes_by_limits(metrics),
        round_plot=RoundPlot.from_metrics(metrics, trained_baselines),
        build_difference_axis=build_difference_axis,
        compute_round_wer=_compute_round_wer,
        list_job_settings=_list_job_settings,
        format_setting=format_setting,
        get_language_name=get_language_name,
        MIN_CELL_SPEAKERS=MIN_CELL_SPEAKERS,
    )


def _list_job_settings(job: Job) -> dict[str, Any]:
    defaults = Job(name=job.name, language=job.language).flatten()
    listed = _ALWAYS_LISTED_KEYS.split()
    return {key: value for key, value in job.flatten().items() if key in listed or value != defaults[key]}


def _sort_by_verdict(nodes: dict[str, NodeMetrics], baselines: list[ModelName]) -> dict[str, NodeMetrics]:
    """Sort the worst verdicts first, so that they are on the first screen."""

    def get_ranks(name: str) -> list[int]:
        comparisons = map(nodes[name].comparisons.get, baselines)
        verdicts = (comparison.verdict if comparison else "undecided" for comparison in comparisons)
        return list(map(_VERDICTS_WORST_FIRST.index, verdicts))

    return {name: nodes[name] for name in sorted(nodes, key=get_ranks)}


def _group_nodes_by_limits(metrics: ReportMetrics) -> dict[str, list[str]]:
    """Return the nodes that used each set of data limits, keyed by its description."""
    groups: dict[str, list[str]] = {}
    for name, node in metrics.nodes.items():
        if node.speech and node.speech.limits:
            values = node.speech.limits.model_dump(exclude_none=True)
            groups.setdefault(", ".join(f"{key} {value:g}" for key, value in values.items()), []).append(name)
    return groups


def _compute_round_wer(metrics: ReportMetrics, record: RoundRecord) -> float | None:
    sites = (name for name, node in metrics.main_report.nodes.items() if node.role == "site")
    return compute_mean_rate([record.scores.get(name) for name in sites])
