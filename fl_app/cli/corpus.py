"""`fedasr corpus`: inspect a corpus, or derive another from it."""

import json
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from fl_app.cli.corpus_options import CorpusOptions, DegradationOptions, resolve_language
from fl_app.cli.parameters import JsonFlag, OutputDirectory, declare_option
from fl_app.cli.terminal import handle_sigterm, print_message, track_progress
from fl_app.corpus.utterance import Utterance


@dataclass(frozen=True)
class MetadataDefaults:
    """Values for the metadata fields that an utterance lacks."""

    speaker: Annotated[str, declare_option("--speaker ID", "Default speaker id.")] = ""
    gender: Annotated[str, declare_option("--gender TEXT", "Default gender.")] = ""
    age: Annotated[str, declare_option("--age TEXT", "Default age.")] = ""
    accent: Annotated[str, declare_option("--accent TEXT", "Default accent.")] = ""
    quality: Annotated[str, declare_option("--quality TEXT", "Default quality rating.")] = ""
    source: Annotated[str, declare_option("--source TEXT", "Default source of the recording.")] = ""
    licence: Annotated[str, declare_option("--licence --license TEXT", "Default licence.")] = ""
    speech_type: Annotated[str, declare_option("--speech-type --type TEXT", "Default speech type.")] = ""

    def fill_missing(self, row: Utterance) -> Utterance:
        """Return `row` with its empty metadata fields set to these values."""
        return row._replace(**{name: getattr(row, name) or value for name, value in vars(self).items()})


def check_corpus(
    options: CorpusOptions,
    letters: Annotated[
        str, declare_option("--letters TEXT", "Characters to add to the alphabet, as `letters` in a job.")
    ] = "",
    as_json: JsonFlag = False,
) -> None:
    """Summarise a corpus, and list its unusable utterances."""
    from fl_app.cli.corpus_summary import format_summary, serialize_summary
    from fl_app.corpus.validation import validate_corpus

    corpus, language = options.open_corpus(), resolve_language(options.language)
    summary = validate_corpus(corpus, language, letters.lower(), track_progress)
    print(json.dumps(serialize_summary(summary)) if as_json else format_summary(summary))


def list_utterances(
    options: CorpusOptions,
    no_audio: Annotated[
        bool, declare_option("--no-audio", "Open no recording. `seconds` is null unless the manifest has it.")
    ] = False,
) -> None:
    """Print one line of JSON for each utterance."""
    from fl_app.corpus.jsonl_export import format_jsonl

    def iter_valid_rows() -> Iterator[Utterance]:
        for row in options.open_corpus():
            if row.error:
                _report_skipped(row, row.error)
            else:
                yield row

    with suppress(BrokenPipeError):  # For example, when piped into `head`.
        sys.stdout.writelines(format_jsonl(iter_valid_rows(), decode_audio=not no_audio))


def cut_corpus(directory: OutputDirectory, options: CorpusOptions, defaults: MetadataDefaults) -> None:
    """Write a copy with one audio file for each utterance.

    The metadata options, from --speaker on, apply to the utterances that have no such value.
    """
    _write_copy(options, directory, defaults.fill_missing)


def select_utterances(
    keyword_file: Annotated[Path, declare_option("--keywords FILE", "One word or phrase on each line.")],
    directory: OutputDirectory,
    options: CorpusOptions,
) -> None:
    """Write a copy with only the utterances that contain a keyword."""
    from fl_app.corpus.transcript_cleanup import extract_spoken_text
    from fl_app.text.keyword_list import KeywordFilter, read_keywords

    keywords = read_keywords(keyword_file, encoding=options.read_options.encoding)
    matches = KeywordFilter(keywords, resolve_language(options.language)).matches
    _write_copy(options, directory, lambda row: row if matches(extract_spoken_text(row)) else None)


def degrade_corpus(directory: OutputDirectory, options: CorpusOptions, effects: DegradationOptions) -> None:
    """Write a copy with reverberation, noise and a lossy codec."""
    _write_copy(options, directory, lambda row: row, effects.create_degrader())


def _report_skipped(row: Utterance, reason: str) -> None:
    print_message(f"Skipped {row.manifest_position}: {reason}")


@handle_sigterm()
def _write_copy(options: CorpusOptions, directory: Path, *transforms: Any) -> None:
    """`transforms` are the `transform_row` and, optionally, the `transform_audio` of `write_corpus`."""
    from fl_app.corpus.writer import write_corpus

    corpus = options.open_corpus()
    result = write_corpus(corpus, directory, track_progress, *transforms)
    for note in corpus.notes:
        print_message(note)
    for row, reason in result.skipped_rows:
        _report_skipped(row, reason)
    written = f"{result.utterance_count} utterances, {result.duration_s:,.1f} s"
    print(f"{directory}: {written}; {len(result.skipped_rows)} left out.")
