"""Splits multi-channel audio into one mono stream for each source of speech."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

import numpy as np

from fl_app.audio.channels import Source, find_sources, mix_channels
from fl_app.audio.crosstalk import HOP_SAMPLES
from fl_app.audio.decoding import SAMPLE_RATE_HZ, Block
from fl_app.audio.vad import compute_speech_probabilities

# Blocks last up to a second. A window ends at the quietest block boundary in this range, and the next
# one has at least `_MIN_TAIL_BLOCKS`.
_MIN_WINDOW_BLOCKS, _MAX_WINDOW_BLOCKS, _MIN_TAIL_BLOCKS = 18, 30, 5
_BOUNDARY_SAMPLES = 1600
_SPEECH_THRESHOLD, _MIN_SPEECH_FRAMES = 0.4, 3
_SPEECH_TEST_SAMPLES = 4 * SAMPLE_RATE_HZ


def separate_sources(blocks: Iterable[Block]) -> Iterator[tuple[int, int, np.ndarray]]:
    """Yield (1-based channel, start sample, mono samples). Channels are regrouped for each window."""
    preferred_channel = 0
    for window in _split_windows(blocks):
        if window[0].samples_SC.shape[1] == 1:
            yield from ((1, block.start, block.samples_SC[:, 0]) for block in window)
            continue
        sources = find_sources([block.samples_SC for block in window], _has_speech, preferred_channel)
        if len(sources) == 1:
            preferred_channel = sources[0].channel
        for source in sources:
            yield from _extract_source(window, source, is_only_source=len(sources) == 1)


def is_single_source(blocks: Iterable[Block]) -> bool:
    """Return whether `blocks` are mono, or stereo that `separate_sources` reports as channel 1 alone."""
    for window in _split_windows(blocks):
        if (channel_count := window[0].samples_SC.shape[1]) > 2 or len(window[0].tracks) > 1:
            return False
        if channel_count == 2:
            sources = find_sources([block.samples_SC for block in window], _has_speech)
            if [source.channel for source in sources] != [0]:
                return False
    return True


def _extract_source(
    window: Sequence[Block], source: Source, *, is_only_source: bool
) -> Iterator[tuple[int, int, np.ndarray]]:
    # Tracks have different codec delays, so their mean would be comb-filtered.
    track = next((track.channels for track in window[0].tracks if source.channel in track.channels), None)
    members = [channel for channel in source.members if not track or channel in track]
    is_kept_S = None if source.is_muted_T is None else ~source.is_muted_T.repeat(HOP_SAMPLES)
    offset = 0
    for block in window:
        samples = mix_channels(block.samples_SC, members)
        if is_kept_S is not None:
            samples = samples * is_kept_S[offset : offset + len(samples)]
        offset += len(samples)
        if is_only_source or samples.any():
            yield source.channel + 1, block.start, samples


def _split_windows(blocks: Iterable[Block]) -> Iterator[list[Block]]:
    window: list[Block] = []
    for block in blocks:
        if window and block.tracks != window[0].tracks:
            yield window
            window = []
        if block.samples_SC.shape[1] == 1:
            yield [block]
            continue
        window.append(block)
        if len(window) == _MAX_WINDOW_BLOCKS + _MIN_TAIL_BLOCKS:
            energies = [
                np.square(before.samples_SC[-_BOUNDARY_SAMPLES:]).sum()
                + np.square(after.samples_SC[:_BOUNDARY_SAMPLES]).sum()
                for before, after in pairwise(window[_MIN_WINDOW_BLOCKS - 1 : _MAX_WINDOW_BLOCKS + 1])
            ]
            stop = _MIN_WINDOW_BLOCKS + int(np.argmin(energies))
            yield window[:stop]
            window = window[stop:]
    if window:
        yield window


def _has_speech(samples: np.ndarray) -> bool:
    return any(
        np.count_nonzero(compute_speech_probabilities(part) > _SPEECH_THRESHOLD) >= _MIN_SPEECH_FRAMES
        for part in np.array_split(samples, len(samples) // _SPEECH_TEST_SAMPLES + 1)
    )
