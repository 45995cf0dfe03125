"""Speaker embeddings from an ONNX file or a transformers x-vector model. Axes: T frames, M mel bins."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import kaldi_native_fbank as knf
import numpy as np
from pydantic import BaseModel

from fl_app.audio.decoding import SAMPLE_RATE_HZ
from fl_app.audio.kaldi_features import extract_kaldi_features
from fl_app.common.files import hash_file
from fl_app.errors import UserError
from fl_app.models.hashing import hash_model_directory
from fl_app.models.hub import ModelUnavailable, resolve_model_directory, translate_hub_errors
from fl_app.voice.speech_extraction import CHUNK_S

DEFAULT_MODEL, _DEFAULT_FILE = "Wespeaker/wespeaker-voxceleb-resnet34-LM", "voxceleb_resnet34_LM.onnx"
_UNUSED_WEIGHTS = ("masked_spec_embed", "classifier.", "objective.")

EmbedFunction = Callable[[np.ndarray], np.ndarray]


class SpeakerEncoder(BaseModel, frozen=True):
    """A speaker embedding model, identified by the hash of its file or directory."""

    name: str
    path: Path
    sha256: str

    def __call__(self, samples: np.ndarray) -> np.ndarray:
        """Return the embedding of `samples` as one row of unit length."""
        embedding = _load_model(self.path, self.sha256)(samples).reshape(1, -1).astype(np.float32)
        if not np.isfinite(embedding).all() or not embedding.any():
            raise UserError(f"{self.name}: expected a speaker embedding, found zeros or non-finite values.")
        return embedding / np.linalg.norm(embedding)


def find_encoder(name: str) -> SpeakerEncoder:
    """Load `name` (an ONNX file, a model directory or a hub id), and test it on noise to fail early."""
    if name == DEFAULT_MODEL:
        path = _fetch_default_model()
    elif Path(name).is_file() or name.lower().endswith(".onnx"):
        path = Path(name)
    else:
        path = resolve_model_directory(name)
    if not path.exists():
        raise ModelUnavailable(f"{name}: expected a speaker model, found no such file. Check the path.")
    sha256 = hash_model_directory(path) if path.is_dir() else hash_file(path)
    encoder = SpeakerEncoder(name=name, path=path.absolute(), sha256=sha256)
    noise = np.random.default_rng(0).normal(0, 0.1, CHUNK_S * SAMPLE_RATE_HZ).astype(np.float32)
    try:
        shapes = {encoder(part).shape for part in (noise, noise[: len(noise) // 2])}
    except UserError, ImportError:
        raise
    except Exception as error:  # The errors of ONNX Runtime, and of transformers, share no other base.
        cause = str(error).strip().partition("\n")[0]
        raise UserError(f"{name}: expected a speaker model, found one that fails: {cause}") from error
    if len(shapes) > 1:
        raise UserError(f"{name}: expected one embedding for a recording, found an output for each frame.")
    return encoder


def _fetch_default_model() -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    if isinstance(cached := try_to_load_from_cache(DEFAULT_MODEL, _DEFAULT_FILE), str):
        return Path(cached)
    with translate_hub_errors(DEFAULT_MODEL, f"Fetch its {_DEFAULT_FILE} and give it to --embedding."):
        return Path(hf_hub_download(DEFAULT_MODEL, _DEFAULT_FILE))


@cache
def _load_model(path: Path, sha256: str) -> EmbedFunction:
    return _load_x_vector(path) if path.is_dir() else _load_onnx(path)


def _load_x_vector(directory: Path) -> EmbedFunction:
    import torch
    from transformers import AutoFeatureExtractor, AutoModelForAudioXVector

    torch.set_num_threads(1)  # Each core already has its own process.
    model, load_info = AutoModelForAudioXVector.from_pretrained(directory, output_loading_info=True)
    # transformers would initialise missing weights randomly, and differently for each comparison.
    if missing := sorted(
        key for key in load_info["missing_keys"] if not any(map(key.count, _UNUSED_WEIGHTS))
    ):
        raise UserError(f"{directory}: expected a model trained for x-vectors, found no {missing[0]}.")
    preprocess = AutoFeatureExtractor.from_pretrained(directory)

    @torch.inference_mode()
    def embed(samples: np.ndarray) -> np.ndarray:
        inputs = preprocess(samples, sampling_rate=SAMPLE_RATE_HZ, return_tensors="pt")
        return model.float()(inputs[model.main_input_name]).embeddings.numpy()

    return embed


def _load_onnx(file: Path) -> EmbedFunction:
    """Choose the input features from the shapes of the model's inputs."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.inter_op_num_threads = options.intra_op_num_threads = 1
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(file.read_bytes(), options, ["CPUExecutionProvider"])
    rate_hz = session.get_modelmeta().custom_metadata_map.get("sample_rate", str(SAMPLE_RATE_HZ))
    if rate_hz != str(SAMPLE_RATE_HZ):
        raise UserError(f"{file}: expected a model for {SAMPLE_RATE_HZ} Hz, found one for {rate_hz} Hz.")
    inputs, outputs = session.get_inputs(), [node.name for node in session.get_outputs()]
    output = "embs" if "embs" in outputs else outputs[-1]

    def run_model(*values: np.ndarray) -> np.ndarray:
        return session.run([output], dict(zip((node.name for node in inputs), values, strict=True)))[0]

    match [node.shape for node in inputs]:
        case [[_, _]]:
            return lambda samples: run_model(samples[None])
        case [[_, _, int(bins)]]:
            return lambda samples: run_model(compute_wespeaker_features(samples, bins)[None])
        case [[_, int(bins), _], [_]]:
            return lambda samples: run_model(
                banks := compute_nemo_features(samples, bins)[None], np.array(banks.shape[2:])
            )
        case shapes:
            raise UserError(
                f"{file}: expected a model that takes samples, or the filter banks of WeSpeaker or NeMo; "
                f"found inputs of shape {shapes}."
            )


def _build_options(bins: int, window: str) -> Any:
    options = knf.FbankOptions()
    options.frame_opts.dither, options.frame_opts.window_type, options.mel_opts.num_bins = 0, window, bins
    return options


def compute_wespeaker_features(samples: np.ndarray, bins: int) -> np.ndarray:
    """Return WeSpeaker's mean-normalised log mel filter banks, with `bins` columns."""
    banks_TM = extract_kaldi_features(knf.OnlineFbank(_build_options(bins, "hamming")), samples * 32768)
    return banks_TM - banks_TM.mean(0)


def compute_nemo_features(samples: np.ndarray, bins: int) -> np.ndarray:
    """Return NeMo's standardised log mel filter banks, with `bins` rows."""
    options = _build_options(bins, "hann")
    options.frame_opts.remove_dc_offset = False
    options.mel_opts.low_freq, options.mel_opts.is_librosa = 0, True
    banks_TM = extract_kaldi_features(knf.OnlineFbank(options), samples)
    return np.ascontiguousarray(((banks_TM - banks_TM.mean(0)) / (banks_TM.std(0) + 1e-5)).T)
