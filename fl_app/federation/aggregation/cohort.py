"""A round's cohort, and the aggregation weights and scales that each host derives from its statements."""

import hashlib
import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fl_app.federation.aggregation.flat_weights import FP32
from fl_app.federation.aggregation.quantization import Quantizer, get_ring_dtype
from fl_app.federation.protocol.job import MIN_MASKED_COHORT, Job
from fl_app.federation.protocol.replies import SignedStatement, UpdateStatement

# A smaller scale loses precision in fp32, and its update is negligible.
_MIN_SCALE = 1e-30
# The limit on reducing a dominant site's weight. Below it, the site's data would hardly count.
MIN_WEIGHT_FACTOR = 0.02


@dataclass(frozen=True)
class Cohort:
    """The sites of one round, with their `signed_statements` by name."""

    job: Job
    signed_statements: dict[str, SignedStatement]

    @cached_property
    def statements(self) -> dict[str, UpdateStatement]:
        return {name: self.signed_statements[name].statement for name in sorted(self.signed_statements)}

    @cached_property
    def hash(self) -> str:
        lines = (f"{name} {statement.model_dump_json()}\n" for name, statement in self.statements.items())
        return hashlib.sha256("".join(lines).encode()).hexdigest()

    @cached_property
    def nominal_weights(self) -> dict[str, float]:
        """The unnormalised weights, before the largest contributor's is reduced."""
        weights = {
            name: {"seconds": statement.seconds, "utterances": statement.utterances, "equal": 1}[
                self.job.weighting
            ]
            for name, statement in self.statements.items()
        }
        if self.job.is_masked:  # A sum that one site dominates would not hide its update.
            total = sum(weights.values())
            weights = {name: min(weight, total - weight) for name, weight in weights.items()}
        return dict(weights)

    @cached_property
    def largest_contributor(self) -> tuple[str, float]:
        """The site with the largest weighted norm, and the factor that reduces it to that of all the others.

        Norms add in squares, as for orthogonal updates. No other site can need a factor below 1.
        """
        norms = {
            name: self.nominal_weights[name] * statement.norm for name, statement in self.statements.items()
        }
        name = max(norms, key=norms.__getitem__)
        others = math.sqrt(math.fsum(norm * norm for other, norm in norms.items() if other != name))
        return name, others / norms[name] if self.job.is_masked and others < norms[name] else 1

    def can_hide(self, name: str) -> bool:
        """Return whether the other updates are large enough to hide that of the site `name`."""
        largest, factor = self.largest_contributor
        return name != largest or factor >= MIN_WEIGHT_FACTOR

    @cached_property
    def aggregation_weights(self) -> dict[str, float]:
        largest, factor = self.largest_contributor
        weights = self.nominal_weights | {
            largest: self.nominal_weights[largest] * max(factor, MIN_WEIGHT_FACTOR)
        }
        total = math.fsum(weights.values())
        return {name: weight / total for name, weight in weights.items()}

    @cached_property
    def quantizer(self) -> Quantizer:
        largest = np.array([statement.largest_changes for statement in self.statements.values()])
        if not self.job.is_masked:
            return Quantizer(FP32, [1.0] * largest.shape[1])
        dtype = get_ring_dtype(len(largest))
        # A Python loop fixes the order of summation, so that every host gets the same scales.
        sum_bounds = sum(
            weight * row for weight, row in zip(self.aggregation_weights.values(), largest, strict=True)
        )
        scales = np.asarray(sum_bounds) / (np.iinfo(dtype).max - len(largest))
        # If too few sites changed a tensor, as with layer drop, its sum would expose their updates.
        is_hidden = (largest > 0).sum(axis=0) >= MIN_MASKED_COHORT
        return Quantizer(dtype, np.where(is_hidden & (scales > _MIN_SCALE), scales, 0).tolist())
