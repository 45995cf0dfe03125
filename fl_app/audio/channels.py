"""Groups the channels of a recording into sources, so that each voice is processed once.

Axes: S samples, C channels, T frames of `HOP_SAMPLES`. Channel indexes are 0-based.
"""

import math
from collections.abc import Callable, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from fl_app.audio.crosstalk import HOP_SAMPLES, Spectrogram, find_copy_lag, find_excess
from fl_app.audio.decoding import Track

SpeechTest = Callable[[np.ndarray], bool]  # Returns whether the samples contain speech.
_DOMINANCE_RATIO = 10 ** (4 / 10)
_COPY_FRAME_SAMPLES, _MAX_COPY_RESIDUAL = 4000, 0.02
_SILENT_POWER = 1e-10
_ECHO_LAG_FRAMES = 3
_MIN_MIX_CORRELATION = 0.95
_ONSET_FRAMES, _MIN_ONSET_COUNT = 9, 4
_MAX_PAUSE_FRAMES, _MARGIN_FRAMES = 31, 10


class Source(NamedTuple):
    """A group of channels that carry the same speech."""

    channel: int  # The channel under which its speech is reported.
    members: list[int]  # The channels to average.
    is_muted_T: np.ndarray | None = None  # Frames that contain only crosstalk from another source.


def to_mono(samples_SC: np.ndarray, channel: int | None) -> np.ndarray:
    """Return `channel`, or with None the mean of all channels."""
    channel_count = samples_SC.shape[1]
    if channel is not None or channel_count == 1:
        return samples_SC[:, min(channel or 0, channel_count - 1)]
    with np.errstate(all="ignore"):
        mean = np.einsum("sc->s", samples_SC) / channel_count
        # Two channels in opposite phase, as from a miswired cable, cancel in the mean.
        if channel_count == 2 and 10 * (mean @ mean) < (difference := samples_SC[:, 0] - mean) @ difference:
            return difference
        return mean


def mix_channels(samples_SC: np.ndarray, channels: Sequence[int]) -> np.ndarray:
    """Return the mono mix of `channels`."""
    is_subset = len(channels) < samples_SC.shape[1]
    return to_mono(samples_SC.take(channels, 1) if is_subset else samples_SC, None)


def select_mix_channels(parts: Sequence[np.ndarray], tracks: Sequence[Track]) -> list[int]:
    """Return the channels to average for an utterance that names none. `parts` are its consecutive blocks.

    Mono and stereo use every channel. Otherwise it omits tracks that are inactive, duplicate an earlier one
    or have another language tag, and channels whose stationary noise would mask the speech.
    """
    if len(tracks) == 1 and len(tracks[0].channels) <= 2:
        return list(tracks[0].channels)
    samples_SC = np.nan_to_num(np.concatenate(parts))
    selected: list[int] = []
    spectrograms: list[Spectrogram] = []
    for track in tracks:
        if len({track.language, tracks[0].language} - {None}) > 1:
            continue
        active = [channel for channel in track.channels if Spectrogram(samples_SC[:, channel]).is_active]
        if not active:
            continue
        mix, active_mix = mix_channels(samples_SC, track.channels), mix_channels(samples_SC, active)
        spectrogram = Spectrogram(active_mix)
        if all(find_copy_lag(earlier, spectrogram) is None for earlier in spectrograms):
            threshold = _MIN_MIX_CORRELATION * np.linalg.norm(mix) * np.linalg.norm(active_mix)
            selected += track.channels if abs(mix @ active_mix) >= threshold else active
            spectrograms.append(spectrogram)
    return selected or list(tracks[0].channels)


def find_sources(
    parts: Sequence[np.ndarray], has_speech: SpeechTest, preferred_channel: int = 0
) -> list[Source]:
    """Group the channels of consecutive blocks, up to a minute in all. Silent channels are no source.

    Two channels are separate sources if they are unrelated, or if one has speech that the other lacks.
    A source is reported under `preferred_channel` or its first channel, unless another is 4 dB louder.
    """
    channels = _ChannelComparator(parts, has_speech)
    groups: list[list[int]] = []
    for channel in np.flatnonzero(channels.power_C > _SILENT_POWER).tolist():
        if group := next((group for group in groups if channels.are_equivalent(group[0], channel)), None):
            group.append(channel)
        else:
            groups.append([channel])
    groups = groups or [[preferred_channel if preferred_channel < len(channels.power_C) else 0]]
    masks: dict[int, np.ndarray] = {}
    for first, second in combinations((group[0] for group in groups), 2):
        for channel, mask in channels.find_crosstalk(first, second).items():
            masks[channel] = mask | masks.get(channel, False)
    if masks:  # Pairwise decisions among three sources can form a cycle that mutes all of them.
        masks[_select_dominant(list(masks), channels.power_C)] &= ~np.all(list(masks.values()), axis=0)
    sources = []
    for group in groups:
        candidates = sorted(group, key=lambda index: index != preferred_channel)
        label = _select_dominant(candidates, channels.power_C)
        has_echo = any(channels.is_delayed(group[0], channel) for channel in group)
        sources.append(Source(label, [label] if has_echo else group, masks.get(group[0])))
    return sources


def _select_dominant(channels: Sequence[int], power_C: np.ndarray | dict[int, float]) -> int:
    loudest = max(power_C[channel] for channel in channels)
    return next(channel for channel in channels if power_C[channel] * _DOMINANCE_RATIO >= loudest)


class _ChannelComparator:
    """Pairwise comparisons, each computed on demand."""

    def __init__(self, parts: Sequence[np.ndarray], has_speech: SpeechTest) -> None:
        self._samples_CS = np.empty((parts[0].shape[1], sum(map(len, parts))), np.float32)
        for channel, samples_S in enumerate(self._samples_CS):
            np.concatenate([part[:, channel] for part in parts], out=samples_S)
        self._has_speech = has_speech
        self.power_C = np.vecdot(self._samples_CS, self._samples_CS) / max(self._samples_CS.shape[1], 1)
        self._spectrograms: dict[int, Spectrogram] = {}
        self._lags: dict[tuple[int, int], int | None] = {}
        self._own_frames: dict[tuple[int, int, float], np.ndarray] = {}

    def get_spectrogram(self, channel: int) -> Spectrogram:
        if channel not in self._spectrograms:
            self._spectrograms[channel] = Spectrogram(self._samples_CS[channel])
        return self._spectrograms[channel]

    def are_equivalent(self, first: int, second: int) -> bool:
        if _is_scaled_copy(self._samples_CS[first], self._samples_CS[second]):
            return True
        if not (self.get_spectrogram(first).is_active or self.get_spectrogram(second).is_active):
            return True
        if self._get_lag(first, second) is None:
            return False
        return not (self._get_own_frames(first, second).any() or self._get_own_frames(second, first).any())

    def is_delayed(self, first: int, second: int) -> bool:
        """Return whether `are_equivalent` found a delay that would make the mean of the two an echo."""
        return abs(self._lags.get((first, second)) or 0) >= _ECHO_LAG_FRAMES

    def find_crosstalk(self, first: int, second: int) -> dict[int, np.ndarray]:
        """Return the frames in which each channel only repeats the other; nothing if they are unrelated."""
        if self._get_lag(first, second) is None:
            return {}
        pairs = ((first, second), (second, first))
        # Crosstalk is weaker than its origin, so a channel is not explained by a quieter copy of it.
        is_own = {target: self._get_own_frames(source, target, max_gain_db=0) for target, source in pairs}
        for target, source in pairs:
            if not is_own[target].any() and _select_dominant([source, target], self.power_C) == source:
                return {target: ~is_own[target], source: is_own[target]}
        is_muted = {channel: np.zeros_like(mask) for channel, mask in is_own.items()}
        for mask, channels in (
            (is_own[first] & ~is_own[second], [first, second]),
            (is_own[second] & ~is_own[first], [second, first]),
            (~is_own[first] & ~is_own[second], [first, second]),
        ):
            for start, stop in _find_runs(mask):
                powers = {
                    channel: float(self.get_spectrogram(channel).active_power_T[start:stop].sum())
                    for channel in channels
                }
                weaker = second if _select_dominant(channels, powers) == first else first
                is_muted[weaker][start:stop] = ~is_own[weaker][start:stop]
        return is_muted

    def _get_lag(self, source: int, target: int) -> int | None:
        if (source, target) not in self._lags:
            pair = self.get_spectrogram(source), self.get_spectrogram(target)
            forward, backward = find_copy_lag(*pair), find_copy_lag(*pair[::-1])
            self._lags[source, target] = -backward if forward is None and backward is not None else forward
            self._lags[target, source] = -forward if backward is None and forward is not None else backward
        return self._lags[source, target]

    def _get_own_frames(self, source: int, target: int, max_gain_db: float = math.inf) -> np.ndarray:
        """Return the frames in which `target` has speech that `source` does not explain."""
        if (key := (source, target, max_gain_db)) not in self._own_frames:
            spectrogram, lag = self.get_spectrogram(target), self._get_lag(source, target) or 0
            excess = find_excess(self.get_spectrogram(source), spectrogram, lag, max_gain_db)
            counts = _sum_neighbours(excess.is_dominant_T, _ONSET_FRAMES // 2)
            is_own_T = _sum_neighbours(counts >= _MIN_ONSET_COUNT, _MARGIN_FRAMES) > 0
            for start, stop in _find_runs(~is_own_T):
                is_own_T[start:stop] = start > 0 and stop < len(is_own_T) and stop - start < _MAX_PAUSE_FRAMES
            if is_own_T.any():
                samples = spectrogram.synthesise(excess.mask_TF)[is_own_T.repeat(HOP_SAMPLES)]
                is_own_T &= self._has_speech(samples)
            self._own_frames[key] = is_own_T
        return self._own_frames[key]


def _is_scaled_copy(first_S: np.ndarray, second_S: np.ndarray) -> bool:
    """Test, without a Fourier transform, whether one gain maps `first_S` to `second_S` in every frame."""
    frame_count = max(len(first_S) // _COPY_FRAME_SAMPLES, 1)
    first, second = (
        samples[: len(samples) // frame_count * frame_count].reshape(frame_count, -1)
        for samples in (first_S, second_S)
    )
    first_energy, second_energy = np.vecdot(first, first), np.vecdot(second, second)
    product = np.vecdot(first, second)
    gain = product.sum() / max(first_energy.sum(), _SILENT_POWER)
    residual = second_energy - 2 * gain * product + gain**2 * first_energy
    return bool((residual <= _MAX_COPY_RESIDUAL * second_energy + 1e-6 * second_energy.max()).all())


def _sum_neighbours(mask_T: np.ndarray, radius: int) -> np.ndarray:
    return np.convolve(mask_T, np.ones(2 * radius + 1))[radius:-radius]


def _find_runs(mask_T: np.ndarray) -> list[list[int]]:
    return np.flatnonzero(np.diff(mask_T, prepend=False, append=False)).reshape(-1, 2).tolist()
