"""Counts errors by language, for the languages whose totals may leave the node."""

from collections.abc import Mapping, Sequence

from fl_app.federation.protocol.language_scores import LanguageScore
from fl_app.federation.protocol.replies import LanguageCounts
from fl_app.federation.site.hypothesis_store import ScoredUtterance
from fl_app.federation.site.selection import MinimumSize, SelectionHistory
from fl_app.scoring.error_counts import count_character_errors, count_errors
from fl_app.scoring.suppression import can_isolate_members


def score_language(language: str, utterances: Sequence[ScoredUtterance]) -> LanguageScore:
    """Return the totals of those `utterances` that are in `language`."""
    references = [utterance.said for utterance in utterances if utterance.language == language]
    hypotheses = [utterance.heard for utterance in utterances if utterance.language == language]
    counts = count_errors(references, hypotheses)
    return LanguageScore(
        words=counts.words,
        errors=counts.errors,
        characters=sum(map(len, references)),
        character_errors=count_character_errors(references, hypotheses),
    )


def count_language_errors(language: str, models: Mapping[str, Sequence[ScoredUtterance]]) -> LanguageCounts:
    """Return the totals of `language`. `models` has the scored test part of each weights hash."""
    scores = {weights_hash: score_language(language, lines) for weights_hash, lines in models.items()}
    size = next(iter(scores.values()))
    return LanguageCounts(
        language=language,
        words=size.words,
        characters=size.characters,
        errors={weights_hash: score.errors for weights_hash, score in scores.items()},
        character_errors={weights_hash: score.character_errors for weights_hash, score in scores.items()},
    )


def admit_languages(
    utterances: Sequence[ScoredUtterance], keys: Sequence[str], history: SelectionHistory, min_utterances: int
) -> list[str]:
    """Return the languages that, with all totals ever sent, isolate no set below the minimum size.

    `keys` has the history's key of each of `utterances`. An admitted language becomes a test set of the run,
    so that no later job can select all but a few of its utterances.
    """
    speaker_keys = {key: speaker for used in history.list_sets("test") for key, speaker in used.items()}
    minimum = MinimumSize.from_speakers(min_utterances, (utterance.speaker for utterance in utterances))
    languages = sorted({utterance.language for utterance in utterances if utterance.said})
    sets = {
        language: {
            key: speaker_keys[key]
            for key, utterance in zip(keys, utterances, strict=True)
            if utterance.language == language
        }
        for language in languages
    }
    admitted = []
    for language in sorted(languages, key=lambda language: -len(sets[language])):
        members, sent_sets = frozenset(sets[language]), history.list_sent_test_sets()
        is_isolating = members not in sent_sets and can_isolate_members(
            [*sent_sets, members], members.union(*sent_sets), min_utterances
        )
        if not is_isolating and history.select_whole("test", sets[language], minimum):
            admitted.append(language)
    return admitted
