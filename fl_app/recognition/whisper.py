"""Runs a Whisper model as a recogniser, through faster-whisper."""

import logging
import subprocess
import sys
from bisect import bisect_right
from collections.abc import Sequence
from ctypes import CDLL
from functools import cached_property
from itertools import accumulate
from pathlib import Path

import ctranslate2
import numpy as np
from ctranslate2 import StorageView
from faster_whisper.tokenizer import _LANGUAGE_CODES

from fl_app.audio.decoding import SAMPLE_RATE_HZ
from fl_app.common.files import atomic_write
from fl_app.errors import UserError
from fl_app.models.hashing import hash_model_directory
from fl_app.models.model_files import (
    CheckpointError,
    list_missing_tokenizer_files,
    list_weight_files,
    read_feature_extractor_config,
)
from fl_app.recognition.recogniser import (
    BatchLimits,
    Recogniser,
    TranscriptSegment,
    Word,
    get_cache_directory,
    get_concurrent_batch_count,
    get_threads_per_batch,
    transcribe_by_key,
)
from fl_app.recognition.segmentation import Chunk
from fl_app.recognition.whisper_window import WindowModel, select_language

_BEAM_SIZE = 5
_TEMPERATURES = (0, 0.2, 0.4, 0.6, 0.8, 1.0)
_EXPORT_MODULE = "fl_app.recognition.whisper_export"
_WINDOW_S = 29.5
_QUIET_TAIL_S = 1.2
_LANGUAGES_WITHOUT_SPACES = ("zh", "ja", "th", "lo", "my", "yue")


class WhisperRecogniser(Recogniser):
    """Transcribes chunks in windows of up to 30 s. See `Options` for the keyword arguments."""

    def __init__(
        self, name: str, directory: Path, *, language: str | None, no_repeats: bool, fp32: bool
    ) -> None:
        _check_files(directory)
        self.name, self.hash = name, hash_model_directory(directory)
        self._model_directory, self._no_repeats, self._fp32 = directory, no_repeats, fp32
        self.set_language(language)

    def set_language(self, language: str | None) -> None:
        """Set the language code, or with None detect the language of each chunk."""
        if language not in (None, *_LANGUAGE_CODES):
            raise UserError(f"language: expected a code that Whisper knows, such as de; found {language!r}.")
        self._language, language_key = language, language or "per-passage"
        self.settings = f"fp32={self._fp32} language={language_key} no_repeats={self._no_repeats}"

    def load_model(self) -> BatchLimits:
        """Convert and load the model on the first call, and check that it supports the language."""
        if self._language not in (None, *self._model.supported_languages):
            raise UserError(f"{self.name}: this model does not support the language {self._language!r}.")
        return BatchLimits(_WINDOW_S)

    def transcribe_chunks(self, chunks: Sequence[Chunk]) -> list[TranscriptSegment]:
        """Return one segment for each chunk. The chunks must fit in one window."""
        return self._transcribe_window(chunks, self._language)

    def _transcribe_window(
        self, chunks: Sequence[Chunk], language: str | None, default_language: str | None = None
    ) -> list[TranscriptSegment]:
        """A window costs the same however full it is, so the chunks of one language are concatenated.

        If `language` is None it is detected, and weak evidence gives `default_language` where that is set.
        """
        model = self._model
        samples = np.concatenate([chunk.samples_without_context for chunk in chunks])
        encoder_output = model.encode_samples(samples)
        if language is None and model.model.is_multilingual:
            language = select_language(
                model.detect_probabilities(encoder_output), chunks[0], default_language
            )
            if len(chunks) > 1:
                languages = model.detect_languages(chunks, encoder_output, language)
                if set(languages) != {language}:
                    return transcribe_by_key(chunks, languages, self._transcribe_window)
        language = language or "en"
        is_uncertain = all(chunk.is_uncertain for chunk in chunks)
        words = self._decode_words(samples, encoder_output, language, is_uncertain=is_uncertain)
        offsets = list(accumulate((chunk.duration_s for chunk in chunks), initial=0.0))
        segments = [
            TranscriptSegment(chunk.start, chunk.end, [], language, None, self.hash) for chunk in chunks
        ]
        for word in words:
            # Whisper extends a word's start over the preceding pause, so the end is more reliable.
            index = min(bisect_right(offsets, max(word.start, word.end - 0.2)), len(chunks)) - 1
            segment = segments[index]
            start, end = (
                round(min(segment.start + max(time_s - offsets[index], 0), segment.end), 3)
                for time_s in (word.start, word.end)
            )
            segment.words.append(word._replace(start=start, end=end))
        # Whisper can skip a sentence, most often at a change of speaker. Retry each empty chunk alone.
        return [
            segment
            if segment.words or chunk.is_uncertain or len(chunks) == 1
            else self._transcribe_window([chunk], self._language, language)[0]
            for chunk, segment in zip(chunks, segments, strict=True)
        ]

    def _decode_words(
        self, samples: np.ndarray, encoder_output: StorageView, language: str, *, is_uncertain: bool
    ) -> list[Word]:
        segments = self._model.decode_window(
            samples,
            encoder_output,
            language=language,
            beam_size=_BEAM_SIZE,
            temperature=0 if is_uncertain else _TEMPERATURES,
            no_repeat_ngram_size=3 if self._no_repeats else 0,
            condition_on_previous_text=False,
            word_timestamps=True,
            without_timestamps=True,
        )
        words: list[Word] = []
        for segment in segments:
            if is_uncertain and (segment.no_speech_prob > 0.5 or segment.avg_logprob < -0.8):
                break
            for part in segment.words:
                text, start, confidence = part.word.strip(), float(part.start), float(part.probability)
                if words and not part.word.startswith(" ") and language not in _LANGUAGES_WITHOUT_SPACES:
                    previous = words.pop()
                    text, start = previous.word + text, previous.start
                    confidence = min(previous.confidence, confidence)
                words.append(Word(text, start, float(part.end), round(confidence, 3)))
            # Decoding the silence after the last word would hallucinate text.
            if segment.end > len(samples) / SAMPLE_RATE_HZ - _QUIET_TAIL_S:
                break
        return [word for word in words if word.word]

    @cached_property
    def _model(self) -> WindowModel:
        on_gpu = _can_use_gpu()
        return WindowModel(
            str(self._convert_model()),
            device="cuda" if on_gpu else "cpu",
            compute_type="float32" if self._fp32 else "auto" if on_gpu else "int8",
            cpu_threads=get_threads_per_batch(),
            num_workers=2 if on_gpu else get_concurrent_batch_count(),
        )

    def _convert_model(self) -> Path:
        """Convert to CTranslate2's format in a subprocess, whose exit frees torch's memory."""
        converted_directory = get_cache_directory() / "whisper" / self.hash
        if not converted_directory.exists():
            try:
                with atomic_write(converted_directory) as temporary_path:
                    command = [sys.executable, "-m", _EXPORT_MODULE, self._model_directory, temporary_path]
                    subprocess.run(list(map(str, command)), check=True, capture_output=True)
            except subprocess.CalledProcessError as error:
                cause = error.stderr.decode(errors="replace").strip().rpartition("\n")[2] or error
                raise CheckpointError(f"{self.name}: cannot convert this Whisper model: {cause}") from error
            except OSError:
                if not converted_directory.exists():  # If it exists, another process converted it first.
                    raise
        return converted_directory


def _check_files(directory: Path) -> None:
    """transformers would convert a directory without tokenizer files, with an empty vocabulary."""
    if not list_weight_files(directory):
        missing = "model.safetensors (or pytorch_model.bin)"
    elif names := list_missing_tokenizer_files(directory):
        missing = f"tokenizer.json (or {' and '.join(names)})"
    elif not read_feature_extractor_config(directory):
        missing = "processor_config.json (or preprocessor_config.json)"
    else:
        return
    raise CheckpointError(
        f"{directory}: this Whisper model has no {missing}. Call `save_pretrained` on both the model and "
        "its WhisperProcessor."
    )


def _can_use_gpu() -> bool:
    """CTranslate2 fails at the first decode without CUDA 12's cuBLAS, and torch installs that of CUDA 13."""
    if not ctranslate2.get_cuda_device_count():
        return False
    try:
        CDLL("libcublas.so.12")
    except OSError:
        logging.getLogger(__name__).warning(
            "Whisper runs on the CPU, because the GPU needs libcublas.so.12 (CUDA 12) on the library path."
        )
        return False
    return True
