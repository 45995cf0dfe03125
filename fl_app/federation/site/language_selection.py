"""Assigns each corpus its language, and selects the rows in a job's languages.

A job's author chooses the list of languages, and so can ask for each language alone. Every corpus is
therefore read and split whatever the list, and a language below the minimum size is treated as absent.
"""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from fl_app.corpus.source_config import Location
from fl_app.corpus.text_sample import sample_words
from fl_app.federation.host.config import SiteSettings
from fl_app.federation.protocol.error_codes import ErrorCode, RequestRejected
from fl_app.federation.protocol.job import Job
from fl_app.federation.site.corpus_rows import CorpusRows, read_rows
from fl_app.federation.site.selection import MinimumSize, SetKind, UtteranceSet
from fl_app.text.language_id import find_other_language


@dataclass(frozen=True)
class LanguageSelector:
    """Reads a node's rows for `job`. With `ignores_declarations`, every corpus is in the job's language."""

    job: Job
    settings: SiteSettings
    logger: logging.Logger
    ignores_declarations: bool  # The run began before site.yaml had `language`, and keeps its rows.
    extends_test: bool

    def read_sites(self) -> list[tuple[CorpusRows, CorpusRows]]:
        """Return the training and test rows of each site that the node represents, or reject the job."""
        sites = filter(None, map(self._read_site, self.settings.corpus_groups or [()]))
        if not (rows := list(sites)):
            raise RequestRejected(
                ErrorCode.LANGUAGE,
                f"The job's `language` is {', '.join(self.job.languages)}, but no corpus of the minimum size "
                "is in such a language. `fedasr site check` lists the languages.",
            )
        return rows

    def _read_site(self, locations: Sequence[Location]) -> tuple[CorpusRows, CorpusRows] | None:
        role, languages = self.settings.role, self.job.languages
        labelled = [item.model_copy(update={"language": self._get_language(item)}) for item in locations]
        train_rows, test_rows = read_rows(
            labelled, None, test_only=role == "dummy", extends_test=self.extends_test
        )
        for declared, location in zip(locations, labelled, strict=True):
            if not (declared.language or self.ignores_declarations) and location.language in languages:
                check_text_language(location, train_rows + test_rows)
        test_rows = [] if role == "pooled" else test_rows
        train_part, test_part = self._select("training", train_rows), self._select("test", test_rows)
        is_absent = (train_rows and not train_part) or (test_rows and not test_part)
        return None if is_absent else (train_part, test_part)

    def _get_language(self, location: Location) -> str:
        if not self.ignores_declarations and (language := location.language or self.settings.language):
            return language
        if self.job.is_multilingual:
            raise RequestRejected(
                ErrorCode.LANGUAGE_UNDECLARED,
                f"{location.path}: the job's `language` is {', '.join(self.job.languages)}, and this corpus "
                "declares none. Set `language` in site.yaml, for the site or in the corpus's entry.",
            )
        return self.job.languages[0]

    def _select(self, kind: SetKind, rows: CorpusRows) -> CorpusRows:
        small_languages = dict(find_small_languages(kind, rows, self.settings.min_utterances))
        for language in small_languages.keys() & self.job.languages:
            self.logger.warning("%s", small_languages[language])
        languages = set(self.job.languages) - small_languages.keys()
        return [pair for pair in rows if pair[1].language in languages]


def sample_corpus_words(location: Location, rows: CorpusRows) -> list[str]:
    """Return a sample of the words of those `rows` that belong to `location`."""
    language = location.language or ""
    return sample_words([row for path, row in rows if row.language == language and path == location.path])


def check_text_language(location: Location, rows: CorpusRows) -> None:
    """Raise `RequestRejected` if the text of `location` in `rows` is clearly not in `location.language`."""
    if detected := find_other_language(sample_corpus_words(location, rows), str(location.language)):
        raise RequestRejected(
            ErrorCode.LANGUAGE_MISMATCH,
            f"{location.path}: expected text in `{location.language}`, found `{detected}`. Set `language` in "
            "this corpus's entry in site.yaml.",
        )


def find_small_languages(kind: SetKind, rows: CorpusRows, min_utterances: int) -> Iterator[tuple[str, str]]:
    """Yield each language of a multilingual part that is below its minimum size, with a local message."""
    if len({row.language for _, row in rows}) < 2:
        return
    minimum = MinimumSize.from_speakers(min_utterances, (row.speaker for _, row in rows))
    sets: dict[str, UtteranceSet] = defaultdict(dict)
    for index, (_, row) in enumerate(rows):
        sets[row.language] |= {} if row.error else {str(index): row.speaker or f"unlabelled {index}"}
    for language, utterances in sets.items():
        if not minimum.is_met_by(utterances):
            message = (
                f"No job uses the {len(utterances)} {kind} utterances in `{language}`. Each language needs "
                f"{minimum.utterance_count} (`min_utterances`), from {minimum.speaker_count} speakers."
            )
            yield language, message
