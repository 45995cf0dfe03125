"""Runs a recogniser over many recordings, on all cores and in bounded memory."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import chain, islice
from threading import Event

from fl_app.audio.decoding import SAMPLE_RATE_HZ, Block
from fl_app.common.process_pool import count_cores
from fl_app.recognition.recogniser import Recogniser, TranscriptSegment, Word, get_concurrent_batch_count
from fl_app.recognition.segmentation import Chunk, split_into_chunks

_MAX_SEGMENTATION_THREADS = 8
_PREFETCH_CHUNK_COUNT = 8
_PREFETCH_BLOCK_COUNT = 120  # Speech detection takes two minutes at a time, and a block lasts a second.
_QUEUE_SIZE_PER_THREAD = 8

# A chunk with its source. Each recording's chunks are in order, and None follows the last.
type ChunkItem[T] = tuple[T, Chunk | None]


@dataclass(kw_only=True)
class Recording:
    """Audio at 16 kHz. `transcribe_recordings` consumes `blocks`, and sets `seconds` and `segments`."""

    blocks: Iterable[Block] = field(default=(), repr=False)
    seconds: float = 0
    segments: list[TranscriptSegment] = field(default_factory=list, repr=False)

    @property
    def words(self) -> list[Word]:
        return [word for segment in self.segments for word in segment.words]

    @property
    def text(self) -> str:
        return " ".join(word.word for word in self.words)


def transcribe_recordings[R: Recording](
    recogniser: Recogniser, recordings: Iterable[R], progress: Callable[[R], None] = lambda _: None
) -> Iterator[R]:
    """Yield `recordings` in order, each with its segments. `progress` is called after each chunk."""
    queue: deque[tuple[list[ChunkItem[R]], Future[list[TranscriptSegment]]]] = deque()

    def transcribe_batch(batch: list[ChunkItem[R]]) -> list[TranscriptSegment]:
        chunks = [chunk for _, chunk in batch if chunk]
        return recogniser.transcribe_chunks(chunks) if chunks else []

    def collect_oldest_batch() -> Iterator[R]:
        batch, future = queue.popleft()
        segments = iter(future.result())
        for recording, chunk in batch:
            if chunk:
                recording.segments.append(_assign_channel(next(segments), chunk.channel))
                progress(recording)
            else:
                recording.segments.sort(key=lambda segment: (segment.start, segment.channel))
                yield recording

    pool = ThreadPoolExecutor(thread_count := get_concurrent_batch_count())
    try:
        for batch in iter_batches(recogniser, _iter_chunks(recordings)):
            queue.append((batch, pool.submit(transcribe_batch, batch)))
            while queue and (len(queue) > _QUEUE_SIZE_PER_THREAD * thread_count or queue[0][1].done()):
                yield from collect_oldest_batch()
        while queue:
            yield from collect_oldest_batch()
    finally:
        pool.shutdown(cancel_futures=True)


def rescore_segments(recogniser: Recogniser, segments: list[TranscriptSegment]) -> list[TranscriptSegment]:
    """Apply the recogniser's language model, if it has one."""
    if not recogniser.lm_hash:
        return segments
    with ThreadPoolExecutor(get_concurrent_batch_count()) as pool:
        return list(pool.map(lambda item: _assign_channel(recogniser.rescore(item), item.channel), segments))


def _assign_channel(segment: TranscriptSegment, channel: int) -> TranscriptSegment:
    """Recognisers take mono samples, and leave `channel` at its default."""
    return segment._replace(channel=channel, words=[word._replace(channel=channel) for word in segment.words])


def iter_batches[T](recogniser: Recogniser, items: Iterable[ChunkItem[T]]) -> Iterator[list[ChunkItem[T]]]:
    """Group consecutive `items` within the recogniser's `BatchLimits`."""
    batch: list[ChunkItem[T]] = []
    duration_s = 0.0
    for source, chunk in items:
        if chunk and duration_s + chunk.duration_s > recogniser.load_model().max_duration_s and batch:
            yield batch
            batch, duration_s = [], 0.0
        batch.append((source, chunk))
        duration_s += chunk.duration_s if chunk else 0
        if not chunk and not (duration_s and recogniser.load_model().mixes_recordings):
            yield batch
            batch, duration_s = [], 0.0
    if batch:
        yield batch


def _iter_chunks[R: Recording](recordings: Iterable[R]) -> Iterator[ChunkItem[R]]:
    """Segment the next recordings in threads: speech detection on one core is slower than a GPU model."""
    cancelled = Event()  # Without it, Ctrl-C would wait for a thread to scan hours of silence.

    def read_blocks(recording: R) -> Iterator[Block]:
        blocks, recording.blocks = recording.blocks, ()
        for block in blocks:
            if cancelled.is_set():
                return
            recording.seconds = block.stop / SAMPLE_RATE_HZ
            yield block

    def prefetch_chunks(recording: R) -> Iterator[ChunkItem[R]]:
        chunks = split_into_chunks(_prefetch_blocks(read_blocks(recording)))
        items = ((recording, chunk) for chunk in chain(chunks, [None]))
        return chain(list(islice(items, _PREFETCH_CHUNK_COUNT)), items)

    thread_count = min(_MAX_SEGMENTATION_THREADS, max(1, count_cores() // 2))
    with ThreadPoolExecutor(thread_count) as pool:
        futures = (pool.submit(prefetch_chunks, recording) for recording in recordings)
        try:
            pending = deque(islice(futures, thread_count))
            while pending:
                yield from pending.popleft().result()
                pending.extend(islice(futures, 1))
        finally:
            cancelled.set()


def _prefetch_blocks(blocks: Iterator[Block]) -> Iterator[Block]:
    """Decode the next blocks in a thread while the caller processes these. A short clip starts no thread."""

    def read_batch() -> list[Block]:
        return list(islice(blocks, _PREFETCH_BLOCK_COUNT))

    batch = read_batch()
    with ThreadPoolExecutor(1) as pool:
        while len(batch) == _PREFETCH_BLOCK_COUNT:
            next_batch = pool.submit(read_batch)
            yield from batch
            batch = next_batch.result()
    yield from batch
