"""Detects two jobs whose sums could be subtracted to estimate one site's update."""

import math
from typing import NamedTuple

from fl_app.federation.aggregation.cohort import Cohort
from fl_app.training.schedule import locate_round

# The noise of the sites' secret resamples hides a relative change of this size in a site's contribution
# (benchmarks/leakage.py). Above the utterance count below, that noise falls with its square root.
MAX_RELATIVE_CHANGE = 0.25
REFERENCE_UTTERANCE_COUNT = 160


class Contribution(NamedTuple):
    """One site's part in a sum."""

    utterance_count: int
    fraction: float  # Aggregation weight times optimizer steps, relative to the cohort's total.


_ABSENT = Contribution(0, 0.0)
type SumComposition = dict[str, Contribution]


def compute_composition(cohort: Cohort) -> SumComposition:
    """Return each site's contribution to the sum of `cohort`, from the sizes that the sites signed."""
    counts = {name: statement.utterances for name, statement in cohort.statements.items()}
    influences = {
        name: weight * locate_round(cohort.job.training, counts[name], 1, 1).step_count
        for name, weight in cohort.nominal_weights.items()
    }
    total = math.fsum(influences.values())
    return {name: Contribution(counts[name], influence / total) for name, influence in influences.items()}


def list_exposed_sites(first: SumComposition, second: SumComposition) -> list[str]:
    """Return the sites whose contributions to the two sums differ by more than the resample hides."""
    largest_count = max(site.utterance_count for site in (*first.values(), *second.values()))
    max_relative_change = MAX_RELATIVE_CHANGE * math.sqrt(min(REFERENCE_UTTERANCE_COUNT / largest_count, 1))
    return sorted(
        name
        for name in first | second
        if any(
            abs(before - after) / max(before, after) > max_relative_change
            for before, after in zip(first.get(name, _ABSENT), second.get(name, _ABSENT), strict=True)
        )
    )
