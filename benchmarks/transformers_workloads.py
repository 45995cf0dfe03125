"""The transformers baselines as workloads. They decode the audio in the first pass, and keep it in memory."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from inputs import LabelledClip, load_initial_model
from interleaving import restore_kernel_caches
from table import print_progress
from torch.nn.utils.rnn import pad_sequence
from transformers import MODEL_FOR_CTC_MAPPING, AutoConfig, logging, pipeline

from fl_app.audio.segment_reader import read_audio
from fl_app.models.alphabet import Alphabet
from fl_app.models.checkpoint import Checkpoint
from fl_app.models.initialization import count_frozen_layers, list_trainable_names
from fl_app.models.lora import is_adapter_name, list_adapted_modules
from fl_app.models.module_loading import alias_array
from fl_app.models.subword_alphabet import SubwordAlphabet
from fl_app.training.recipe import Recipe

logging.set_verbosity_error()

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@dataclass(frozen=True)
class BaselineConfig:
    batch_size: int  # Gradients are accumulated up to the recipe's `batch_utterances`.
    sort_by_length: bool = False
    bf16: bool = False
    compiled: bool = False


def prepare_training(
    model_path: Path, clips: list[LabelledClip], recipe: Recipe, config: BaselineConfig
) -> Callable[[], None]:
    """Train the tensors that fedasr trains, with the same rates and labels. LoRA is PEFT's."""
    restore_kernel_caches()
    checkpoint = load_initial_model(model_path, recipe)
    model = _load_model(checkpoint, recipe)
    layers = next(m for name, m in model.named_modules() if re.search(r"(encoder|tower)\.layers?$", name))
    model.to(DEVICE).train(recipe.layers == "all")  # Frozen layers need no dropout, which is slow on a CPU.
    layers[count_frozen_layers(checkpoint, recipe.layers) :].train()
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm1d):
            module.eval()
    torch._dynamo.config.suppress_errors = True  # As in fedasr: without a C compiler, run uncompiled.
    for layer in layers if config.compiled else ():
        layer.compile(dynamic=True)
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(parameters, recipe.learning_rate, weight_decay=0, fused=True)
    extractor, alphabet = _load_extractor(checkpoint), checkpoint.alphabet
    get_batches = cache(lambda: _build_batches(extractor, alphabet, clips, config))
    batches_per_step = max(1, recipe.batch_utterances // config.batch_size)

    def train_epoch() -> None:
        for number, batch in enumerate(get_batches(), 1):
            with torch.autocast(DEVICE, torch.bfloat16, config.bf16):
                loss = model(**{key: item.to(DEVICE, non_blocking=True) for key, item in batch.items()}).loss
            (loss / batches_per_step).backward()
            if number % batches_per_step == 0 or number == len(get_batches()):
                torch.nn.utils.clip_grad_norm_(parameters, recipe.max_grad_norm)
                optimizer.step()
                optimizer.zero_grad()

    return train_epoch


def _load_model(checkpoint: Checkpoint, recipe: Recipe) -> Any:
    """Return the stock model of `checkpoint`, in which only fedasr's trainable tensors need a gradient."""
    config = AutoConfig.for_model(
        **checkpoint.to_json_files()["config.json"] | {"ctc_loss_reduction": "mean"}
    )
    trainable_names = set(list_trainable_names(checkpoint, recipe.layers))
    state = {
        name: alias_array(tensor.copy() if name in trainable_names else tensor)
        for name, tensor in checkpoint.tensors.items()
        if not is_adapter_name(name)
    }
    model = MODEL_FOR_CTC_MAPPING[type(config)].from_pretrained(None, config=config, state_dict=state)
    if hasattr(model, "freeze_feature_encoder"):
        model.freeze_feature_encoder()
    if modules := list_adapted_modules(checkpoint.tensors):
        from peft import LoraConfig, inject_adapter_in_model

        inject_adapter_in_model(
            LoraConfig(r=recipe.lora_rank, lora_alpha=recipe.lora_rank, target_modules=modules), model
        )
    parameters = {name.replace(".default.", "."): item for name, item in model.named_parameters()}
    model.requires_grad_(False)
    for name in trainable_names:
        parameters[name].requires_grad_()
    if DEVICE == "cuda":  # As in fedasr: autocast would otherwise cast the frozen matrices in each pass.
        for name in modules:
            model.get_submodule(name).base_layer.bfloat16()
    return model


def _load_extractor(checkpoint: Checkpoint) -> Any:
    settings = checkpoint.to_json_files()["preprocessor_config.json"]
    try:
        return getattr(transformers, settings["feature_extractor_type"]).from_dict(settings)
    except ImportError:  # In transformers 5.17, Parakeet's extractor needs librosa.
        print_progress("Without librosa, the baseline trains on Kaldi filterbanks of the same shape.")
        return _extract_kaldi_filterbanks


def _extract_kaldi_filterbanks(audio: list[np.ndarray], **options: Any) -> dict[str, Any]:
    """The extractor stacks pairs of frames, which this undoes."""
    batch = transformers.SeamlessM4TFeatureExtractor()(audio, **options)
    return {
        "input_features": batch.input_features.reshape(len(audio), -1, 80),
        "attention_mask": batch.attention_mask.repeat_interleave(2, 1).bool(),
    }


def _build_batches(
    extractor: Any, alphabet: Alphabet, clips: list[LabelledClip], config: BaselineConfig
) -> list[dict[str, Any]]:
    pairs = [(read_audio(clip.path, max_s=120), torch.tensor(alphabet.encode(clip.text))) for clip in clips]
    if config.sort_by_length:
        pairs.sort(key=lambda pair: len(pair[0]))
    # Parakeet's loss skips labels that equal the blank; the other models skip negative ones.
    padding_id = alphabet.blank_id if isinstance(alphabet, SubwordAlphabet) else -100
    batches = []
    for start in range(0, len(pairs), config.batch_size):
        audio, labels = map(list, zip(*pairs[start : start + config.batch_size], strict=True))
        batch = extractor(audio, sampling_rate=16000, padding=True, return_tensors="pt")
        batch["labels"] = pad_sequence(labels, batch_first=True, padding_value=padding_id)
        batches.append({key: item.pin_memory() if DEVICE == "cuda" else item for key, item in batch.items()})
    return batches


def prepare_scoring(model_path: Path, clips: list[LabelledClip], batch_size: int) -> Callable[[], list[str]]:
    restore_kernel_caches()
    dtype = torch.bfloat16 if DEVICE == "cuda" else torch.float32
    recognise = pipeline("automatic-speech-recognition", str(model_path), device=DEVICE, dtype=dtype)
    get_waveforms = cache(lambda: [read_audio(clip.path, max_s=120) for clip in clips])

    def transcribe_all() -> list[str]:
        order = np.argsort([len(waveform) for waveform in get_waveforms()])  # Sorting reduces padding.
        results = recognise([get_waveforms()[index] for index in order], batch_size=batch_size)
        return [results[index]["text"].lower() for index in np.argsort(order)]

    return transcribe_all
