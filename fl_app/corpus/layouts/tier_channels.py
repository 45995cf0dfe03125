"""Finds each speaker's channel in a recording whose tiers overlap. Axes: C channels, S samples."""

import math
from itertools import chain

import numpy as np

from fl_app.audio.decoding import UnreadableAudio
from fl_app.audio.segment import AudioSegment
from fl_app.audio.segment_reader import SegmentReader
from fl_app.corpus.spans import Span, get_spans, subtract_spans, sum_durations
from fl_app.corpus.utterance import Utterance

_MIN_OVERLAP_S = 0.05
_MIN_SOLO_S, _SAMPLE_S = 1, 3
_MIN_POWER_RATIO = 10  # 10 dB. The microphones of one stereo pair differ by less.
_MAX_CORRELATION = 0.5
_MAX_CHANNELS = 8


def assign_channels(recording: str, tiers: dict[str, list[Utterance]]) -> dict[str, list[Utterance]]:
    """Set each tier's channel if speakers overlap and `recording` has them on different channels."""
    spans = {name: get_spans(rows) for name, rows in tiers.items()}
    overlap_s = sum_durations(chain(*spans.values())) - sum_durations(get_spans(chain(*tiers.values())))
    if overlap_s < _MIN_OVERLAP_S:
        return tiers
    solo_spans = {
        name: subtract_spans(spans[name], get_spans(chain(*(tiers[key] for key in tiers if key != name))))
        for name in tiers
    }
    try:
        channels = _find_channels(recording, spans, solo_spans)
    except UnreadableAudio:  # It is reported for each utterance when its audio is read.
        return tiers
    if len(set(channels.values())) < 2:
        return tiers
    return {name: [_set_channel(row, channels.get(name)) for row in rows] for name, rows in tiers.items()}


def _set_channel(row: Utterance, channel: int | None) -> Utterance:
    return row._replace(segment=row.segment and row.segment._replace(channel=channel))


def _find_channels(
    recording: str, spans: dict[str, list[Span]], solo_spans: dict[str, list[Span]]
) -> dict[str, int]:
    """A tier's channel is the one that dominates while no other tier has an interval."""
    channels = {}
    for name in filter(solo_spans.get, solo_spans):
        if len(samples_CS := _read_sample(recording, solo_spans[name])) < 2:
            return {}
        power_C = np.square(samples_CS).sum(axis=1)
        if power_C.max() > _MIN_POWER_RATIO * np.sort(power_C)[-2]:
            channels[name] = int(power_C.argmax())
    unresolved = [name for name in spans if name not in channels]
    if (
        len(spans) == 2
        and unresolved
        and all(spans[name] and sum_durations(solo_spans[name]) < _MIN_SOLO_S for name in unresolved)
        and _has_two_sources(_read_sample(recording, spans[unresolved[0]]))
    ):
        # Without solo speech, the order of the tiers decides, as in the Montreal Forced Aligner.
        free_channels = [channel for channel in (0, 1) if channel not in channels.values()]
        channels |= dict(zip(unresolved, free_channels, strict=False))
    return channels


def _read_sample(recording: str, spans: list[Span]) -> np.ndarray:
    """Return up to `_SAMPLE_S` of `spans` for each channel, or one channel if all are equal."""
    selected: list[Span] = []
    for start_s, end_s in sorted(spans, key=lambda span: span[1] - span[0] < _MIN_SOLO_S):
        if (remaining_s := _SAMPLE_S - sum_durations(selected)) < _MIN_OVERLAP_S:
            break
        selected.append((start_s, min(end_s, start_s + remaining_s)))
    reader, chunks = SegmentReader(seek=True), list[np.ndarray]()
    for span in sorted(selected):
        channels: list[np.ndarray] = []
        for channel in range(_MAX_CHANNELS):  # `reader` buffers the segment, so it is decoded once.
            try:
                channels.append(reader.read_samples(recording, AudioSegment(*span, channel), math.inf))
            except UnreadableAudio:
                if not channels:
                    raise
                break
        chunks.append(np.stack(channels))
    channel_count = min(map(len, chunks))
    samples_CS = np.concatenate([chunk[:channel_count] for chunk in chunks], axis=1)
    is_mono = channel_count < 2 or (samples_CS[0].any() and (samples_CS == samples_CS[0]).all())
    return samples_CS[:1] if is_mono else samples_CS


def _has_two_sources(samples_CS: np.ndarray) -> bool:
    if len(samples_CS) != 2:
        return False
    (left_power, covariance), (_, right_power) = samples_CS @ samples_CS.T
    is_balanced = max(left_power, right_power) < _MIN_POWER_RATIO**3 * min(left_power, right_power)
    return bool(is_balanced and abs(covariance) < _MAX_CORRELATION * math.sqrt(left_power * right_power))
