"""Word alignment, and word and character error counts."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from itertools import zip_longest

from rapidfuzz.distance import Levenshtein


@dataclass(frozen=True, slots=True)
class ErrorCounts:
    """The reference word count and the word errors of one or more utterances."""

    words: int
    substitutions: int
    deletions: int
    insertions: int

    @property
    def errors(self) -> int:
        return self.substitutions + self.deletions + self.insertions

    @property
    def wer(self) -> float | None:
        """Errors per reference word, or None when there are no reference words."""
        return self.errors / self.words if self.words else None


def count_errors(references: Sequence[str], hypotheses: Sequence[str]) -> ErrorCounts:
    """Return the total counts of normalised references against their hypotheses."""
    return sum_error_counts(count_errors_per_utterance(references, hypotheses))


def sum_error_counts(counts: Sequence[ErrorCounts]) -> ErrorCounts:
    """Add up `counts`, field by field."""
    return ErrorCounts(*(sum(getattr(item, field.name) for item in counts) for field in fields(ErrorCounts)))


def count_errors_per_utterance(references: Sequence[str], hypotheses: Sequence[str]) -> list[ErrorCounts]:
    """Return the counts of each normalised reference against its hypothesis."""
    if len(references) != len(hypotheses):
        raise ValueError(f"{len(references)} references but {len(hypotheses)} hypotheses")
    return list(map(count_word_errors, map(str.split, references), map(str.split, hypotheses)))


def count_word_errors(reference: list[str], hypothesis: list[str]) -> ErrorCounts:
    """Count the alignment with the fewest errors. Ties go to the fewest substitutions, as in sclite."""
    # An error weighs more than all substitutions together, so one distance encodes both counts.
    weight = len(reference) + 1
    distance = Levenshtein.distance(reference, hypothesis, weights=(weight, weight, weight + 1))
    errors, substitutions = divmod(distance, weight)
    deletions = (errors - substitutions + len(reference) - len(hypothesis)) // 2
    return ErrorCounts(len(reference), substitutions, deletions, errors - substitutions - deletions)


def align_words(reference: list[str], hypothesis: list[str]) -> list[tuple[str, str]]:
    """Return (reference word, hypothesis word) pairs with the counts of `count_word_errors`. A gap is ""."""

    def compute_cost(pair: tuple[str, str]) -> tuple[int, int]:
        rest = count_word_errors(reference[bool(pair[0]) :], hypothesis[bool(pair[1]) :])
        return rest.errors, rest.substitutions + all(pair)

    # RapidFuzz has no weighted backtrace, so each edit is chosen by the cost of the remaining words.
    pairs = []
    while reference and hypothesis:
        pair = reference[0], hypothesis[0]
        if pair[0] != pair[1]:
            pair = min(pair, (pair[0], ""), ("", pair[1]), key=compute_cost)
        pairs.append(pair)
        reference, hypothesis = reference[bool(pair[0]) :], hypothesis[bool(pair[1]) :]
    return [*pairs, *zip_longest(reference, hypothesis, fillvalue="")]


def count_character_errors(references: Sequence[str], hypotheses: Sequence[str]) -> int:
    """Return the total character edit distance, spaces included: the numerator of the CER."""
    import jiwer  # Training and inference import this module on hosts without jiwer.

    # jiwer's default transform would strip leading and trailing spaces.
    transform = jiwer.ReduceToListOfListOfChars()
    outputs = (
        jiwer.process_characters(reference, hypothesis, transform, transform)
        for reference, hypothesis in zip(references, hypotheses, strict=True)
    )
    return sum(output.substitutions + output.deletions + output.insertions for output in outputs)
