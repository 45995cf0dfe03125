"""The cross-validation results of a router, on held-out speakers. Rates are fractions."""

from pydantic import BaseModel

from fl_app.evaluation.html_report import format_interval
from fl_app.rendering.number_formats import format_percent, format_points
from fl_app.routing.classifiers import ClassifierKind


class ClassifierMetrics(BaseModel):
    """The results of one kind of classifier."""

    f1: float  # Macro F1, on the chunks for which the recognisers do not all tie.
    wer: float
    interval: tuple[float, float] | None  # Of `wer` minus the best single recogniser's.


class ChunkCluster(BaseModel):
    """A k-means cluster of the chunks' features."""

    chunks: int
    centroid_hz: float
    bandwidth_hz: float
    commonest_corpus: str
    wins: dict[str, int]  # By recogniser, the number of chunks on which it had the fewest errors.


class RouterValidation(BaseModel):
    """The `findings` of router.json."""

    utterances: int
    chunks: int
    decided_chunks: int  # Those on which the recognisers do not all tie.
    speakers: int
    folds: int
    single: dict[str, float]  # The WER of each recogniser.
    best_single: str
    oracle_wer: float
    classifiers: dict[ClassifierKind, ClassifierMetrics]
    chosen: ClassifierKind | None  # None sends every chunk to `best_single`.
    routed_wer: float  # Of the best classifier, chosen or not.
    helps: bool
    clusters: list[ChunkCluster]

    def format_summary(self) -> str:
        """Return the text that `fedasr route fit` prints."""
        rows = [(name, wer, "") for name, wer in self.single.items()]
        rows += [(kind, metrics.wer, f"  F1 {metrics.f1:.2f}") for kind, metrics in self.classifiers.items()]
        rows.append(("oracle", self.oracle_wer, ""))
        width = max(len(name) for name, _, _ in rows)
        lines = [f"{self.utterances:,} utterances of {self.speakers:,} speakers, in {self.folds} folds.", ""]
        lines += [f"{name:{width}}  WER {format_percent(wer)}{f1}" for name, wer, f1 in rows]
        lines += ["", "Clusters of chunks, by k-means:"]
        for cluster in self.clusters:
            wins = ", ".join(f"{name} {count}" for name, count in cluster.wins.items())
            lines.append(
                f"  {cluster.chunks:,} chunks, most from {cluster.commonest_corpus}; centroid "
                f"{cluster.centroid_hz:.0f} Hz, bandwidth {cluster.bandwidth_hz:.0f} Hz. Wins: {wins}."
            )
        return "\n".join([*lines, "", self._format_verdict()])

    def _format_verdict(self) -> str:
        if not self.chosen:
            return f"Routing does not help on this speech. The router sends everything to {self.best_single}."
        verdict = "Routing helps" if self.helps else "Routing does not help beyond chance"
        difference = f"{format_points(self.routed_wer - self.single[self.best_single])} points"
        interval = format_interval(self.classifiers[self.chosen].interval)
        comparison = f"{difference} against {self.best_single} ({interval})"
        return f"{verdict}: {comparison}. The router uses the {self.chosen}."
