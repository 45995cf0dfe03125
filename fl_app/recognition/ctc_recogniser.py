"""A recogniser for a CTC model of any family."""

import threading
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, override

import numpy as np

from fl_app.lm.beam_search import BeamSearch
from fl_app.models.alphabet import WordSpan
from fl_app.models.checkpoint import Checkpoint, read_checkpoint
from fl_app.models.family import ModelFamily
from fl_app.models.hashing import hash_model_directory
from fl_app.models.initialization import initialize_checkpoint
from fl_app.models.model_files import CheckpointError
from fl_app.recognition.ctc_decoding import build_words, decode_greedily
from fl_app.recognition.recogniser import (
    BatchLimits,
    Posteriors,
    Recogniser,
    TranscriptSegment,
    get_threads_per_batch,
)
from fl_app.recognition.segmentation import Chunk
from fl_app.recognition.sparse_log_probs import compress_log_probs
from fl_app.training.packing import DEFAULT_PACK_S

if TYPE_CHECKING:
    from fl_app.models.ctc_model import CtcModel


class CtcRecogniser(Recogniser):
    """Decodes greedily, and rescores with a beam search if one is set. torch is imported on first use."""

    def __init__(self, name: str, directory: Path, family: ModelFamily, *, fp32: bool) -> None:
        self.name, self.hash, self.settings = name, hash_model_directory(directory), f"fp32={fp32}"
        if (loader_version := family.get_loader_version(directory)) > 1:
            self.settings += f" loader={loader_version}"  # `settings` keys the transcript cache.
        self._directory, self._fp32, self._uses_cpu_bf16 = directory, fp32, False
        self._beam_search: BeamSearch | None = None
        self._device_lock: AbstractContextManager = nullcontext()

    @cached_property
    def checkpoint(self) -> Checkpoint:
        checkpoint = read_checkpoint(self._directory)
        if checkpoint.family.head_weight_name not in checkpoint.tensors:
            raise CheckpointError(
                f"{self.name}: expected a model that is fine-tuned for transcription, found one with no CTC "
                "head. Fine-tune it in a job first."
            )
        return checkpoint

    def set_beam_search(self, beam_search: BeamSearch) -> None:
        """Make `rescore` decode with `beam_search`."""
        self._beam_search, self.lm_hash = beam_search, beam_search.hash

    @override
    def load_model(self) -> BatchLimits:
        if self._model.device.type == "cpu":
            return BatchLimits(self._model.cpu_pack_s, mixes_recordings=self._model.cpu_pack_s > 0)
        return BatchLimits(DEFAULT_PACK_S["cuda"], mixes_recordings=True)

    @override
    def transcribe_chunks(self, chunks: Sequence[Chunk]) -> list[TranscriptSegment]:
        import torch

        torch.set_num_threads(get_threads_per_batch())  # The setting is per thread.
        model = self._model
        waveforms = [np.pad(c.samples, (0, max(0, model.min_sample_count - len(c.samples)))) for c in chunks]
        with self._device_lock, torch.inference_mode(), torch.autocast("cpu", enabled=self._uses_cpu_bf16):
            outputs = model.compute_log_probs(model.compute_pack_features(waveforms))
            log_probs = [output.half().cpu().numpy() for output in outputs]
        if any(np.isnan(log_probs_TV).any() for log_probs_TV in log_probs):
            raise CheckpointError(f"{self.name}: its output is not a number (NaN). Copy the model again.")
        model.alphabet.check_blank(np.concatenate(log_probs).argmax(1).tolist())
        return [self._decode(*pair) for pair in zip(chunks, log_probs, strict=True)]

    def _decode(self, chunk: Chunk, log_probs_TV: np.ndarray) -> TranscriptSegment:
        alphabet, frame_s = self._model.alphabet, self._model.frame_s
        posteriors = Posteriors(
            alphabet, chunk.samples_start, frame_s, compress_log_probs(alphabet, log_probs_TV)
        )
        empty = TranscriptSegment(chunk.start, chunk.end, [], model_hash=self.hash)
        segment = _add_words(
            empty, posteriors, decode_greedily(alphabet, np.asarray(posteriors.log_probs_TV))
        )
        # Noise decodes to single characters and low-confidence syllables.
        is_speech = any(word.confidence > (0.35 if len(word.word) > 2 else 0.9) for word in segment.words)
        return segment if is_speech or not chunk.is_uncertain else empty

    @override
    def rescore(self, segment: TranscriptSegment) -> TranscriptSegment:
        if not (self._beam_search and segment.posteriors):
            return segment
        spans = self._beam_search(np.asarray(segment.posteriors.log_probs_TV, np.float32))
        return _add_words(segment, segment.posteriors, spans)

    @cached_property
    def _model(self) -> "CtcModel":
        import torch

        model = self.checkpoint.family.load_model(initialize_checkpoint(self.checkpoint), layers=0)
        del self.checkpoint  # So that the conversion below frees the fp32 matrices.
        capabilities = torch.cpu.get_capabilities()
        if model.device.type != "cpu":
            self._device_lock = threading.Lock()  # A GPU has memory for one pack at a time.
        elif not self._fp32 and (capabilities.get("avx512_bf16") or capabilities.get("amx_bf16")):
            model.convert_for_inference("bf16")
            self._uses_cpu_bf16 = True
        elif not self._fp32 and capabilities.get("avx2"):
            model.convert_for_inference("int8")
        return model


def _add_words(
    segment: TranscriptSegment, posteriors: Posteriors, spans: Sequence[WordSpan]
) -> TranscriptSegment:
    words = build_words(posteriors, spans)
    # A model that pads its input has up to two frames beyond the audio. More frames than that are context.
    if posteriors.start + (len(posteriors.log_probs_TV) - 2) * posteriors.frame_s <= segment.end:
        words = [word._replace(end=min(word.end, round(segment.end, 3))) for word in words]
    words = [word for word in words if segment.contains_midpoint(word.start, word.end)]
    return segment._replace(words=words, posteriors=posteriors)
