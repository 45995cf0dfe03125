"""`fedasr keywords` and `fedasr spot`."""

import json
import sys
from pathlib import Path
from typing import Annotated

from fl_app.cli.corpus_options import EncodingOption, ReadOptions, declare_language
from fl_app.cli.parameters import (
    JsonFlag,
    check_exclusive,
    check_new_file,
    check_range,
    declare_argument,
    declare_option,
)
from fl_app.cli.recogniser_options import BatchOptions, RecordingBatch
from fl_app.cli.terminal import create_output_directory, print_message, print_output
from fl_app.common.files import write_text
from fl_app.errors import UserError


def extract_keywords(
    documents: Annotated[list[Path], declare_argument("DOCUMENT", "Text, HTML or PDF, or a directory.")],
    lemma_count: Annotated[int, declare_option("--top N", "Number of most frequent words to list.")] = 100,
    exclude_file: Annotated[Path | None, declare_option("--exclude FILE", "Words to omit.")] = None,
    language: Annotated[
        str | None, declare_language("en, de, fr, es, it, pt, pl or ro (default: detected).")
    ] = None,
    encoding: EncodingOption = None,
    output_path: Annotated[Path | None, declare_option("--out FILE", "A new file (default: stdout).")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Make a keyword list for `fedasr spot` from documents."""
    from fl_app.search import make_keywords, read_keywords
    from fl_app.search.documents import find_documents, read_document
    from fl_app.text.character_sets import CHARACTERS_BY_LANGUAGE

    if language not in (None, *CHARACTERS_BY_LANGUAGE):
        codes = ", ".join(CHARACTERS_BY_LANGUAGE)
        raise UserError(f"--language: expected one of {codes}, found {language!r}.")
    check_range("--top", lemma_count, 1)
    check_new_file(output_path)
    encoding = ReadOptions(encoding=encoding).to_location(documents[0]).encoding
    files = [file for path in documents for file in find_documents(path)]
    result = make_keywords(
        (text for file in files for text in read_document(file, encoding)),
        language=language,
        top=lemma_count,
        excluded=read_keywords(exclude_file, encoding=encoding, allow_empty=True) if exclude_file else (),
    )
    if not (counts := result.counts):
        raise UserError(f"{files[0]}: expected content words, found only stop words, numbers or no text.")
    listing = "".join(f"{lemma}\n" for lemma in counts)
    if output_path:
        write_text(output_path, listing)
    if as_json:
        print(json.dumps({"language": result.language, "keywords": list(counts), "counts": counts}))
    elif not output_path:
        sys.stdout.write(listing)
    print_message(f"{len(counts):,} keywords, in the language {result.language}.")


def spot_keywords(
    keyword_file: Annotated[Path, declare_option("--keywords FILE", "Keyword list, as text or a table.")],
    options: BatchOptions,
    read_options: ReadOptions,
    output_directory: Annotated[
        Path | None, declare_option("--out DIR", "New or empty directory for the hits as HTML, CSV and JSON.")
    ] = None,
    as_json: Annotated[bool, declare_option("--json", "Print one line of JSON for each hit.")] = False,
    reference_path: Annotated[
        Path | None, declare_option("--references CORPUS", "Correct transcripts, to score the hits.")
    ] = None,
    threshold: Annotated[
        float | None, declare_option("--threshold P", "Minimum confidence of a hit that the text lacks.")
    ] = None,
    transcript_only: Annotated[bool, declare_option("--transcript-only", "Search only the text.")] = False,
) -> None:
    """Find keywords in audio or video files.

    It searches the transcribed text, and a CTC model's posteriors for keywords that the text lacks.
    """
    from fl_app.corpus.load import Corpus
    from fl_app.rendering.number_formats import format_count, format_percent
    from fl_app.search import Spotter, read_keywords
    from fl_app.search.detection_metrics import DetectionScorer
    from fl_app.search.hit_formats import format_file_status, format_hit, serialise_hit
    from fl_app.search.hit_writer import HitWriter
    from fl_app.search.posterior_search import THRESHOLD

    check_exclusive({"--threshold": threshold, "--transcript-only": transcript_only})
    check_range("--threshold", threshold, 0, 1)
    spotter = Spotter(
        read_keywords(keyword_file, encoding=read_options.to_location(keyword_file).encoding),
        language=options.language,
        threshold=THRESHOLD if threshold is None and not transcript_only else threshold,
    )
    batch, scorer, hit_count = RecordingBatch(options), None, 0
    if reference_path:
        scorer = DetectionScorer(Corpus(read_options.to_location(reference_path), options.language), spotter)
        if not any(map(scorer.get_utterances, batch.files)):
            raise UserError(f"{reference_path}: expected transcripts of these recordings, found none.")
    with create_output_directory(output_directory) as directory:
        writer = HitWriter(directory, spotter.keywords) if directory else None
        for transcript, hits in spotter.search(batch):
            hit_count += len(hits)
            if scorer:
                scorer.score_hits(transcript, hits)
            if writer:
                writer.add(transcript, hits)
            if hits:
                print_output("\n".join(map(serialise_hit if as_json else format_hit, hits)))
            (print_message if as_json else print_output)(format_file_status(transcript, len(hits)))
        if writer:
            writer.write(scorer.detection if scorer else None, batch.skipped_files)
    hint = f" Open {output_directory / 'hits.html'}" if output_directory else ""
    print_message(f"{format_count(hit_count, 'hit')} in {format_count(len(batch.files), 'file')}.{hint}")
    if scorer:
        counts, rate = scorer.detection, format_percent(scorer.detection.true_positive_rate)
        print_message(
            f"Found {counts.found:,} of {counts.said:,} keywords (true-positive rate "
            f"{rate}), with {format_count(counts.false_alarms, 'false alarm')} "
            f"({counts.false_alarms_per_hour or 0:.1f} an hour)."
        )
    batch.check_all_transcribed()
