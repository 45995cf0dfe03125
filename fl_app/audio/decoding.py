"""Decodes recordings to samples with FFmpeg. Axes: S samples, C channels."""

import io
import math
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain, groupby
from pathlib import Path
from typing import IO, NamedTuple, cast

import av
import numpy as np

from fl_app.audio.containers import SIGNATURE_BYTES, ContainerRange, ContainerReader, find_containers
from fl_app.errors import UserError

SAMPLE_RATE_HZ = 16000
MAX_CLIP_S = 120
# FFmpeg gets an open file object. With no protocol allowed, a playlist cannot open other files or URLs.
_NO_PROTOCOLS = {"protocol_whitelist": "none"}
# FFmpeg would scan a whole WAV file for embedded surround streams, at ten times the cost of decoding.
_WAV_OPTIONS = _NO_PROTOCOLS | {"max_probe_packets": "1", "analyzeduration": "1"}
_MIN_GAP_S = 0.1
_PREROLL_S = 1  # Lossy decoders need some frames to settle after a seek.
_INTERSTITIAL_TAGS = (b"TAG", b"ID3", b"APETAGEX", b"LYRICSBEGIN")
# In these containers a timestamp gap, or an end before the stated duration, means that data is missing.
_GAPLESS_FORMATS, _EXACT_DURATION_FORMATS = ("ogg", "flac"), ("flac", "mov")
_DURATION_TOLERANCE_S = 1
_MULTI_TRACK_SUFFIX = re.compile(r"\.(mp4|m4v|mov|mkv|mka|webm|avi|ts|mts|mxf|wmv)\Z")
# Avoids scanning a long file again for each segment.
_container_cache: dict[tuple[str, int, int, int], list[ContainerRange]] = {}
_MAX_CACHED_FILES = 1000


class UnreadableAudio(UserError):
    """A file that is missing, corrupt or has no audio stream."""


class MissingAudio(UnreadableAudio):
    """A path that is not a regular file."""


class AudioTooLong(UserError):
    """A recording that exceeds the caller's duration limit."""


class Track(NamedTuple):
    """The columns of `Block.samples_SC` that come from one audio stream."""

    channels: range
    language: str | None = None


class Damage(NamedTuple):
    """A span that could not be decoded. `end_s` equals `start_s` if its length is unknown."""

    start_s: float
    end_s: float
    reason: str


class Block(NamedTuple):
    """Consecutive decoded samples of all channels."""

    start: int  # In samples.
    samples_SC: np.ndarray
    tracks: tuple[Track, ...] = ()

    @property
    def stop(self) -> int:
        return self.start + len(self.samples_SC)


class RecordingExtent(NamedTuple):
    """The duration and channel count of a recording, up to its first decoding `error`."""

    seconds: float
    channel_count: int
    error: UnreadableAudio | None


@contextmanager
def open_recording(
    path: str | Path, content: bytes | None = None
) -> Iterator[io.BufferedReader | io.BytesIO]:
    """Open `path`, or the embedded bytes `content`. Errors in the block are raised as UnreadableAudio."""
    try:
        # Opening a pipe or a device could block indefinitely.
        if content is None and not os.path.isfile(path):  # noqa: PTH113 (pathlib is slow on many short clips)
            raise MissingAudio(build_unreadable_error(path, "no such file").args[0])
        with open(path, "rb") if content is None else io.BytesIO(content) as file:  # noqa: PTH123
            if not (os.fstat(file.fileno()).st_size if content is None else content):
                raise build_unreadable_error(path, "an empty file")
            yield file
    except (av.FFmpegError, OSError, ValueError) as error:
        raise build_unreadable_error(
            path, f"a file that cannot be decoded ({_describe_error(error)})"
        ) from error


def decode_blocks(
    path: str | Path,
    content: bytes | None,
    *,
    use_timestamps: bool,
    from_s: float = 0,
    damage: list[Damage] | None = None,
) -> Iterator[Block]:
    """Yield the channels of all audio tracks as float32 at 16 kHz, one second at a time.

    `from_s` is a hint: a concatenated file is decoded from its start. If `damage` is a list, undecodable
    spans are appended to it and decoding continues; otherwise they raise `UnreadableAudio`.
    """
    with open_recording(path, content) as file:
        byte_ranges = _get_container_ranges(path, file)
        position, from_s = 0, from_s if len(byte_ranges) == 1 else 0
        for byte_range in byte_ranges:
            offset, range_damage = position, None if damage is None else list[Damage]()
            try:
                with _open_tracks(path, file, byte_range, range_damage) as decoders:
                    streams = [decoder.decode_blocks(use_timestamps, from_s) for decoder in decoders]
                    for block in streams[0] if len(streams) == 1 else _merge_tracks(decoders, streams):
                        position = offset + block.stop
                        yield block._replace(start=offset + block.start) if offset else block
            except (av.FFmpegError, UnreadableAudio) as error:
                if range_damage is None or len(byte_ranges) == 1:
                    raise
                reason = f"bytes {byte_range.start} to {byte_range.stop}: {_describe_error(error)}"
                range_damage.append(Damage(0, 0, reason))
            if damage is not None and range_damage:
                offset_s = offset / SAMPLE_RATE_HZ
                damage += [
                    Damage(offset_s + start, offset_s + end, reason) for start, end, reason in range_damage
                ]


def measure_recording(
    path: str | Path,
    content: bytes | None,
    *,
    use_timestamps: bool,
    on_stereo_frame: Callable[[float, av.AudioFrame], float] | None = None,
) -> RecordingExtent:
    """Decode the whole recording, without resampling or keeping any of it.

    If it has one stereo track, `on_stereo_frame` gets a frame and its end time, and returns the time of the
    next frame that it needs.
    """
    offset_s, channel_count = 0.0, 0
    decoders: Sequence[_TrackDecoder] = ()
    try:
        with open_recording(path, content) as file:
            for byte_range in _get_container_ranges(path, file):
                offset_s, decoders = offset_s + max((track.end_s for track in decoders), default=0), ()
                with _open_tracks(path, file, byte_range, None) as decoders:
                    channel_count = max(channel_count, sum(track.channel_count for track in decoders))
                    next_s = 0 if channel_count == decoders[0].channel_count == 2 else math.inf
                    for decoder in decoders:
                        for _, frame in decoder.decode_frames(use_timestamps, 0, finite_only=True):
                            if on_stereo_frame and decoder.end_s >= next_s:
                                next_s = on_stereo_frame(offset_s + decoder.end_s, frame) - offset_s
        failure = None
    except UnreadableAudio as error:
        failure = error
    return RecordingExtent(
        offset_s + max((track.end_s for track in decoders), default=0), channel_count, failure
    )


def read_header_duration(path: str | Path) -> float | None:
    """Return the seconds that the header declares, or None. This is only an estimate."""
    with suppress(UnreadableAudio), open_recording(path) as file:
        durations = []
        for byte_range in _get_container_ranges(path, file):
            with _open_container(path, ContainerReader(file, byte_range), byte_range) as container:
                durations.append(container.duration or 0)
        return sum(durations) / av.time_base or None
    return None


def is_seekable(path: str | Path) -> bool:
    """Return False for a concatenated file, which `decode_blocks` always decodes from its start."""
    with open_recording(path) as file:
        return len(_get_container_ranges(path, file)) == 1


def needs_extended_decoding(path: str | Path, file: IO[bytes]) -> bool:
    """Return whether FFmpeg's default reading of the first track would lose audio. It decodes nothing."""
    first, *others = _get_container_ranges(path, file)
    if others or first.patch or (first.raw_format and first.raw_format.demuxer in ("alaw", "mulaw")):
        return True
    if not _MULTI_TRACK_SUFFIX.search(str(path).lower()):
        return False
    with _open_container(path, file, first) as container:
        return len(container.streams.audio) > 1


def require_finite(path: str | Path, samples: np.ndarray) -> None:
    """Raise UnreadableAudio if `samples` contains NaN or infinity."""
    if not np.isfinite(samples).all():
        raise build_unreadable_error(path, "samples that are not finite")


def build_unreadable_error(path: str | Path, actual: str) -> UnreadableAudio:
    """Return the error for `path`. `actual` describes what was found instead of a recording."""
    return UnreadableAudio(
        f"{path or '(no file name)'}: expected a recording, found {actual}. Check the path and the file."
    )


def _describe_error(error: Exception) -> str:
    return str(getattr(error, "strerror", None) or error)


def _get_container_ranges(path: str | Path, file: IO[bytes]) -> list[ContainerRange]:
    if isinstance(file, io.BytesIO):
        return find_containers(file, str(path))
    status = os.fstat(file.fileno())
    key = (str(path), status.st_ino, status.st_size, status.st_ctime_ns)
    if not (byte_ranges := _container_cache.get(key)):
        if len(_container_cache) >= _MAX_CACHED_FILES:
            _container_cache.clear()
        byte_ranges = _container_cache[key] = find_containers(file, str(path))
    return byte_ranges


def _open_container(
    path: str | Path, file: IO[bytes] | ContainerReader, byte_range: ContainerRange
) -> av.container.InputContainer:
    file.seek(0)
    header = file.read(SIGNATURE_BYTES) or b""
    file.seek(0)
    is_wav = str(path).lower().endswith(".wav")
    options = _WAV_OPTIONS if is_wav else _NO_PROTOCOLS
    if raw_format := byte_range.raw_format:
        return av.open(file, "r", raw_format.demuxer, container_options=options | raw_format.options)
    # Naming the demuxer skips the probing of all formats, which is a quarter of the time to open a file.
    demuxer = "wav" if is_wav and header.startswith(b"RIFF") and header[8:12] == b"WAVE" else None
    return av.open(file, "r", "ogg" if header.startswith(b"OggS\0") else demuxer, container_options=options)


@contextmanager
def _open_tracks(
    path: str | Path, file: IO[bytes], byte_range: ContainerRange, damage: list[Damage] | None
) -> Iterator[list["_TrackDecoder"]]:
    """Open one container for each track, so that memory does not depend on how tracks are interleaved."""
    with ExitStack() as stack:

        def open_container(reader: IO[bytes] | ContainerReader) -> av.container.InputContainer:
            return stack.enter_context(_open_container(path, reader, byte_range))

        is_whole_file = not byte_range.patch and byte_range[:2] == (0, file.seek(0, io.SEEK_END))
        container = open_container(file if is_whole_file else ContainerReader(file, byte_range))
        streams = container.streams.audio
        if not streams:
            raise build_unreadable_error(path, "no audio stream")
        indexes = [index for index, stream in enumerate(streams) if stream.codec_context is not None]
        if not indexes:
            raise build_unreadable_error(path, "an unknown codec")
        if damage is not None:
            damage += [
                Damage(0, (container.duration or 0) / av.time_base, f"track {index + 1} has an unknown codec")
                for index in range(len(streams))
                if index not in indexes
            ]
        decoders = []
        for index in indexes:
            if len(indexes) > 1:
                container = open_container(ContainerReader(file, byte_range))
            decoders.append(_TrackDecoder(path, container, index, byte_range, damage))
        yield decoders


class _TrackDecoder:
    def __init__(
        self,
        path: str | Path,
        container: av.container.InputContainer,
        index: int,
        byte_range: ContainerRange,
        damage: list[Damage] | None,
    ) -> None:
        self._path, self._container, self._damage = path, container, damage
        self._stream = container.streams.audio[index]
        self._label = f"track {index + 1}: " if len(container.streams.audio) > 1 else ""
        self._codec = self._stream.codec_context
        self.channel_count = max(self._codec.layout.nb_channels, 1)
        if codec_name := byte_range.raw_format and byte_range.raw_format.codec:
            self._codec = cast("av.AudioCodecContext", av.CodecContext.create(codec_name, "r"))
            self._codec.sample_rate, self._codec.layout = self._stream.codec_context.sample_rate, "mono"
        self._codec.thread_count = 1
        self.end_s = 0.0  # The end of the last decoded frame.

    def describe_track(self, first_channel: int, channel_count: int) -> Track:
        language = None if self._stream.language == "und" else self._stream.language
        return Track(range(first_channel, first_channel + channel_count), language)

    def decode_blocks(self, use_timestamps: bool, from_s: float) -> Iterator[Block]:
        # The sample rate or layout can change within a stream, and a resampler accepts only one format.
        runs = groupby(
            self.decode_frames(use_timestamps, from_s),
            lambda item: (item[0], item[1].sample_rate, item[1].layout.name, item[1].format.name),
        )
        position, run_start_s = 0, 0.0
        for (start_s, *_), run in runs:
            if start_s != run_start_s:
                position, run_start_s = max(position, round(start_s * SAMPLE_RATE_HZ)), start_s
            # FFmpeg's own downmix raises the level of float stereo by 3 dB, and drops some channels.
            resampler = av.AudioResampler("flt", rate=SAMPLE_RATE_HZ, frame_size=SAMPLE_RATE_HZ, threads=1)
            tracks: tuple[Track, ...] = ()
            for frame in chain((frame for _, frame in run), [None]):
                for chunk in resampler.resample(frame):
                    tracks = tracks or (self.describe_track(0, chunk.layout.nb_channels),)
                    yield Block(position, chunk.to_ndarray().reshape(chunk.samples, -1), tracks)
                    position += chunk.samples

    def decode_frames(
        self, use_timestamps: bool, from_s: float, *, finite_only: bool = False
    ) -> Iterator[tuple[float, av.AudioFrame]]:
        """Yield each frame with the start time of its run of contiguous frames.

        With `use_timestamps`, times include a late start and gaps, as the times of subtitles do.
        """
        container, stream = self._container, self._stream
        format_name = container.format.name.partition(",")[0]
        zero_s, run_start_s = (container.start_time or 0) / av.time_base, 0.0
        has_timestamps = self._codec is stream.codec_context
        if from_s > 2 * _PREROLL_S and stream.time_base and has_timestamps:
            container.seek(int((zero_s + from_s - _PREROLL_S) / stream.time_base), stream=stream)
        finite_only = finite_only and getattr(self._codec.format, "name", "") in ("flt", "dbl")
        failure = None
        try:
            # Only MP3 has tags between packets; without those or `damage`, PyAV's own loop is faster.
            is_plain = self._damage is None and has_timestamps and format_name != "mp3"
            for frame in container.decode(stream) if is_plain else self._decode_packets():
                time_s = frame.time if use_timestamps and has_timestamps else None
                if time_s is not None and time_s - zero_s > self.end_s + _MIN_GAP_S:
                    if self.end_s and format_name in _GAPLESS_FORMATS:
                        self._record_damage(time_s - zero_s, "missing data")
                    run_start_s = self.end_s = time_s - zero_s
                if finite_only:
                    require_finite(self._path, frame.to_ndarray())
                self.end_s += frame.samples / frame.sample_rate
                yield run_start_s, frame
        except av.FFmpegError as error:
            if self._damage is None or not (self.end_s or self._label):
                raise
            failure = _describe_error(error)
        declared_s = float((stream.duration or 0) * (stream.time_base or 0))
        ends_early = declared_s > self.end_s + _DURATION_TOLERANCE_S
        if failure or (ends_early and format_name in _EXACT_DURATION_FORMATS):
            self._record_damage(max(declared_s, self.end_s), failure or "the file is truncated")

    def _decode_packets(self) -> Iterator[av.AudioFrame]:
        for packet in self._container.demux(self._stream):
            try:
                yield from self._codec.decode(packet)
            except av.FFmpegError as error:
                if bytes(packet).startswith(_INTERSTITIAL_TAGS):
                    continue
                if self._damage is None:
                    raise
                time_base, start = packet.time_base or 0, self._stream.start_time or 0
                end_s = float(((packet.pts or 0) - start + (packet.duration or 0)) * time_base)
                self._record_damage(max(end_s, self.end_s), _describe_error(error))

    def _record_damage(self, end_s: float, reason: str) -> None:
        if self._damage is not None:
            self._damage.append(Damage(self.end_s, end_s, self._label + reason))


def _merge_tracks(decoders: Sequence[_TrackDecoder], streams: Sequence[Iterator[Block]]) -> Iterator[Block]:
    """Align the tracks as columns of common blocks, with zeros wherever a track has no samples."""
    tracks: list[Track] = []
    for decoder in decoders:
        first_channel = tracks[-1].channels.stop if tracks else 0
        tracks.append(decoder.describe_track(first_channel, decoder.channel_count))
    pending, stop = [next(stream, None) for stream in streams], 0
    while any(pending):
        start = stop = max(stop, min(block.start for block in pending if block))
        merged_SC = np.zeros((SAMPLE_RATE_HZ, tracks[-1].channels.stop), np.float32)
        limit = start + SAMPLE_RATE_HZ
        for index, (channels, *_) in enumerate(tracks):
            while (block := pending[index]) and block.start < limit:
                low, high = max(block.start, start), min(block.stop, limit)
                # If the channel count grows midway, the additional channels wrap around within the track.
                for column, samples in enumerate(block.samples_SC[low - block.start : high - block.start].T):
                    merged_SC[low - start : high - start, channels[column % len(channels)]] += samples
                stop = max(stop, high)
                if block.stop > limit:
                    break
                pending[index] = next(streams[index], None)
        yield Block(start, merged_SC[: stop - start], tuple(tracks))
