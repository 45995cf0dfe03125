"""Transcribes files and directories, with a status for each file."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any, Literal

import numpy as np

from fl_app.audio import decoding
from fl_app.audio.decoding import SAMPLE_RATE_HZ, Block, Damage
from fl_app.corpus.spans import Span, merge_spans
from fl_app.recognition.discovery import Paths, find_recordings
from fl_app.recognition.duplicates import remove_duplicates
from fl_app.recognition.pipeline import Recording, rescore_segments, transcribe_recordings
from fl_app.recognition.recogniser import Recogniser
from fl_app.recognition.sources import is_single_source
from fl_app.recognition.transcript_cache import LEGACY_FORMAT, TranscriptCacheEntry

FORMAT = 1
_MAX_SAMPLE_VALUE = 1e6
_MAX_REPORTED_SPANS = 5
Status = Literal["transcribed", "partly_transcribed", "not_transcribed"]


@dataclass(kw_only=True)
class Transcript(Recording):
    """The result for one file. docs/transcribing.md describes the fields."""

    path: str
    sha256: str = ""
    model: str = ""
    model_hash: str = ""
    lm_hash: str | None = None
    error: str | None = None  # Why `status` is not "transcribed", with the path and the damaged spans.
    untranscribed: list[Span] = field(default_factory=list)  # Undecodable spans. `skipped` also has pauses.
    _cache_entry: TranscriptCacheEntry | None = field(default=None, repr=False)

    @property
    def status(self) -> Status:
        if not self.error:
            return "transcribed"
        return "partly_transcribed" if self.seconds else "not_transcribed"

    @property
    def error_reason(self) -> str:
        """`error` without the leading path, or "" if there is no error."""
        return (self.error or "").removeprefix(f"{self.path}: ")

    @property
    def skipped(self) -> list[Span]:
        """The spans without words on any channel: pauses, and those in `untranscribed`."""
        speech_spans = merge_spans((item.start, item.end) for item in self.segments if item.words)
        edges = [0.0, *chain.from_iterable(speech_spans), self.seconds]
        spans = zip(edges[::2], edges[1::2], strict=True)
        return [(round(start, 3), round(end, 3)) for start, end in spans if end - start > 0.001]

    def as_json(self) -> dict[str, Any]:
        """Return the object that `fedasr transcribe --json` prints."""
        fields: dict[str, Any] = {"format": FORMAT, "path": self.path, "status": self.status}
        if self.seconds or not self.error:
            fields |= {
                "sha256": self.sha256,
                "seconds": round(self.seconds, 3),
                "model": self.model,
                "model_hash": self.model_hash,
                "lm_hash": self.lm_hash,
                "language": self.language,
                "no_speech": not self.words,
                "text": self.text,
                "words": [word._asdict() for word in self.words],
                "passages": [
                    {"start": round(item.start, 3), "end": round(item.end, 3), "channel": item.channel}
                    | ({"language": item.language} if item.language else {})
                    | ({"model_hash": item.model_hash} if item.model_hash != self.model_hash else {})
                    for item in self.segments
                    if item.words
                ],
                "skipped": self.skipped,
                "untranscribed": self.untranscribed,
            }
        return fields | ({"error": self.error} if self.error else {})

    @property
    def language(self) -> str | None:
        """The language of the most words, if the recogniser reports languages."""
        languages = [segment.language for segment in self.segments if segment.language for _ in segment.words]
        return max(sorted(set(languages)), key=languages.count, default=None)


def get_exit_status(statuses: Iterable[Status]) -> int:
    """Map each transcript's `status` to 0 (all transcribed), 2 (all not transcribed) or 1 (otherwise)."""
    distinct_statuses = set(statuses)
    if distinct_statuses <= {"transcribed"}:
        return 0
    return 2 if distinct_statuses == {"not_transcribed"} else 1


def transcribe(
    paths: Paths,
    recogniser: Recogniser,
    *,
    cache: str | Path | None = None,
    progress: Callable[[Transcript], None] = lambda _: None,
) -> Iterator[Transcript]:
    """Yield a transcript for each recording in `paths`, in order, using the `cache` directory if given."""
    cache_directory = Path(cache) if cache else None
    if cache_directory:
        cache_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    files = find_recordings(paths).files
    transcripts = (_open_transcript(path, recogniser, cache_directory) for path in files)
    for transcript in transcribe_recordings(recogniser, transcripts, progress):
        if transcript._cache_entry and not transcript.error:
            transcript._cache_entry.save(transcript)
        transcript.segments = remove_duplicates(rescore_segments(recogniser, transcript.segments))
        transcript._cache_entry = None
        yield transcript


def _open_transcript(path: str, recogniser: Recogniser, cache_directory: Path | None) -> Transcript:
    """Return a transcript with an error, with cached segments, or with `blocks` to transcribe."""
    transcript = Transcript(
        path=path, model=recogniser.name, model_hash=recogniser.hash, lm_hash=recogniser.lm_hash
    )
    try:
        if Path(path).is_dir():
            raise decoding.build_unreadable_error(path, "a directory that cannot be listed")
        with decoding.open_recording(path) as file:
            file_hash = hashlib.file_digest(file, "sha256")
    except (decoding.UnreadableAudio, OSError) as error:
        transcript.error = str(error)
        return transcript
    transcript.sha256 = file_hash.hexdigest()
    if cache_directory:
        entry = TranscriptCacheEntry(cache_directory, file_hash, recogniser)
        legacy_entry = TranscriptCacheEntry(cache_directory, file_hash, recogniser, LEGACY_FORMAT)
        if entry.restore(transcript) or _restore_legacy(legacy_entry, transcript):
            return transcript
        transcript._cache_entry = entry
    transcript.blocks = _decode_blocks(transcript)
    return transcript


def _restore_legacy(entry: TranscriptCacheEntry, transcript: Transcript) -> bool:
    """Use `entry` only if decoding shows that it covers every channel and the whole duration."""
    stored, decoded = Recording(), Transcript(path=transcript.path)
    is_usable = entry.restore(stored) and is_single_source(_decode_blocks(decoded))
    if not is_usable or decoded.error or decoded.seconds != stored.seconds:
        return False
    transcript.seconds, transcript.segments = stored.seconds, stored.segments
    return True


def _decode_blocks(transcript: Transcript) -> Iterator[Block]:
    """Yield the decodable audio, and set `seconds`, `untranscribed` and `error` of `transcript`."""
    damage: list[Damage] = []
    try:
        for block in decoding.decode_blocks(transcript.path, None, use_timestamps=True, damage=damage):
            transcript.seconds = block.stop / SAMPLE_RATE_HZ
            if (is_valid := np.abs(block.samples_SC) < _MAX_SAMPLE_VALUE).all():
                yield block
            else:
                damage.append(Damage(block.start / SAMPLE_RATE_HZ, transcript.seconds, "invalid samples"))
                yield block._replace(samples_SC=np.where(is_valid, block.samples_SC, 0))
    except decoding.UnreadableAudio as error:
        if not transcript.seconds:
            transcript.error = str(error)
            return
        end_s = max(decoding.read_header_duration(transcript.path) or 0, transcript.seconds)
        damage.append(Damage(transcript.seconds, end_s, "the rest cannot be decoded"))
    if not damage:
        return
    reasons = "; ".join(dict.fromkeys(item.reason for item in damage))
    if not transcript.seconds:
        description = f"a file that cannot be decoded ({reasons})"
        transcript.error = str(decoding.build_unreadable_error(transcript.path, description))
        return
    transcript.untranscribed = merge_spans((round(start, 3), round(end, 3)) for start, end, _ in damage)
    spans = [
        f"from {start:.2f} to {end:.2f} s" if end > start else f"at {start:.2f} s for an unknown duration"
        for start, end in transcript.untranscribed
    ]
    if len(spans) > _MAX_REPORTED_SPANS:
        spans[_MAX_REPORTED_SPANS:] = [f"and in {len(spans) - _MAX_REPORTED_SPANS:,} more spans"]
    transcript.error = f"{transcript.path}: damaged or undecodable {', '.join(spans)} ({reasons})."
