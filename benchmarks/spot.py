"""Keyword spotting in the posteriors against transcript matching, on the corpora's test parts.

The lists are the references' most frequent keywords, and their most frequent long ones. `--fit` uses only the
training parts, and prints the weights and the threshold for search/posterior_search.py.
"""

import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
from inputs import BASE_MODEL
from table import Row, create_parser, print_progress, print_results

from fl_app.corpus.load import Corpus
from fl_app.corpus.transcript_cleanup import extract_spoken_text
from fl_app.corpus.utterance import Utterance
from fl_app.recognition import Transcript, open_recogniser, transcribe
from fl_app.search import Spotter, make_keywords
from fl_app.search.detection_metrics import DetectionScorer
from fl_app.search.posterior_search import THRESHOLD

LIST_SIZE = 88
FALSE_ALARMS_PER_HOUR = 4  # The target is 5, which leaves a margin for sampling error.


def rank_keywords(rows: list[Utterance], language: str = "en") -> list[str]:
    return list(make_keywords(map(extract_spoken_text, rows), language=language, top=10**6).counts)


def build_lists(keywords: list[str]) -> dict[str, list[str]]:
    long_keywords = [keyword for keyword in keywords if len(keyword) > 6]
    return {"commonest 88": keywords[:LIST_SIZE], "commonest 88 of 7+ letters": long_keywords[:LIST_SIZE]}


def collect_candidates(rows: list[Utterance], transcripts: list[Transcript], keywords: list[str]) -> tuple:
    """Return each posterior match's features, and whether the reference has an unmatched occurrence."""
    spotter = Spotter(keywords, threshold=0, match_variants=False)
    scorer, features, labels = DetectionScorer(rows, spotter), [], []
    for transcript, channels in zip(transcripts, spotter.find_matches(transcripts), strict=True):
        unmatched = scorer.count_reference_keywords(transcript)[0]
        matches = [match for channel in channels for match in channel.transcript_matches]
        unmatched -= Counter(keywords[match.keyword_index] for match in matches)
        candidates = [match for channel in channels for match in channel.posterior_matches.values()]
        for candidate in sorted(candidates, key=lambda candidate: candidate.features.cost):
            features.append(candidate.features)
            labels.append(unmatched[keywords[candidate.keyword_index]] > 0)
            unmatched[keywords[candidate.keyword_index]] -= 1
    return np.array(features, float), np.array(labels)


def fit_confidence(rows: list[Utterance], transcripts: list[Transcript]) -> None:
    from sklearn.linear_model import LogisticRegression

    keywords = rank_keywords(rows)
    model = LogisticRegression(max_iter=5000).fit(*collect_candidates(rows, transcripts, keywords))
    by_list = [collect_candidates(rows, transcripts, words) for words in build_lists(keywords).values()]
    features, labels = (np.concatenate(arrays) for arrays in zip(*by_list, strict=True))
    max_count = int(FALSE_ALARMS_PER_HOUR * len(by_list) * sum(item.seconds for item in transcripts) / 3600)
    false_scores = np.sort(model.predict_proba(features)[~labels, 1])[::-1]
    print(f"WEIGHTS = {tuple(model.coef_[0].round(3).tolist())}\nBIAS = {model.intercept_[0]:.3f}")
    print(f"THRESHOLD = {np.ceil(100 * false_scores[max_count]) / 100}")


def measure_list(name: str, words: list[str], rows: list[Utterance], transcripts: list) -> list[Row]:
    results = []
    for threshold in (THRESHOLD, None):
        spotter = Spotter(words, threshold=threshold, match_variants=False)
        scorer = DetectionScorer(rows, spotter)
        for transcript, hits in spotter.search(transcripts):
            scorer.score_hits(transcript, hits)
        results.append(scorer.detection)
    counts, baseline = results
    print_progress(f"{name}: {counts} against {baseline}")
    misses = counts.said - counts.found, baseline.said - baseline.found
    false_alarms = counts.false_alarms_per_hour or 0, baseline.false_alarms_per_hour
    return [
        Row.from_costs(f"{name}: missed of {counts.said}", "keywords", *misses, "1.5x"),
        Row(f"{name}: false alarms", "an hour", *false_alarms, target="5 more"),
    ]


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("corpora", type=Path, nargs="+", help="in English, with a file for each utterance")
    parser.add_argument("--cache", type=Path, help="directory that caches the posteriors")
    parser.add_argument("--fit", action="store_true")
    args = parser.parse_args()
    corpora = [Corpus(path).parts() for path in args.corpora]
    rows = [row for parts in corpora for row in (parts.train if args.fit else parts.test)]
    paths, recogniser = [row.path for row in rows], open_recogniser(BASE_MODEL)
    with tempfile.TemporaryDirectory() as scratch:
        cache = args.cache or scratch
        transcripts = list(transcribe(paths, recogniser, cache=cache))
        if args.fit:
            fit_confidence(rows, transcripts)
            return
        keywords, results = rank_keywords(rows), []
        for name, words in build_lists(keywords).items():
            results += measure_list(name, words, rows, transcripts)
        start_s = time.process_time()
        spotter = Spotter(keywords[LIST_SIZE : 2 * LIST_SIZE])
        audio_s = sum(item.seconds for item, _ in spotter.search(transcribe(paths, recogniser, cache=cache)))
        speed = audio_s / (time.process_time() - start_s)
    results.append(Row(f"a new list, {len(paths)} files", "x real time", speed, target="1000"))
    print_results(results, args.json)


if __name__ == "__main__":
    main()
