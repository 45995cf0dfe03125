"""The metrics of a report, computed from what the nodes signed. The renderers only format them.

Rates are fractions. A difference is the federated model's rate minus a baseline's, so negative is better.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple, get_args

from fl_app.federation.protocol.language_scores import (
    LanguageScore,
    LanguageScores,
    collect_language_scores,
    sum_language_scores,
)
from fl_app.federation.protocol.replies import DatasetSummary, ModelComparison, ModelName
from fl_app.federation.protocol.run_record import Report, ScoreRecord
from fl_app.scoring.speaker_attributes import Attribute
from fl_app.scoring.verdict import Verdict, classify_interval

MODEL_LABELS: dict[ModelName, str] = {
    "initial": "initial",
    "federated": "federated",
    "personalised": "personalised",
    "site": "site-only",
    "pooled": "pooled",
}


@dataclass(frozen=True)
class BaselineComparison:
    """The federated model's WER minus a baseline's, at one node."""

    difference: float
    verdict: Verdict
    interval: tuple[float, float] | None = None  # 95%. Without one the verdict is `undecided`.
    unit: Literal["speaker", "utterance"] | None = None  # The resampling unit.
    units: int = 0


@dataclass
class SubgroupMetrics:
    """Each model's WER for one group of speakers."""

    attribute: Attribute
    label: str
    speakers: int
    words: int
    wer: dict[ModelName, float] = field(default_factory=dict)


class LanguageRow(NamedTuple):
    """Each model's score in one language at `node`, or over all sites if `node` is None."""

    language: str
    node: str | None
    scores: dict[ModelName, LanguageScore]


@dataclass(frozen=True)
class NodeMetrics:
    """One node's results, merged over the joined runs."""

    role: Literal["site", "dummy"]
    speech: DatasetSummary | None
    results: dict[ModelName, ScoreRecord | None]
    reasons: dict[ModelName, str]  # The reason for each missing result.
    comparisons: dict[ModelName, BaselineComparison]  # By baseline, where both models have a rate.
    groups: list[SubgroupMetrics]
    languages: LanguageScores
    site_models: dict[str, ScoreRecord]  # By the site that trained the model.


@dataclass(frozen=True)
class ReportMetrics:
    """The metrics of one run, or of several joined runs."""

    reports: Sequence[Report]

    @cached_property
    def main_report(self) -> Report:
        """The run whose rounds are shown."""
        return find_source_report(self.reports, "federated")

    @cached_property
    def models(self) -> list[ModelName]:
        trained = {"initial", *(model for report in self.reports for model in report.job.trains)}
        return [model for model in get_args(ModelName) if model in trained]

    @cached_property
    def baselines(self) -> list[ModelName]:
        """Pooled first. Empty if no federated model was trained."""
        order: tuple[ModelName, ...] = ("pooled", "site", "initial")
        return [model for model in order if model in self.models and "federated" in self.models]

    @property
    def margin(self) -> float:
        return self.main_report.job.equivalence_margin / 100

    @cached_property
    def nodes(self) -> dict[str, NodeMetrics]:
        names = dict.fromkeys(name for report in (self.main_report, *self.reports) for name in report.nodes)
        return {name: self._compute_node_metrics(name) for name in names}

    @cached_property
    def sites(self) -> dict[str, NodeMetrics]:
        return {name: node for name, node in self.nodes.items() if node.role == "site"}

    @property
    def is_multilingual(self) -> bool:
        return self.main_report.job.is_multilingual

    @cached_property
    def language_totals(self) -> LanguageScores:
        """The totals over the sites, excluding the dummy node."""
        return sum_language_scores([node.languages for node in self.sites.values()])

    @cached_property
    def language_rows(self) -> list[LanguageRow]:
        """For each language, a row for each node, and then the total if several sites have it."""
        rows: list[LanguageRow] = []
        for language in self.main_report.job.languages:
            names = [name for name, node in self.nodes.items() if language in node.languages]
            rows += (LanguageRow(language, name, self.nodes[name].languages[language]) for name in names)
            if len(self.sites.keys() & names) > 1:
                rows.append(LanguageRow(language, None, self.language_totals[language]))
        return rows

    @cached_property
    def language_notes(self) -> list[str]:
        """What `language_rows` of a multilingual run leave out."""
        notes, listed = [], {row.language for row in self.language_rows}
        if names := ", ".join(name for name, node in self.nodes.items() if _lacks_language_counts(node)):
            notes.append(
                f"Test speech at {names} is missing from the rates by language: a language was too small "
                "to be shown there, or the run has not collected its counts."
            )
        if codes := ", ".join(code for code in self.main_report.job.languages if code not in listed):
            notes.append(f"No node sent counts for {codes}.")
        return notes

    def compute_site_mean(self, model: ModelName, rate: Literal["wer", "cer"] = "wer") -> float | None:
        """Return the unweighted mean `rate` of `model` over the sites, excluding the dummy node."""
        return compute_mean_rate([node.results[model] for node in self.sites.values()], rate)

    def compute_word_weighted_wer(self, model: ModelName) -> float | None:
        """Return the sites' total errors over their total words, or None if a site has no score."""
        results = [result for node in self.sites.values() if (result := node.results[model])]
        words = sum(result.words for result in results)
        is_complete = words and len(results) == len(self.sites)
        return sum(result.errors for result in results) / words if is_complete else None

    @cached_property
    def warnings(self) -> list[str]:
        stored = (warning for report in self.reports for warning in report.warnings)
        return list(dict.fromkeys([*stored, *self._derive_warnings()]))

    def _derive_warnings(self) -> Iterator[str]:
        for report in self.reports:
            if not report.finished:
                yield f"The run {report.run} has not finished."
            if names := ", ".join(report.waiting_for):
                yield f"Scores or the model are missing at {names}. Submit the job again to add them."
            unsigned = [name for name in report.unsigned_nodes if name not in report.waiting_for]
            if report.finished and unsigned:
                yield f"Signatures are missing from {', '.join(unsigned)}. Submit the job again to add them."
        for model in self.models[1:]:
            scores = {name: node.results[model] for name, node in self.nodes.items()}
            if names := ", ".join(
                name for name, score in scores.items() if score and score.empty_share > 0.5
            ):
                yield (
                    f"The {MODEL_LABELS[model]} model gave an empty transcript for most test utterances at "
                    f"{names}. It has not learnt to recognise that speech."
                )
        if len({report.start_hash for report in self.reports}) > 1:
            yield (
                "The runs began from different models or settings. "
                f"The initial model is that of {self.main_report.run}."
            )
        for name, dataset in ((name, node.speech) for name, node in self.nodes.items() if node.speech):
            if dataset.withheld:
                yield (
                    f"{name} left out up to {dataset.withheld} utterances, so that its speech "
                    "would not differ from that of an earlier job by only a few."
                )
            for kind, count in (
                ("recordings", dataset.shared_recordings),
                ("speakers", dataset.shared_speakers),
            ):
                if count:
                    yield (
                        f"{name} has {kind} in both its training and its test speech ({count}), "
                        "which flatters trained models there."
                    )

    def _compute_node_metrics(self, name: str) -> NodeMetrics:
        records = [report.nodes[name] for report in (self.main_report, *self.reports) if name in report.nodes]
        listed = [model for model in get_args(ModelName) if model != "personalised" or model in self.models]
        sources = {model: find_source_report(self.reports, model).nodes.get(name) for model in listed}
        results = {model: record.models.get(model) if record else None for model, record in sources.items()}
        reasons = {
            model: record.reasons.get(model, "the run has not got that far")
            if record
            else "it was not in that run"
            for model, record in sources.items()
            if not results[model]
        }
        comparisons = [record.assessed.findings for record in records if record.assessed]
        federated = results["federated"]
        weights_hashes = {model: result.weights_hash for model, result in results.items() if result}
        return NodeMetrics(
            role=records[0].role,
            speech=next((record.speech for record in records if record.speech), None),
            results=results,
            reasons=reasons,
            comparisons={
                model: self._compare_with_baseline(federated, baseline, comparisons)
                for model in self.baselines
                if federated and federated.words and (baseline := results[model])
            },
            groups=_merge_groups(results, comparisons),
            languages=collect_language_scores(weights_hashes, comparisons),
            site_models=sources["site"].site_models if sources["site"] else {},
        )

    def _compare_with_baseline(
        self, federated: ScoreRecord, baseline: ScoreRecord, comparisons: list[ModelComparison]
    ) -> BaselineComparison:
        difference = (federated.errors - baseline.errors) / federated.words
        for interval in (item for comparison in comparisons for item in comparison.differences):
            if (interval.model, interval.baseline) == (federated.weights_hash, baseline.weights_hash):
                bounds = (interval.low, interval.high)
                verdict = classify_interval(*bounds, self.margin)
                return BaselineComparison(difference, verdict, bounds, interval.unit, interval.units)
        return BaselineComparison(difference, "undecided")


def find_source_report(reports: Sequence[Report], model: ModelName) -> Report:
    """Return the run that trains `model`, else the federated run, else the first."""
    training = (report for kind in (model, "federated") for report in reports if kind in report.job.trains)
    return next(training, reports[0])


def get_weights_hash(report: Report, model: ModelName, node: str) -> str | None:
    """Return the weights hash that `report` gives for `model`. `node` owns a site's local model."""
    match model:
        case "initial":
            return report.start_weights_hash
        case "federated":
            return report.committed_rounds[-1].weights_hash if report.committed_rounds else None
        case "site":
            return report.nodes[node].baseline_hash if node in report.nodes else None
        case "personalised":
            return report.nodes[node].personalised_hash
        case "pooled":
            return report.pooled.weights_hash if report.pooled else None


def compute_mean_rate(
    results: Sequence[ScoreRecord | None], rate: Literal["wer", "cer"] = "wer"
) -> float | None:
    """Return the mean `rate`, or None if one is missing: means over different nodes are not comparable."""
    rates = [getattr(result, rate) if result else None for result in results]
    return None if not rates or None in rates else sum(filter(None, rates)) / len(rates)


def _lacks_language_counts(node: NodeMetrics) -> bool:
    """Return whether the node's languages cover fewer words than its score of the initial model."""
    covered = sum(scores["initial"].words for scores in node.languages.values() if "initial" in scores)
    return not (total := node.results["initial"]) or covered < total.words


def _merge_groups(
    results: dict[ModelName, ScoreRecord | None], comparisons: list[ModelComparison]
) -> list[SubgroupMetrics]:
    groups: dict[tuple[str, str, int, int], SubgroupMetrics] = {}
    for cell in (cell for comparison in comparisons for cell in comparison.cells):
        key = (cell.attribute, cell.label, cell.speakers, cell.words)
        groups.setdefault(key, SubgroupMetrics(*key)).wer |= {
            model: cell.errors[result.weights_hash] / cell.words
            for model, result in results.items()
            if result and result.weights_hash in cell.errors
        }
    return list(groups.values())
