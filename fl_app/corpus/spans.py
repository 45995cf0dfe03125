"""Arithmetic on sorted, disjoint lists of (start_s, end_s)."""

from collections.abc import Iterable

from fl_app.corpus.utterance import Utterance

Span = tuple[float, float]


def get_spans(rows: Iterable[Utterance]) -> list[Span]:
    """Return the union of the segments of `rows`."""
    return merge_spans((row.segment.start_s, row.segment.end_s or 0) for row in rows if row.segment)


def merge_spans(spans: Iterable[Span]) -> list[Span]:
    """Sort `spans`, and merge those that overlap or touch."""
    merged: list[Span] = []
    for start_s, end_s in sorted(spans):
        if merged and start_s <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(merged[-1][1], end_s)
        else:
            merged.append((start_s, end_s))
    return merged


def subtract_spans(spans: list[Span], removed: list[Span]) -> list[Span]:
    """Return the parts of `spans` that are outside `removed`."""
    result, index = [], 0
    for start_s, end_s in spans:
        while index < len(removed) and removed[index][0] < end_s:
            removed_start_s, removed_end_s = removed[index]
            if removed_start_s > start_s:
                result.append((start_s, removed_start_s))
            start_s = max(start_s, removed_end_s)
            if removed_end_s > end_s:  # It may also overlap the next span.
                break
            index += 1
        if start_s < end_s:
            result.append((start_s, end_s))
    return result


def sum_durations(spans: Iterable[Span]) -> float:
    """Return the total duration in seconds."""
    return sum(end_s - start_s for start_s, end_s in spans)
