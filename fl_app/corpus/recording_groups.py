"""Orders utterances so that each recording is decoded once."""

from collections.abc import Callable, Iterable

from fl_app.audio.segment import AudioSegment
from fl_app.corpus.utterance import Utterance


def group_by_recording[T](items: Iterable[T], get_utterance: Callable[[T], Utterance]) -> list[list[T]]:
    """Group the segments of each file, sorted by start time. Each whole-file item is its own group."""
    groups: dict[object, list[T]] = {}
    for index, item in enumerate(items):
        utterance = get_utterance(item)
        key = (
            index
            if utterance.segment is None
            else (utterance.path, utterance.segment.cell and utterance.segment.cell.batch)
        )
        groups.setdefault(key, []).append(item)
    for group in groups.values():
        group.sort(key=lambda item: (get_utterance(item).segment or AudioSegment()).start_s)
    return list(groups.values())
