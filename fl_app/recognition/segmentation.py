"""Splits a recording of any length into chunks of speech, at its pauses. Frames are those of the VAD."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from fl_app.audio.decoding import SAMPLE_RATE_HZ, Block
from fl_app.audio.vad import FRAME_SAMPLES, SILENT_RMS, compute_frame_levels, compute_speech_probabilities
from fl_app.recognition.sources import separate_sources

# Part of the transcript cache's key. Increment it whenever the chunk boundaries change.
SEGMENTATION_VERSION = 1


def _to_frames(seconds: float) -> int:
    return round(seconds * SAMPLE_RATE_HZ / FRAME_SAMPLES)


# Speech is a run of frames above the low threshold, of which at least one reaches the high threshold.
_LOW_THRESHOLD, _HIGH_THRESHOLD = 0.15, 0.3
_CERTAIN_PROBABILITY, _CERTAIN_FRAME_COUNT = 0.9, _to_frames(0.8)
_MARGIN_FRAMES, _CONTEXT_FRAMES = _to_frames(0.5), _to_frames(1)
_SHORT_PAUSE_FRAMES, _LONG_PAUSE_FRAMES = _to_frames(0.2), _to_frames(1.0)
_MIN_PART_FRAMES, _MAX_CHUNK_FRAMES = _to_frames(5), _to_frames(20)
_MAX_BUFFER_FRAMES, _LOOKAHEAD_FRAMES = _to_frames(120), _to_frames(3)
_LEVEL_JUMP_RATIO = 10 ** (15 / 20)
_TARGET_RMS = 0.1


class Chunk(NamedTuple):
    """The mono input of a recogniser. Times are in seconds from the start of the recording."""

    start: float
    end: float
    samples: np.ndarray  # Level-normalised. At a cut inside speech, they extend beyond `start` or `end`.
    samples_start: float
    is_uncertain: bool = False  # It may be a cough or music, so only confident words should be output.
    channel: int = 1

    @property
    def duration_s(self) -> float:
        return self.end - self.start

    @property
    def samples_without_context(self) -> np.ndarray:
        offset = round((self.start - self.samples_start) * SAMPLE_RATE_HZ)
        return self.samples[offset : offset + round(self.duration_s * SAMPLE_RATE_HZ)]


def split_into_chunks(blocks: Iterable[Block]) -> Iterator[Chunk]:
    """Yield each channel's chunks in order of time, buffering at most two minutes of each channel."""
    buffers: dict[int, _ChannelBuffer] = {}
    for channel, start, samples in separate_sources(blocks):
        buffer = buffers.setdefault(channel, _ChannelBuffer(0, channel))
        if start > buffer.stop + FRAME_SAMPLES:  # A gap in the audio.
            yield from buffer.take_chunks(is_final=True)
            buffer = buffers[channel] = _ChannelBuffer(start, channel)
        buffer.blocks.append(samples)
        buffer.stop += len(samples)
        if buffer.stop - buffer.start >= _MAX_BUFFER_FRAMES * FRAME_SAMPLES:
            yield from buffer.take_chunks(is_final=False)
    for buffer in buffers.values():
        yield from buffer.take_chunks(is_final=True)


class _ChannelBuffer:
    def __init__(self, start: int, channel: int) -> None:
        self._channel = channel
        self.start = self.stop = start  # Sample indices in the recording.
        self.blocks = [np.empty(0, np.float32)]
        self._previous_stop, self._was_cut_in_speech = 0, False  # Of the last chunk, in buffer frames.

    def take_chunks(self, *, is_final: bool) -> Iterator[Chunk]:
        """Yield the chunks that later audio cannot change, and drop the samples that are no longer needed."""
        samples = np.concatenate(self.blocks)
        speech_probs, levels = compute_speech_probabilities(samples), compute_frame_levels(samples)
        stable_stop = len(speech_probs) - (0 if is_final else _LOOKAHEAD_FRAMES)
        for first, stop, is_cut_in_speech in _find_chunk_bounds(speech_probs, levels, self._previous_stop):
            if stop > stable_stop:
                stable_stop = min(first, stable_stop)
                break
            left_context = _CONTEXT_FRAMES if self._was_cut_in_speech and first == self._previous_stop else 0
            outer_first, outer_stop = max(first - left_context, 0), stop + _CONTEXT_FRAMES * is_cut_in_speech
            start_s, end_s, samples_start_s = (
                min(self.start + frame * FRAME_SAMPLES, self.stop) / SAMPLE_RATE_HZ
                for frame in (first, stop, outer_first)
            )
            waveform = samples[outer_first * FRAME_SAMPLES : outer_stop * FRAME_SAMPLES]
            waveform = (waveform - waveform.mean()) * (_TARGET_RMS / np.maximum(waveform.std(), SILENT_RMS))
            probs = speech_probs[first:stop]
            speech_frame_count = np.count_nonzero(probs > _HIGH_THRESHOLD)
            is_uncertain = probs.max() < _CERTAIN_PROBABILITY and speech_frame_count < _CERTAIN_FRAME_COUNT
            yield Chunk(start_s, end_s, waveform, samples_start_s, bool(is_uncertain), self._channel)
            self._previous_stop, self._was_cut_in_speech = stop, is_cut_in_speech
        dropped_frames = max(stable_stop - _LOOKAHEAD_FRAMES, 0)
        self.blocks = [samples[dropped_frames * FRAME_SAMPLES :]]
        self._previous_stop -= dropped_frames
        self.start += dropped_frames * FRAME_SAMPLES


def _find_chunk_bounds(probs: np.ndarray, levels: np.ndarray, offset: int) -> Iterator[tuple[int, int, bool]]:
    """Yield (first frame, stop frame, whether the stop is inside speech) of each chunk after `offset`."""
    phrases = _find_phrases(probs, levels)
    for index, (first, stop) in enumerate(phrases):
        min_first = (phrases[index - 1][1] + first) // 2 if index else 0
        max_stop = (stop + phrases[index + 1][0]) // 2 if index + 1 < len(phrases) else len(probs)
        if stop <= offset:
            continue
        first, stop = max(first - _MARGIN_FRAMES, min_first, offset), min(stop + _MARGIN_FRAMES, max_stop)
        while stop - first > _MAX_CHUNK_FRAMES:
            window = slice(first + _MIN_PART_FRAMES, min(first + _MAX_CHUNK_FRAMES, stop - _MIN_PART_FRAMES))
            activity = probs[window] + levels[window] / max(levels[window].mean(), SILENT_RMS)
            cut = window.start + 2 + int(np.convolve(activity, (1, 2, 3, 2, 1), "valid").argmin())
            yield first, cut, bool(probs[cut] > _LOW_THRESHOLD)
            first = cut
        yield first, stop, False


def _find_phrases(speech_probs: np.ndarray, levels: np.ndarray) -> list[tuple[int, int]]:
    """A jump in level also ends a phrase, because a recogniser misses quiet speech next to loud speech."""
    edges = np.flatnonzero(np.diff(speech_probs > _LOW_THRESHOLD, prepend=False, append=False)).tolist()
    phrases: list[tuple[int, int]] = []
    for first, stop in zip(edges[::2], edges[1::2], strict=True):
        if speech_probs[first:stop].max() < _HIGH_THRESHOLD:
            continue
        if phrases and (pause_frames := first - phrases[-1][1]) < _LONG_PAUSE_FRAMES:
            previous = slice(max(phrases[-1][0], first - _MIN_PART_FRAMES), phrases[-1][1])
            quieter, louder = sorted((levels[previous].max(), levels[first:stop][:_MIN_PART_FRAMES].max()))
            if pause_frames < _SHORT_PAUSE_FRAMES or louder < _LEVEL_JUMP_RATIO * quieter:
                first = phrases.pop()[0]
        phrases.append((first, stop))
    return phrases
