"""Measures the duration of utterances by decoding their audio in a process pool."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain
from typing import NamedTuple

from fl_app.audio.decoding import RecordingExtent, UnreadableAudio, measure_recording
from fl_app.audio.segment import AudioSegment
from fl_app.audio.segment_reader import SegmentReader, compute_segment_duration
from fl_app.common.process_pool import map_in_processes
from fl_app.corpus.channel_checks import StereoLevels, describe_mixed_channels
from fl_app.corpus.recording_groups import group_by_recording
from fl_app.corpus.utterance import Utterance


class UtteranceMeasurement(NamedTuple):
    """The result of decoding one utterance. `seconds` is None if `error` is set."""

    seconds: float | None
    audio_hash: str = ""
    channel_warning: str = ""
    error: UnreadableAudio | None = None


def measure_utterances(
    rows: Sequence[Utterance], *, check_channels: bool = False
) -> Iterator[tuple[int, UtteranceMeasurement]]:
    """Yield each row's index and measurement, in any order. A recording is decoded once for all its rows."""
    # With a segment each, rows that repeat a whole file fall into one group.
    groups = group_by_recording(
        range(len(rows)), lambda index: rows[index]._replace(segment=rows[index].segment or AudioSegment())
    )
    tasks = [[(index, rows[index].path, rows[index].segment) for index in group] for group in groups]
    return chain.from_iterable(map_in_processes(partial(_measure_group, check_channels), tasks))


def _measure_group(
    check_channels: bool, task: list[tuple[int, str, AudioSegment | None]]
) -> list[tuple[int, UtteranceMeasurement]]:
    reader, recordings, results = SegmentReader(), dict[object, tuple[RecordingExtent, StereoLevels]](), []
    for index, path, segment in task:
        try:
            audio_hash, span = reader.compute_hash(path, segment), segment or AudioSegment()
            is_timed = segment is not None and not span.cell
            if (key := (span.cell, is_timed)) not in recordings:
                levels, content = StereoLevels(), reader.read_embedded_bytes(path, segment)
                callback = levels.add_frame if check_channels else None
                extent = measure_recording(path, content, use_timestamps=is_timed, on_stereo_frame=callback)
                recordings[key] = extent, levels
            (recording_s, channel_count, error), levels = recordings[key]
            if error and (span.end_s is None or span.end_s > recording_s):
                raise error
            duration_s = round(compute_segment_duration(path, span, recording_s, channel_count), 6)
            is_mixed = check_channels and channel_count > 1 and span.channel is None
            should_compare = is_mixed and levels.can_have_two_sources(span)
            warning = describe_mixed_channels(reader, path, segment) if should_compare else ""
            results.append((index, UtteranceMeasurement(duration_s, audio_hash, warning)))
        except UnreadableAudio as error:
            results.append((index, UtteranceMeasurement(None, error=error.with_traceback(None))))
    return results
