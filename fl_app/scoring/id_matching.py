"""Matches hypotheses to references by utterance id."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable

from fl_app.errors import UserError
from fl_app.scoring.transcript_files import TranscriptFile

_AUDIO_EXTENSION = re.compile(r"\.(wav|flac|mp[34]|m4a|aac|og[ga]|opus|sph|amr|gsm|wma|webm|aiff?)$", re.I)


def match_hypotheses(references: TranscriptFile, hypotheses: TranscriptFile) -> dict[str, str]:
    """Return the hypothesis texts by reference id. A reference without a hypothesis is omitted."""
    if hypotheses.texts.keys() <= references.texts.keys():
        return hypotheses.texts
    index = _PathIndex(references.texts)
    folded_index = _PathIndex(references.texts, str.casefold)
    hypothesis_ids: dict[str, str] = {}
    for key, line in hypotheses.line_numbers.items():
        location = f"{hypotheses.path}, line {line}"
        matches = [key] if key in references.texts else index.find_matches(key)
        if not (matches := matches or folded_index.find_matches(key)):
            raise UserError(
                f"{location}: expected an id from {references.path}, such as "
                f"{next(iter(references.texts))!r}, found the unknown id {key!r}. "
                "Correct it, or add its reference."
            )
        if len(matches) > 1:
            raise UserError(
                f"{location}: expected an id of one reference, found {key!r}, which matches both "
                f"{matches[0]!r} and {matches[1]!r}. Write it as {references.path} does."
            )
        if (first_id := hypothesis_ids.setdefault(matches[0], key)) != key:
            raise UserError(
                f"{location}: expected one hypothesis for {matches[0]!r}, found a duplicate of the one on "
                f"line {hypotheses.line_numbers[first_id]}. Remove one of them."
            )
    return {reference: hypotheses.texts[key] for reference, key in hypothesis_ids.items()}


class _PathIndex:
    """Looks up ids that are paths, allowing for omitted leading directories and audio extensions."""

    def __init__(self, keys: Iterable[str], fold: Callable[[str], str] = str) -> None:
        self._fold = fold
        self._keys_by_path: dict[str, list[str]] = defaultdict(list)
        self._keys_by_suffix: dict[str, list[str]] = defaultdict(list)
        for key in keys:
            path, *suffixes = _list_path_suffixes(fold(key))
            self._keys_by_path[path].append(key)
            for suffix in suffixes:
                self._keys_by_suffix[suffix].append(key)

    def find_matches(self, key: str) -> list[str]:
        suffixes = _list_path_suffixes(self._fold(key))
        longest = next(filter(None, map(self._keys_by_path.get, suffixes)), None)
        return longest or self._keys_by_suffix.get(suffixes[0], [])


def _list_path_suffixes(key: str) -> list[str]:
    """Return the trailing parts of a path, longest first: `a/b.wav` gives `a/b` and `b`."""
    stem = _AUDIO_EXTENSION.sub("", unicodedata.normalize("NFC", key))
    parts = stem.replace("\\", "/").removeprefix("./").split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]
