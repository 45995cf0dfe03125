"""Reads the audio and the references of a corpus for evaluation or router training."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from fl_app.audio.decoding import Block, require_finite
from fl_app.audio.segment_reader import SegmentReader, mix_blocks
from fl_app.corpus.degradation import Degrader
from fl_app.corpus.recording_groups import group_by_recording
from fl_app.corpus.transcript_cleanup import extract_spoken_text
from fl_app.corpus.utterance import Utterance
from fl_app.errors import UserError
from fl_app.recognition.pipeline import Recording
from fl_app.text.language_id import detect_language
from fl_app.text.normalise import normalise

MAX_UTTERANCE_S = 3600
_LANGUAGE_SAMPLE_SIZE = 2000


@dataclass
class EvaluationSet:
    """The utterances of one corpus, in one language."""

    name: str
    language: str
    utterances: list[Utterance]
    read_errors: dict[str, str] = field(default_factory=dict)  # By utterance id.

    @classmethod
    def from_utterances(cls, name: str, utterances: Sequence[Utterance], language: str | None = None) -> Self:
        """Order `utterances` by recording. If `language` is None, detect it from their transcripts."""
        texts = (normalise(utterance.text, None) for utterance in utterances[:_LANGUAGE_SAMPLE_SIZE])
        language = language or detect_language(word for text in texts for word in text.split())
        groups = group_by_recording(utterances, lambda utterance: utterance)
        return cls(name, language, [utterance for group in groups for utterance in group])

    def get_references(self) -> list[str]:
        """Return the normalised reference of each utterance."""
        return [self.normalise_text(extract_spoken_text(utterance)) for utterance in self.utterances]

    @property
    def known_language(self) -> str | None:
        return None if self.language == "other" else self.language

    def normalise_text(self, text: str) -> str:
        """Normalise a reference or a hypothesis for scoring."""
        return normalise(text, self.known_language)

    def get_speakers(self) -> list[str]:
        """Return each utterance's speaker, prefixed with the corpus name, or "" if unknown."""
        return [utterance.speaker and f"{self.name}/{utterance.speaker}" for utterance in self.utterances]

    def read_recordings(self, degrader: Degrader | None = None) -> Iterator[Recording]:
        """Yield a recording for each utterance. An unreadable one is empty and is added to `read_errors`."""
        reader = SegmentReader()
        for utterance in self.utterances:
            try:
                if utterance.error:
                    raise UserError(utterance.error)
                blocks = _read_utterance(reader, utterance, mix=degrader is not None)
            except UserError as error:
                self.read_errors[utterance.id], blocks = f"{utterance.manifest_position}: {error}", []
            if degrader and blocks and len(samples := blocks[0].samples_SC[:, 0]):
                blocks = [Block(0, degrader(utterance, samples)[0].astype(np.float32)[:, None])]
            yield Recording(blocks=blocks)
        if len(self.read_errors) == len(self.utterances):
            first_error = next(iter(self.read_errors.values()), "It has no utterances.")
            raise UserError(f"{self.name}: expected readable audio, found none. {first_error}")


def _read_utterance(reader: SegmentReader, utterance: Utterance, *, mix: bool) -> list[Block]:
    """Return one mono block, or all channels if `utterance` names none and `mix` is false."""
    blocks, sample_count = reader.read_blocks(utterance.path, utterance.segment, MAX_UTTERANCE_S)
    channel = utterance.segment.channel if utterance.segment else None
    if mix or channel is not None or all(block.samples_SC.shape[1] == 1 for block in blocks):
        blocks = [Block(0, mix_blocks(blocks, sample_count, channel)[:, None])]
    for block in blocks:
        require_finite(utterance.path, block.samples_SC)
    return blocks
