"""Reads a corpus's speakers, each with a known and a questioned side that share no utterance."""

import hashlib
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np

from fl_app.audio.decoding import MAX_CLIP_S, AudioTooLong, UnreadableAudio
from fl_app.audio.segment import AudioSegment
from fl_app.audio.segment_reader import SegmentReader
from fl_app.common.process_pool import map_in_processes
from fl_app.corpus.degradation import Degrader
from fl_app.corpus.split import compute_stable_hash
from fl_app.corpus.utterance import Utterance
from fl_app.scoring.speaker_attributes import parse_age_band, parse_gender
from fl_app.voice.features import TooLittleSpeech, VoiceFeatureExtractor, VoiceFeatures
from fl_app.voice.speech_extraction import (
    MAX_SPEECH_S,
    get_duration_s,
    read_speech,
    remove_non_speech,
    truncate_speech,
)

UNKNOWN = "unknown"
_TELEPHONE_CHANNEL = Degrader(snr_db=None, reverberate=False, codecs=("telephone",))

FeaturesByCondition = dict[str, VoiceFeatures]
LogCallback = Callable[[str], None]


@dataclass(frozen=True)
class ValidationSpeaker:
    """A speaker with features for the known side and, unless from a background corpus, the questioned one."""

    label: str
    gender: str
    age: str
    split: str
    sides: tuple[FeaturesByCondition, ...]
    in_one_recording: bool = False
    audio_hashes: frozenset[bytes] = frozenset()

    @property
    def group(self) -> str:
        return f"{self.gender}, {self.age}"


class LoadedSpeakers(NamedTuple):
    """The usable speakers, and the name of each excluded utterance or speaker with the reason."""

    speakers: list[ValidationSpeaker]
    excluded: list[tuple[str, str]]


def extract_for_each_condition(
    extractor: VoiceFeatureExtractor, speech: np.ndarray, *, is_questioned: bool
) -> FeaturesByCondition:
    """Return the features of `speech`. Only a questioned side passes through the telephone channel."""
    recorded = extractor(speech := truncate_speech(speech, MAX_SPEECH_S))
    received = _TELEPHONE_CHANNEL(Utterance(""), speech)[0] if is_questioned else speech
    return {"recorded": recorded, "telephone": extractor(received, "telephone")}


def group_rows_by_speaker(rows: Sequence[Utterance]) -> dict[str, list[Utterance]]:
    """Return the valid, labelled `rows` by speaker, in an order that depends only on the labels."""
    groups = defaultdict(list)
    for row in rows:
        if row.speaker and not row.error:
            groups[row.speaker].append(row)
    return dict(sorted(groups.items(), key=lambda item: compute_stable_hash(f"voice:{item[0]}")))


def read_speakers(
    candidates: Sequence[list[Utterance]],
    extractor: VoiceFeatureExtractor,
    max_count: int,
    log: LogCallback,
    side_count: int = 2,
    used_hashes: frozenset[bytes] = frozenset(),
) -> LoadedSpeakers:
    """Return the first `max_count` usable `candidates`, excluding any with audio in `used_hashes`."""
    loaded, seen_hashes = LoadedSpeakers([], []), set(used_hashes)
    for speaker, excluded in map_in_processes(partial(_read_speaker, extractor, side_count), candidates):
        loaded.excluded.extend(excluded)
        if speaker and speaker.audio_hashes & seen_hashes:
            loaded.excluded.append((f"speaker {speaker.label}", "has audio of another speaker"))
        elif speaker:
            seen_hashes |= speaker.audio_hashes
            loaded.speakers.append(speaker)
            if len(loaded.speakers) % 20 == 0:
                log(f"Read {len(loaded.speakers)} speakers.")
        if len(loaded.speakers) == max_count:
            break
    return loaded


def _read_speaker(
    extractor: VoiceFeatureExtractor, side_count: int, rows: list[Utterance]
) -> tuple[ValidationSpeaker | None, list[tuple[str, str]]]:
    excluded: list[tuple[str, str]] = []
    recordings, audio_hashes = defaultdict(list), set[bytes]()
    for row in _remove_overlaps(rows):
        recordings[row.path, row.segment and row.segment.cell].append(row)
    # With several recordings, each goes to one side. The sides take from opposite ends of the queue.
    queue = deque(
        recordings.values() if len(recordings) > 1 else ([row] for row in chain(*recordings.values()))
    )
    sides = [np.empty(0, np.float32)] * side_count
    while queue and get_duration_s(sides[index := int(np.argmin(list(map(len, sides))))]) < MAX_SPEECH_S:
        for speech in _read_unique_speech(queue.pop() if index else queue.popleft(), audio_hashes, excluded):
            sides[index] = np.concatenate([sides[index], speech])
            if get_duration_s(sides[index]) >= MAX_SPEECH_S:
                break
    try:
        features = tuple(
            extract_for_each_condition(extractor, speech, is_questioned=index > 0)
            for index, speech in enumerate(sides)
        )
    except TooLittleSpeech as error:
        return None, [*excluded, (f"speaker {rows[0].speaker}", f"one side has {error}")]
    splits = {row.part for row in rows}
    return ValidationSpeaker(
        rows[0].speaker,
        gender=_find_most_common([parse_gender(row.gender) for row in rows]),
        age=_find_most_common([parse_age_band(row.age) for row in rows]),
        split=splits.pop() if len(splits) == 1 else "",
        sides=features,
        in_one_recording=len(recordings) == 1,
        audio_hashes=frozenset(audio_hashes),
    ), excluded


def _remove_overlaps(rows: list[Utterance]) -> Iterator[Utterance]:
    ends_s: dict[object, float] = {}
    for row in sorted(rows, key=lambda row: (row.path, (row.segment or AudioSegment()).start_s, row.id)):
        segment = row.segment or AudioSegment()
        if segment.start_s >= ends_s.get((row.path, segment.cell), 0):
            ends_s[row.path, segment.cell] = segment.end_s or np.inf
            yield row


def _read_unique_speech(
    rows: list[Utterance], audio_hashes: set[bytes], excluded: list[tuple[str, str]]
) -> Iterator[np.ndarray]:
    """Yield the speech of each readable row that is not in `audio_hashes`, and update both collections."""
    reader = SegmentReader(seek=True)
    for row in rows:
        try:
            if row.segment is None:
                speech = read_speech(row.path, MAX_SPEECH_S).speech
            else:
                speech = remove_non_speech(reader.read_samples(row.path, row.segment, MAX_CLIP_S))
        except (UnreadableAudio, AudioTooLong) as error:
            excluded.append((row.id, str(error)))
            continue
        if (audio_hash := hashlib.sha256(speech.tobytes()).digest()) in audio_hashes:
            excluded.append((row.id, "repeats the audio of another utterance"))
        elif len(speech):
            audio_hashes.add(audio_hash)
            yield speech


def _find_most_common(labels: list[str | None]) -> str:
    return next((label for label, _ in Counter(labels).most_common() if label), UNKNOWN)
