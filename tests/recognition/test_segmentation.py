"""Segmentation into chunks, CTC decoding and subtitle cues."""

from itertools import pairwise

import numpy as np
import pytest
import torch

from fl_app.audio.decoding import Block
from fl_app.audio.vad import FRAME_SAMPLES, compute_frame_levels
from fl_app.models.alphabet import Alphabet
from fl_app.recognition import Transcript, segmentation
from fl_app.recognition.ctc_decoding import decode_greedily
from fl_app.recognition.ctc_likelihood import compute_log_likelihoods
from fl_app.recognition.recogniser import TranscriptSegment, Word
from fl_app.recognition.segmentation import split_into_chunks
from fl_app.recognition.subtitles import render_srt, render_vtt
from tests.sample_audio import RATE_HZ

ALPHABET = Alphabet().add_characters("abc")


@pytest.mark.parametrize("seed", range(12))
def test_each_speech_frame_is_in_exactly_one_chunk(seed, monkeypatch):
    """The mock VAD reports every non-zero frame as speech, so the speech frames are known."""
    monkeypatch.setattr(
        segmentation, "compute_speech_probabilities", lambda x: 1.0 * (compute_frame_levels(x) > 0)
    )
    rng = np.random.default_rng(seed)
    lengths = rng.choice([3, 10, 40, 200, 900, 5000], 14, p=[0.2, 0.2, 0.25, 0.2, 0.1, 0.05])
    is_speech = np.repeat(np.arange(len(lengths)) % 2 == seed % 2, lengths)
    samples = (np.repeat(is_speech, FRAME_SAMPLES) * rng.normal(size=FRAME_SAMPLES * len(is_speech))).astype(
        "f4"
    )
    edges = [0, *np.sort(rng.integers(0, len(samples), 60)), len(samples)]
    chunks = list(
        split_into_chunks(Block(start, samples[start:stop, None]) for start, stop in pairwise(edges))
    )

    midpoints_s = (np.flatnonzero(is_speech) + 0.5) * FRAME_SAMPLES / RATE_HZ
    assert (sum((chunk.start <= midpoints_s) & (midpoints_s < chunk.end) for chunk in chunks) == 1).all()
    assert all(chunk.end <= next_chunk.start for chunk, next_chunk in pairwise(chunks))
    for chunk in chunks:
        assert 0 < chunk.duration_s <= 20
        expected = samples[round(chunk.start * RATE_HZ) : round(chunk.end * RATE_HZ)]
        assert not expected.any() or np.corrcoef(expected, chunk.samples_without_context)[0, 1] > 0.999


def test_word_at_a_boundary_belongs_to_exactly_one_segment():
    left, right = TranscriptSegment(0, 10, []), TranscriptSegment(10, 20, [])
    for start in np.arange(9, 11, 0.125):
        assert left.contains_midpoint(start, start + 0.5) + right.contains_midpoint(start, start + 0.5) == 1


def test_log_likelihoods_match_torch_ctc_loss():
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(60, len(ALPHABET.tokens)))
    logits[:, ALPHABET.delimiter_id] = -50
    log_probs = torch.tensor(logits).log_softmax(1)
    spans = [
        (rng.integers(3, 6, rng.integers(1, 5)).tolist(), int(first), int(first + rng.integers(8, 20)))
        for first in rng.integers(0, 40, 600)
    ]
    expected = [
        -torch.ctc_loss(
            log_probs[first:stop, None], torch.tensor([labels]), [stop - first], [len(labels)], reduction=2
        )
        for labels, first, stop in spans
    ]
    text_spans = [(ALPHABET.decode(labels), first, stop) for labels, first, stop in spans]
    assert compute_log_likelihoods(ALPHABET, log_probs.numpy(), text_spans) == pytest.approx(
        np.array(expected), abs=1e-3
    )


def test_greedy_decoding_preserves_double_letters_and_frame_ranges():
    frames = np.eye(len(ALPHABET.tokens))[[0, 3, 3, 0, 3, 2, 2, 0, 4, 0]]
    assert decode_greedily(ALPHABET, frames) == [("aa", 1, 5), ("b", 8, 9)]


def test_subtitles_split_at_pauses_and_escape_markup():
    words = [Word("<b>", 0.5, 0.9, 1), Word("a-->b", 1, 1.5, 1), Word("{\\an8}", 3661, 3661.2, 1)]
    transcript = Transcript(path="a", segments=[TranscriptSegment(0, 3662, words)])
    assert render_srt(transcript) == (
        "1\n00:00:00,500 --> 00:00:01,500\n‹b› a--›b\n\n2\n01:01:01,000 --> 01:01:01,700\n(\\an8)\n\n"
    )
    assert render_vtt(transcript).startswith(
        "WEBVTT\n\n00:00:00.500 --> 00:00:01.500\n&lt;b&gt; a--&gt;b\n\n"
    )
