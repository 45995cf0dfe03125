"""The false alarms that inexact transcript hits add, on the test parts of corpora in one language.

The lists are the references' most frequent lemmas, unchanged and with `*` appended. Every inexact hit is a
false alarm unless the reference has an exact match of the lemma that the transcript lacks.
Without `--model` the reference texts are searched, as if the recogniser made no errors.
"""

from pathlib import Path

from spot import LIST_SIZE, rank_keywords
from table import Row, create_parser, print_progress, print_results

from fl_app.audio.decoding import read_header_duration
from fl_app.corpus.load import Corpus
from fl_app.corpus.transcript_cleanup import extract_spoken_text
from fl_app.corpus.utterance import Utterance
from fl_app.recognition import Transcript, open_recogniser, transcribe
from fl_app.recognition.recogniser import TranscriptSegment, Word
from fl_app.search import Spotter
from fl_app.search.detection_metrics import DetectionCounts, DetectionScorer


def build_reference_transcript(row: Utterance, language: str) -> Transcript:
    duration_s = read_header_duration(row.path)
    if duration_s is None:
        raise SystemExit(f"{row.path}: its header has no duration. Pass --model to transcribe it.")
    words = [Word(text, 0, duration_s, 1) for text in extract_spoken_text(row).split()]
    segment = TranscriptSegment(0, duration_s, words, language)
    return Transcript(path=row.path, seconds=duration_s, segments=[segment])


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("corpora", type=Path, nargs="+", help="with a file for each utterance")
    parser.add_argument("--language", default="en")
    parser.add_argument("--model", help="search this model's transcripts")
    parser.add_argument("--cache", type=Path, help="directory that caches the transcripts")
    args = parser.parse_args()
    rows = [row for path in args.corpora for row in Corpus(path).parts().test]
    if args.model:
        recogniser = open_recogniser(args.model)
        transcripts = list(transcribe([row.path for row in rows], recogniser, cache=args.cache))
    else:
        transcripts = [build_reference_transcript(row, args.language) for row in rows]

    def count_hits(lemmas: list[str], suffix: str = "", match_variants: bool = False) -> DetectionCounts:
        scorer = DetectionScorer(rows, Spotter(lemmas, language=args.language, match_variants=False))
        keywords = [lemma + suffix for lemma in lemmas]
        spotter = Spotter(keywords, language=args.language, threshold=None, match_variants=match_variants)
        for transcript, hits in spotter.search(transcripts):
            scorer.score_hits(transcript, [hit._replace(keyword=hit.keyword.rstrip("*")) for hit in hits])
        return scorer.detection

    all_lemmas, results = rank_keywords(rows, args.language), []
    for lemmas in (all_lemmas[:LIST_SIZE], all_lemmas):
        baseline = count_hits(lemmas)
        for name, counts in (
            ("spellings and compounds", count_hits(lemmas, match_variants=True)),
            ("wildcards", count_hits(lemmas, suffix="*")),
        ):
            label = f"{len(lemmas)} lemmas, {name}"
            print_progress(f"{label}: {counts} against {baseline}")
            added_per_hour = 3600 * (counts.false_alarms - baseline.false_alarms) / baseline.seconds
            results.append(Row(f"{label}: added false alarms", "an hour", added_per_hour))
    print_results(results, args.json)


if __name__ == "__main__":
    main()
