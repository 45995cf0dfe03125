"""The secret randomness of a node's training."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

# Of the Dirichlet distribution of sampling probabilities. A lower value hides more and uses less of a corpus.
_CONCENTRATION = 1.0
_RESAMPLE_STREAM = 2  # The schedule uses the seeds [seed, epoch] and [seed, step, 1].


@dataclass(frozen=True)
class TrainingRandomness:
    """With a round's schedule index, `seed` determines its order, dropout, masks, rounding and resample."""

    seed: int
    resamples: bool  # True where the trained weights leave the node.

    def draw_examples[T](
        self, examples: Sequence[T], schedule_index: int, used_indices: Collection[int], min_distinct: int
    ) -> Sequence[T]:
        """Return the round's examples: as many as `examples`, drawn with replacement.

        Without dropout or small batches, a secret order alone would give every job the same update. Each
        example's probability is fixed for the run, or many rounds would average their resamples away. The
        result has at least `min_distinct` different examples at `used_indices`, if there are that many.
        """
        if not self.resamples:
            return examples
        count, run_generator = len(examples), np.random.default_rng([self.seed, 0, _RESAMPLE_STREAM])
        generator = np.random.default_rng([self.seed, schedule_index, _RESAMPLE_STREAM])
        drawn = generator.choice(count, count, p=run_generator.dirichlet([_CONCENTRATION] * count))
        used = np.array(sorted(used_indices), int)
        distinct, first_indices = np.unique(drawn[used], return_index=True)
        repeats = np.delete(used, first_indices)[: max(min_distinct - len(distinct), 0)]
        undrawn = np.setdiff1d(np.arange(count), distinct)
        drawn[repeats] = generator.choice(undrawn, len(repeats), replace=False)
        return [examples[index] for index in drawn.tolist()]
