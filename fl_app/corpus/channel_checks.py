"""Finds utterances that specify no channel although their channels contain different speech.

Comparing channels costs ten times as much as decoding them, so stereo is first screened by sampled levels.
Axes: S samples, C channels, N decoded frames, T spectrogram frames.
"""

import math
from bisect import bisect_left
from collections.abc import Sequence
from itertools import groupby

import av
import numpy as np
from av.audio.frame import format_dtypes

from fl_app.audio.channels import find_sources, mix_channels, select_mix_channels
from fl_app.audio.crosstalk import HOP_SAMPLES, Spectrogram
from fl_app.audio.decoding import MAX_CLIP_S, SAMPLE_RATE_HZ, AudioTooLong, Block, UnreadableAudio
from fl_app.audio.segment import AudioSegment
from fl_app.audio.segment_reader import SegmentReader

_LEVEL_INTERVAL_S, _LEVEL_SAMPLES, _BATCH_SIZE = 0.25, 512, 32
_MIN_ACTIVE_RATIO, _DYNAMIC_RANGE_RATIO = 10 ** (6 / 10), 10 ** (40 / 10)
_MIN_BALANCE_RANGE_DB, _MAX_BALANCE_RANGE_DB = 6, 20
_MIN_ACTIVE_S = 0.3


class StereoLevels:
    """The power of both channels of one stereo track, sampled once in every `_LEVEL_INTERVAL_S`."""

    def __init__(self) -> None:
        self._times_s: list[float] = []
        self._powers: list[list[float]] = []
        self._pending: list[np.ndarray] = []

    def add_frame(self, time_s: float, frame: av.AudioFrame) -> float:
        """Sample the levels of `frame`, and return the time from which the next frame is needed."""
        if frame.layout.nb_channels == 2 and (count := min(frame.samples, _LEVEL_SAMPLES)):
            planes, dtype = frame.planes, format_dtypes[frame.format.name]
            if len(planes) == 2:
                samples_CS = np.array([np.frombuffer(plane, dtype, count) for plane in planes])
            else:
                samples_CS = np.frombuffer(planes[0], dtype, 2 * count).reshape(-1, 2).T
            if self._pending and (len(self._pending) == _BATCH_SIZE or self._pending[0].shape[1] != count):
                self._compute_powers()
            self._times_s.append(time_s)
            self._pending.append(samples_CS)
        return time_s + _LEVEL_INTERVAL_S

    def can_have_two_sources(self, segment: AudioSegment) -> bool:
        """Return whether the channel balance varies within `segment`, or no frame was sampled."""
        if not self._times_s:
            return True
        self._compute_powers()
        start = bisect_left(self._times_s, segment.start_s)
        if not (powers := self._powers[start : bisect_left(self._times_s, segment.end_s or math.inf)]):
            return False
        # A channel is active where it exceeds both its own noise level and `floor`.
        floor = max(map(max, powers)) / _DYNAMIC_RANGE_RATIO
        left_threshold, right_threshold = (
            max(floor, _MIN_ACTIVE_RATIO * sorted(channel)[len(powers) // 10])
            for channel in zip(*powers, strict=True)
        )
        left_ratios = (left / max(right, floor) for left, right in powers if left > left_threshold)
        right_ratios = (right / max(left, floor) for left, right in powers if right > right_threshold)
        # The range of a random sample grows with its size, so the threshold rises by 1 dB for each level.
        threshold_db = min(_MIN_BALANCE_RANGE_DB + len(powers), _MAX_BALANCE_RANGE_DB)
        return max(left_ratios, default=0) * max(right_ratios, default=0) > 10 ** (threshold_db / 10)

    def _compute_powers(self) -> None:
        if self._pending:
            samples_NCS = np.array(self._pending, np.float32)
            with np.errstate(all="ignore"):  # Float samples can overflow.
                samples_NCS -= samples_NCS.mean(2, keepdims=True)
                self._powers += (np.vecdot(samples_NCS, samples_NCS) / samples_NCS.shape[2]).tolist()
            self._pending.clear()


def describe_mixed_channels(reader: SegmentReader, path: str, segment: AudioSegment | None) -> str:
    """Return a warning if several channels of the utterance have independent sources, otherwise ""."""
    try:
        blocks, _ = reader.read_blocks(path, segment, MAX_CLIP_S)
    except (UnreadableAudio, AudioTooLong):  # Validation reports these separately.
        return ""
    runs = (list(run) for _, run in groupby(blocks, lambda block: block.tracks))
    return next(filter(None, map(_describe_sources, runs)), "")


def _describe_sources(blocks: Sequence[Block]) -> str:
    chunks = [np.nan_to_num(block.samples_SC) for block in blocks]
    samples_SC, active_sources = np.concatenate(chunks), {}
    # Voice activity detection needs the `analyst` extra, so any signal other than steady noise counts.
    for source in find_sources(chunks, has_speech=lambda _: True):
        is_active_T = Spectrogram(mix_channels(samples_SC, source.members)).active_power_T > 0
        if source.is_muted_T is not None:
            is_active_T &= ~source.is_muted_T
        if np.count_nonzero(is_active_T) * HOP_SAMPLES >= _MIN_ACTIVE_S * SAMPLE_RATE_HZ:
            active_sources[str(source.channel + 1)] = source.members
    if len(active_sources) < 2:
        return ""
    mixed_channels = set(select_mix_channels(chunks, blocks[0].tracks))
    mixed_numbers = [number for number, members in active_sources.items() if mixed_channels & set(members)]
    if len(mixed_numbers) == len(active_sources):
        content = "their average"
    else:
        content = f"only channel {' and '.join(mixed_numbers)}" if mixed_numbers else "none of them"
    return (
        f"channels {' and '.join(active_sources)} contain different audio, and the clip has {content}. "
        "If the transcript covers only one channel, specify it in a `channel` column."
    )
