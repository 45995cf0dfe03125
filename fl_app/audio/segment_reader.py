"""Reads the samples of utterances, decoding a long recording once for all its segments."""

import hashlib
import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from pathlib import Path

import numpy as np

from fl_app.audio import decoding
from fl_app.audio.arrow_reader import read_batch
from fl_app.audio.channels import mix_channels, select_mix_channels, to_mono
from fl_app.audio.decoding import SAMPLE_RATE_HZ, AudioTooLong, Block, UnreadableAudio
from fl_app.audio.segment import AudioSegment

_MAX_OVERSHOOT_S = 0.5  # The last subtitle cue often ends slightly after its recording.
_MIN_SEEK_DISTANCE_S = 30


class SegmentOutOfRange(UnreadableAudio):
    """A segment that starts or ends after the end of its recording."""


def read_audio(path: str | Path, segment: AudioSegment | None = None, *, max_s: float) -> np.ndarray:
    """Return mono float32 at 16 kHz. For many segments of a file, SegmentReader is faster and more exact."""
    return SegmentReader(seek=True).read_samples(str(path), segment, max_s)


def compute_segment_duration(path: str, segment: AudioSegment, total_s: float, channel_count: int) -> float:
    """Check that `segment` is in a recording of `total_s` seconds, and return its duration in seconds."""
    if channel_count > 1 and (channel := segment.channel or 0) >= channel_count:  # Mono matches any channel.
        raise decoding.build_unreadable_error(path, f"no channel {channel + 1} among its {channel_count}")
    end_s = total_s if segment.end_s is None else segment.end_s
    if end_s > total_s + _MAX_OVERSHOOT_S or (segment.start_s and segment.start_s >= total_s):
        raise SegmentOutOfRange(
            f"{path}: expected times within its {total_s:.2f} s, found {segment.start_s:g} to {end_s:g} s. "
            "Check the times and their unit."
        )
    return min(end_s, total_s) - segment.start_s


def check_max_duration(path: str, duration_s: float, max_s: float) -> None:
    """Raise AudioTooLong if `duration_s` exceeds `max_s`."""
    if duration_s > max_s:
        raise AudioTooLong(f"{path}: expected at most {max_s:g} s of audio, found more. Split the recording.")


def mix_blocks(blocks: Iterable[Block], sample_count: int, channel: int | None) -> np.ndarray:
    """Return the 0-based `channel`, or with None the mix of `select_mix_channels`. Gaps are zeros."""
    samples = np.zeros(sample_count, np.float32)
    for tracks, group in groupby(blocks, lambda block: block.tracks):
        run = list(group)
        parts = [block.samples_SC for block in run]
        channels = select_mix_channels(parts, tracks) if channel is None else None
        for block, part in zip(run, parts, strict=True):
            mono = mix_channels(part, channels) if channels else to_mono(part, channel)
            samples[block.start : block.stop] = mono
    return samples


class SegmentReader:
    """Keeps one recording open, and buffers only the current segment. Not thread-safe.

    With `seek`, it seeks to a distant segment instead of decoding all audio before it.
    """

    def __init__(self, *, seek: bool = False) -> None:
        self._seek = seek
        self._hashed_path, self._file_hash = "", ""
        self._batch_key: object = None
        self._read_batch_row: Callable[[int], bytes] = lambda _: b""
        self._recording_key: object = None
        self._blocks: Iterator[Block] = iter(())
        self._buffer: deque[Block] = deque()
        self._buffer_start, self._buffer_stop, self._channel_count = 0, 0, 0
        self._error: UnreadableAudio | None = None

    def read_embedded_bytes(self, path: str, segment: AudioSegment | None) -> bytes | None:
        """Return the encoded recording if it is embedded in a table, and otherwise None."""
        if not (cell := segment and segment.cell):
            return None
        if self._batch_key != (key := (path, cell.column, cell.batch)):
            self._read_batch_row, self._batch_key = read_batch(*key), key
        return self._read_batch_row(cell.row)

    def compute_hash(self, path: str, segment: AudioSegment | None) -> str:
        """Return a SHA-256 that identifies the segment's samples, without decoding them."""
        if (content := self.read_embedded_bytes(path, segment)) is not None:
            return hashlib.sha256(content).hexdigest()
        if segment is None or path != self._hashed_path:
            with decoding.open_recording(path) as file:
                digest = hashlib.file_digest(file, "sha256")
                if decoding.needs_extended_decoding(path, file):
                    digest.update(b"extended decoding")  # Invalidates features cached from part of the file.
                self._hashed_path, self._file_hash = path, digest.hexdigest()
        if segment is None:
            return self._file_hash
        times = (float(segment.start_s), segment.end_s and float(segment.end_s), segment.channel)
        return hashlib.sha256(f"{self._file_hash} {times}".encode()).hexdigest()

    def read_samples(self, path: str, segment: AudioSegment | None, max_s: float) -> np.ndarray:
        """Return mono float32 at 16 kHz. Segments that are read in order of start time are decoded once."""
        blocks, sample_count = self.read_blocks(path, segment, max_s)
        samples = mix_blocks(blocks, sample_count, segment.channel if segment else None)
        decoding.require_finite(path, samples)
        return samples

    def read_blocks(self, path: str, segment: AudioSegment | None, max_s: float) -> tuple[list[Block], int]:
        """Return all channels of the segment, with positions relative to its start, and its sample count."""
        span = segment or AudioSegment()
        check_max_duration(path, span.duration_s or 0, max_s)
        end_s = span.start_s + max_s + 1 if span.end_s is None else span.end_s
        start, stop = round(span.start_s * SAMPLE_RATE_HZ), round(end_s * SAMPLE_RATE_HZ)
        self._prepare_decoder(path, segment, start)
        self._fill_buffer(start, stop)
        total_s = self._buffer_stop / SAMPLE_RATE_HZ if self._buffer_stop < stop else math.inf
        compute_segment_duration(path, span, total_s, self._channel_count)
        sample_count = min(stop, self._buffer_stop) - start
        if span.end_s is None:
            check_max_duration(path, sample_count / SAMPLE_RATE_HZ, max_s)
        blocks = []
        for block in self._buffer:
            if (low := max(block.start, start)) < (high := min(block.stop, stop)):
                part_SC = block.samples_SC[low - block.start : high - block.start]
                blocks.append(Block(low - start, part_SC, block.tracks))
        return blocks, sample_count

    def read_channel(self, path: str, channel: int, start_s: float, end_s: float) -> np.ndarray:
        """Like `read_samples`, for the 1-based `channel` that a transcript reports."""
        return self.read_samples(path, AudioSegment(start_s, end_s, channel - 1), math.inf)

    def _prepare_decoder(self, path: str, segment: AudioSegment | None, start: int) -> None:
        """Restart decoding, unless the current decoder can continue to sample `start`."""
        key = (path, segment and segment.cell)
        is_far = self._seek and start > self._buffer_stop + _MIN_SEEK_DISTANCE_S * SAMPLE_RATE_HZ
        should_seek = is_far and key == self._recording_key and not key[1] and decoding.is_seekable(path)
        if segment is None or key != self._recording_key or start < self._buffer_start or should_seek:
            content = self.read_embedded_bytes(path, segment)
            from_s = start / SAMPLE_RATE_HZ if self._seek else 0
            has_times = segment is not None and not segment.cell
            self._blocks = decoding.decode_blocks(path, content, use_timestamps=has_times, from_s=from_s)
            self._recording_key, self._error = segment and key, None
            self._buffer, self._buffer_stop, self._channel_count = deque(), 0, 0
        self._buffer_start = start

    def _fill_buffer(self, start: int, stop: int) -> None:
        while self._buffer and self._buffer[0].stop <= start:
            self._buffer.popleft()
        try:
            while self._buffer_stop < stop and (block := next(self._blocks, None)):
                self._buffer_stop = block.stop
                self._channel_count = max(self._channel_count, block.samples_SC.shape[1])
                if block.stop > start:
                    self._buffer.append(block)
        except UnreadableAudio as error:
            self._error = error
        if self._error and self._buffer_stop < stop:  # Segments that end before the error remain readable.
            raise self._error.with_traceback(None)
