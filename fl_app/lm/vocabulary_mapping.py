"""Maps a language model's words to the spelling that the recogniser outputs."""

from collections import Counter
from pathlib import Path

import numpy as np

from fl_app.errors import UserError
from fl_app.lm import ngrams
from fl_app.lm.ngrams import LOG10_ZERO, MARKERS, UNKNOWN, NgramModel, NgramTable, from_log10, to_log10
from fl_app.text.character_sets import map_to_known_characters
from fl_app.text.normalise import normalise

_WORD_PIECE_MARK = "▁"
_TRAINED_UNKNOWN = "<unk:trained>"


def map_vocabulary(model: NgramModel, characters: frozenset[str], path: Path) -> NgramModel:
    """Spell the words with `characters`, and replace <unk>. `path` names the model in errors."""
    model = merge_words(model, [_map_word(word, characters) for word in model.words])
    unigrams = model.orders[0]
    is_marker = np.array([word in (*MARKERS, _TRAINED_UNKNOWN) for word in model.words])
    if not (is_word := (unigrams.log10_probs > LOG10_ZERO) & ~is_marker).any():
        raise UserError(f"{path}: expected words among the 1-grams, found only markers. Use another model.")
    words, log10_probs = np.array(model.words, object)[is_word], unigrams.log10_probs[is_word]
    _check_coverage(dict(zip(words, from_log10(log10_probs), strict=True)), characters, path)
    # Toolkits give <unk> anything from zero to several percent. That would forbid new words, or make a
    # misspelling likelier than a real word, so it always gets the probability of the rarest word.
    unigrams = NgramTable(
        np.arange(len(model.words) + 1),
        np.append(unigrams.log10_probs, log10_probs.min()),
        np.append(unigrams.log10_backoffs, np.float32(0)),
    )
    return NgramModel([*model.words, UNKNOWN], [unigrams, *model.orders[1:]])


def merge_words(model: NgramModel, spellings: list[str]) -> NgramModel:
    """Rename the words to `spellings`. Colliding n-grams are summed, weighted by context probability."""
    ids = {word: index for index, word in enumerate(dict.fromkeys(spellings))}
    if len(ids) == len(spellings):
        return NgramModel(spellings, model.orders)
    new_ids = np.array([ids[word] for word in spellings])
    # For each row of the next lower order: its merged row, and its fraction of that row's probability.
    new_rows, fractions = np.zeros(1, np.int64), np.ones(1)
    tables = []
    for table in model.orders:
        contexts, word_ids = ngrams.get_context_rows(table.keys), ngrams.get_last_word_ids(table.keys)
        keys = ngrams.pack_keys(new_rows[contexts], new_ids[word_ids])
        keys, new_rows = np.unique(keys, return_inverse=True)
        weighted_probs = np.maximum(fractions[contexts] * from_log10(table.log10_probs), np.finfo(float).tiny)
        probs = np.bincount(new_rows, weighted_probs)
        fractions = weighted_probs / probs[new_rows]
        backoffs = np.bincount(new_rows, fractions * from_log10(table.log10_backoffs))
        tables.append(NgramTable(keys, to_log10(probs.clip(max=1)), to_log10(backoffs)))
    return NgramModel(list(ids), tables)


def _map_word(word: str, characters: frozenset[str]) -> str:
    if characters.issuperset(lower := word.lower()):
        return lower
    if lower == UNKNOWN:
        return _TRAINED_UNKNOWN
    normalised = normalise(word, "ro" if "ș" in characters else None)
    mapped = "".join(map_to_known_characters(normalised, characters))
    return mapped if mapped and set(mapped) <= characters and _WORD_PIECE_MARK not in word else lower


def _check_coverage(probs: dict[str, float], characters: frozenset[str], path: Path) -> None:
    unknown_counts, uncovered_prob = Counter[str](), 0.0
    for word, prob in probs.items():
        if unknown := set(word) - characters:
            unknown_counts.update(sorted(unknown))
            uncovered_prob += prob
    if (fraction := uncovered_prob / sum(probs.values())) > 0.5:
        most_common = " ".join(character for character, _ in unknown_counts.most_common(20))
        raise UserError(
            f"{path}: expected words in the recogniser's alphabet ({''.join(sorted(characters))}), found "
            f"other characters in {fraction:.0%} of them: {most_common}. "
            "Use a language model of whole words in the recogniser's language."
        )
