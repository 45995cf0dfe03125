import hashlib
from collections import Counter
from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest

from fl_app.models.subword_alphabet import SubwordAlphabet
from fl_app.recognition.ctc_decoding import build_words, decode_greedily
from fl_app.recognition.ctc_likelihood import compute_log_likelihoods
from fl_app.recognition.ctc_recogniser import _add_words
from fl_app.recognition.pipeline import Recording
from fl_app.recognition.recogniser import Posteriors, TranscriptSegment, Word
from fl_app.recognition.sparse_log_probs import KEPT_TOKEN_COUNT, compress_log_probs
from fl_app.recognition.transcript_cache import TranscriptCacheEntry
from tests.lm.helpers import build_log_probs
from tests.subwords import SUBWORDS

LARGE = SubwordAlphabet(("▁", *(f"▁{index}" for index in range(1023)), "<pad>"), 1024, 0)


def draw_log_probs(frame_count, token_count, scale=1):
    logits = np.random.default_rng(0).normal(scale=scale, size=(frame_count, token_count))
    return logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)


def test_greedy_words_have_times_and_confidences():
    frames = ["-", "▁the", "▁the", "▁a", "-", "▁a", "▁", "-", "o", {"n": 0.6, "-": 0.4}, "-", "▁c", "at"]
    log_probs = build_log_probs(frames, SUBWORDS)
    words = build_words(Posteriors(SUBWORDS, 10, 0.08, log_probs), decode_greedily(SUBWORDS, log_probs))
    assert words == [
        Word("the", 10.08, 10.24, 1),
        Word("a", 10.24, 10.32, 1),
        Word("a", 10.4, 10.48, 1),
        Word("on", 10.64, 10.8, 0.6),
        Word("cat", 10.88, 11.04, 1),
    ]


@pytest.mark.parametrize(("context_frame_count", "expected_end"), [(0, 0.2), (12, 0.24)])
def test_a_word_ends_after_its_segment_only_within_context(context_frame_count, expected_end):
    log_probs = build_log_probs(["-", "▁c", "at", *"-" * context_frame_count], SUBWORDS)
    posteriors, spans = Posteriors(SUBWORDS, 0, 0.08, log_probs), decode_greedily(SUBWORDS, log_probs)
    segment = _add_words(TranscriptSegment(0, 0.2, []), posteriors, spans)
    assert segment.words == [Word("cat", 0.08, expected_end, 1)]


def test_likelihood_equals_the_sum_over_all_paths_that_spell_the_text():
    alphabet = SubwordAlphabet(("▁", "a", "b", "▁a", "ab", "▁aba", "<pad>"), 6, 0)
    log_probs = draw_log_probs(6, len(alphabet.tokens))
    spans, expected = [], []
    for first, stop in ((0, 1), (1, 6), (3, 6)):
        probs_by_text = Counter()
        for path in product(range(len(alphabet.tokens)), repeat=stop - first):
            text = alphabet.decode(alphabet.collapse(path)).replace(" ", "")
            probs_by_text[text] += np.exp(log_probs[range(first, stop), path].sum())
        spans += [(text, first, stop) for text in probs_by_text]
        expected += probs_by_text.values()
    assert compute_log_likelihoods(alphabet, log_probs, spans) == pytest.approx(np.log(expected), abs=1e-4)
    assert compute_log_likelihoods(alphabet, log_probs, [("bb", 0, 2), ("c", 0, 6)]).max() < -600


def test_sparse_posteriors_keep_the_top_tokens_and_the_total_probability():
    log_probs = draw_log_probs(50, len(LARGE.tokens), scale=3).astype(np.float16)
    restored = np.asarray(compress_log_probs(LARGE, log_probs))
    is_top = log_probs > np.sort(log_probs)[:, [-KEPT_TOKEN_COUNT]]
    assert np.array_equal(restored[is_top], log_probs[is_top])
    assert np.exp(restored).sum(1) == pytest.approx(1, abs=0.01)


def test_cache_restores_sparse_and_dense_subword_posteriors_at_under_7_mb_an_hour(tmp_path):
    segments = []
    for alphabet, frame_count in ((LARGE, 4500), (SUBWORDS, 3), (LARGE, 2)):
        log_probs = draw_log_probs(frame_count, len(alphabet.tokens)).astype(np.float16)
        posteriors = Posteriors(alphabet, 0, 0.08, compress_log_probs(alphabet, log_probs))
        segments.append(TranscriptSegment(0, frame_count * 0.08, [], posteriors=posteriors))
    entry = TranscriptCacheEntry(tmp_path, hashlib.sha256(), SimpleNamespace(hash="", settings=""))
    entry.save(Recording(seconds=360, segments=segments))
    assert next(tmp_path.iterdir()).stat().st_size < 700_000
    restored = Recording()
    assert entry.restore(restored)
    for actual, expected in zip(restored.segments, segments, strict=True):
        assert actual.posteriors[:3] == expected.posteriors[:3]
        assert np.array_equal(actual.posteriors.log_probs_TV, expected.posteriors.log_probs_TV)
