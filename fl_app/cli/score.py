"""`fedasr score`."""

import json
import sys
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Annotated

from fl_app.cli.corpus_options import EncodingOption
from fl_app.cli.parameters import JsonFlag, check_range, declare_argument, declare_option
from fl_app.errors import UserError

_MAX_LISTED_IDS = 5


def score_files(
    reference_path: Annotated[Path, declare_argument("REF", "The correct transcripts.")],
    hypothesis_path: Annotated[Path, declare_argument("HYP", "The recogniser's transcripts.")],
    language: Annotated[str, declare_option("--language CODE", "en, de, fr, es, it, pt, pl or ro.")] = "en",
    draw_count: Annotated[
        int | None, declare_option("--bootstrap DRAWS", "Add a 95% interval, from e.g. 10000 resamples.")
    ] = None,
    encoding: EncodingOption = None,
    optional_words: Annotated[
        bool, declare_option("--optional-words", "HYP may omit a (word) of a trn REF, as with sclite -D.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Compute the word error rate (WER) of a transcript file.

    Each file has `ID text` lines, NIST trn, CSV or TSV with a header, or JSON lines.
    """
    from fl_app.scoring.alternations import count_network_errors, parse_network
    from fl_app.scoring.confidence_interval import compute_ratio_interval
    from fl_app.scoring.error_counts import sum_error_counts
    from fl_app.scoring.id_matching import match_hypotheses
    from fl_app.scoring.transcript_files import read_hypotheses, read_references
    from fl_app.text.normalise import NORMALISER_VERSION, normalise

    check_range("--bootstrap", draw_count, 100, 1_000_000)
    references = read_references(reference_path, encoding)
    if not references.texts:
        raise UserError(f"{reference_path}: expected reference transcripts, found none. Check the path.")
    if optional_words and not references.is_trn:
        raise UserError(f"--optional-words: expected REF in trn format, found another in {reference_path}.")
    hypothesis_file = read_hypotheses(hypothesis_path, encoding)
    hypotheses = match_hypotheses(references, hypothesis_file)
    normalise_text = partial(normalise, language=language)
    utterance_counts = [
        count_network_errors(
            parse_network(text, normalise_text, references.is_trn, optional_words),
            parse_network(hypotheses.get(key, ""), normalise_text, hypothesis_file.is_trn),
        )
        for key, text in references.texts.items()
    ]
    if missing := [key for key in references.texts if key not in hypotheses]:
        listed = ", ".join(missing[:_MAX_LISTED_IDS]) + (", ..." if len(missing) > _MAX_LISTED_IDS else "")
        print(
            f"fedasr: {hypothesis_path} is missing {len(missing)} of {len(references.texts)} utterances "
            f"({listed}). Their words count as deletions.",
            file=sys.stderr,
        )
    counts, interval = sum_error_counts(utterance_counts), None
    if draw_count:
        errors, words = [item.errors for item in utterance_counts], [item.words for item in utterance_counts]
        bounds = compute_ratio_interval(errors, words, draw_count)
        interval = bounds and (max(bounds[0], 0), bounds[1])
    if as_json:
        optional_fields = {"interval": interval} if draw_count else {}
        print(json.dumps({**asdict(counts), "wer": counts.wer, **optional_fields}))
        return
    rate = "undefined" if counts.wer is None else f"{counts.wer:.2%}"
    print(f"WER {rate} (language {language}, normaliser {NORMALISER_VERSION})")
    print(", ".join(f"{name} {count}" for name, count in asdict(counts).items()))
    if draw_count:
        span = f"{interval[0]:.2%} to {interval[1]:.2%}" if interval else "undefined"
        print(f"95% interval {span} ({draw_count} draws of {len(utterance_counts)} utterances)")
