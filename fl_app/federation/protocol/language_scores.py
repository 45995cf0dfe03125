"""Error rates by language, derived from the counts that the nodes signed."""

from collections.abc import Iterable, Mapping, Sequence

from pydantic import BaseModel, computed_field

from fl_app.federation.protocol.replies import ModelComparison, ModelName
from fl_app.text.languages import LANGUAGE_CODES


class LanguageScore(BaseModel):
    """One model's counts on the test utterances of one language."""

    words: int
    errors: int
    characters: int
    character_errors: int

    @computed_field  # type: ignore[prop-decorator]
    @property
    def wer(self) -> float:
        return self.errors / self.words

    @computed_field  # type: ignore[prop-decorator]
    @property
    def cer(self) -> float:
        return self.character_errors / self.characters


LanguageScores = dict[str, dict[ModelName, LanguageScore]]


def collect_language_scores(
    weights_hashes: Mapping[ModelName, str | None], comparisons: Iterable[ModelComparison]
) -> LanguageScores:
    """Return one node's scores from its signed `comparisons`, for the models with `weights_hashes`."""
    scores: LanguageScores = {}
    for counts in (counts for comparison in comparisons for counts in comparison.languages):
        for model, weights_hash in weights_hashes.items():
            if weights_hash in counts.errors and weights_hash in counts.character_errors:
                scores.setdefault(counts.language, {})[model] = LanguageScore(
                    words=counts.words,
                    errors=counts.errors[weights_hash],
                    characters=counts.characters,
                    character_errors=counts.character_errors[weights_hash],
                )
    return scores


def sum_language_scores(nodes: Sequence[LanguageScores]) -> LanguageScores:
    """Add up the scores of `nodes`. A model that one of a language's nodes lacks has no total for it."""
    totals: LanguageScores = {}
    for language in LANGUAGE_CODES:
        if parts := [node[language] for node in nodes if language in node]:
            totals[language] = {
                model: _sum_scores([part[model] for part in parts])
                for model in parts[0]
                if all(model in part for part in parts)
            }
    return totals


def _sum_scores(scores: Sequence[LanguageScore]) -> LanguageScore:
    fields = LanguageScore.model_fields
    return LanguageScore(**{field: sum(getattr(score, field) for score in scores) for field in fields})
