"""sclite's alternations, `{ um / uh / @ }`, and optionally deletable words, `(um)`."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from fl_app.scoring.error_counts import ErrorCounts, count_word_errors

_DELIMITER = re.compile(r"[{}/]")
_PARENTHESISED = re.compile(r"\(([^()]*)\)")

# An alignment's score is one integer of 32-bit fields, so that integer order ranks alignments by errors, then
# by sclite's costs (substitution 4, insertion and deletion 3, omitted optional word 2), then by insertions.
# The lowest field counts reference words down from `_MAX_WORDS`, so that a tie goes to the longer reference.
_FIELD = 1 << 32
_MAX_WORDS, _WORD = _FIELD - 1, -1
_SUBSTITUTIONS, _INSERTIONS, _COST, _ERRORS = (_FIELD**index for index in range(1, 5))
_SUBSTITUTION = _ERRORS + 4 * _COST + _SUBSTITUTIONS + _WORD
_INSERTION = _ERRORS + 3 * _COST + _INSERTIONS
_DELETION = _ERRORS + 3 * _COST + _WORD
_OMISSION = 2 * _COST + _WORD


@dataclass(frozen=True, slots=True)
class OptionalWord:
    """A reference word that a hypothesis may omit without an error."""

    word: str


# A directed acyclic graph in topological order. Item `i` leads to node `i + 1`: a word leads there from node
# `i`, and a tuple lists the nodes that lead there without a word.
Network = list[str | OptionalWord | tuple[int, ...]]


def parse_network(
    text: str, normalise_text: Callable[[str], str], is_trn: bool, has_optional_words: bool = False
) -> Network:
    """Parse `text` into normalised words. Only trn has alternations; `normalise_text` removes their `@`."""
    network: Network = []

    def append_words(segment: str) -> None:
        for index, part in enumerate(_PARENTHESISED.split(segment) if has_optional_words else [segment]):
            words = normalise_text(part).split()
            network.extend(map(OptionalWord, words) if index % 2 else words)

    # For each open alternation: its start node, then the end node of each finished branch.
    stack: list[list[int]] = []
    offset = 0
    for delimiter in _find_delimiters(text) if is_trn else ():
        append_words(text[offset:delimiter])
        offset = delimiter + 1
        if text[delimiter] == "{":
            stack.append([len(network)])
        elif text[delimiter] == "/":
            stack[-1].append(len(network))
            network.append((stack[-1][0],))
        else:
            network.append((*stack.pop()[1:], len(network)))
    append_words(text[offset:])
    return network


def _find_delimiters(text: str) -> list[int]:
    """Return the offsets of the braces and slashes of alternations. `{noise}` has no slash: it is a tag."""
    offsets: list[int] = []
    stack: list[list[int]] = []
    for match in _DELIMITER.finditer(text):
        if match[0] == "{":
            stack.append([])
        if stack:
            stack[-1].append(match.start())
            if match[0] == "}" and len(group := stack.pop()) > 2:
                offsets += group
    return sorted(offsets)


def count_network_errors(reference: Network, hypothesis: Network) -> ErrorCounts:
    """Count the pair of paths with the fewest errors. Optional words count only in `reference`."""
    reference_words = [item for item in reference if isinstance(item, str)]
    hypothesis_words = [item for item in hypothesis if isinstance(item, str)]
    if len(reference_words) == len(reference) and len(hypothesis_words) == len(hypothesis):
        return count_word_errors(reference_words, hypothesis_words)

    # A row holds the best score of one reference node against each hypothesis node.
    row = [_MAX_WORDS]
    for item in hypothesis:
        row.append(min(row[node] for node in item) if isinstance(item, tuple) else row[-1] + _INSERTION)
    last_uses = {
        node: index for index, item in enumerate(reference) if isinstance(item, tuple) for node in item
    }
    saved_rows = {}
    for index, item in enumerate(reference):
        if index in last_uses:
            saved_rows[index] = row
        if isinstance(item, tuple):
            row = [min(scores) for scores in zip(*(saved_rows[node] for node in item), strict=True)]
            saved_rows = {node: saved for node, saved in saved_rows.items() if last_uses[node] > index}
        else:
            row = _advance_row(row, item, hypothesis)
    errors, insertions, substitutions = (
        row[-1] // unit % _FIELD for unit in (_ERRORS, _INSERTIONS, _SUBSTITUTIONS)
    )
    words = _MAX_WORDS - row[-1] % _FIELD
    return ErrorCounts(words, substitutions, errors - substitutions - insertions, insertions)


def _advance_row(previous: list[int], item: str | OptionalWord, hypothesis: Network) -> list[int]:
    word, deletion = (item, _DELETION) if isinstance(item, str) else (item.word, _OMISSION)
    row = [previous[0] + deletion]
    for index, other in enumerate(hypothesis):
        if isinstance(other, tuple):
            row.append(min(row[node] for node in other))
        else:
            aligned = previous[index] + (_WORD if other == word else _SUBSTITUTION)
            row.append(min(aligned, previous[index + 1] + deletion, row[index] + _INSERTION))
    return row
