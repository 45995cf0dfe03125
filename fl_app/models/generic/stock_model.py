"""A transformers CTC model on its own feature extractor and forward pass, batched in length buckets.

Axes: B utterances of a bucket, T input steps (samples or spectrogram frames), C channels.
The features are the extractor's output, with its attention mask as the last channel.
"""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import cached_property
from typing import Any, Literal, override

import numpy as np
import torch
import transformers
from accelerate import init_empty_weights
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from fl_app.audio.decoding import SAMPLE_RATE_HZ
from fl_app.models.checkpoint import Checkpoint
from fl_app.models.ctc_model import CtcModel
from fl_app.models.delimiter_detection import detect_final_delimiter
from fl_app.models.device import to_device
from fl_app.models.family import TrainableLayers
from fl_app.models.generic.architectures import ARCHITECTURES
from fl_app.models.hashing import hash_tensors
from fl_app.models.model_files import CheckpointError
from fl_app.models.ops.dropout import install_cpu_dropout
from fl_app.models.ops.spec_augment import SpecAugmentMasks

# The maximum ratio of a bucket's longest utterance to its shortest. A GPU gains more from a large batch.
_MAX_LENGTH_RATIO = {"cpu": 1.05, "cuda": 1.3}
_RATE_PROBE_SAMPLES = 16 * SAMPLE_RATE_HZ  # A multiple of every model's stride.


class StockCtcModel(CtcModel):
    """Only the extractor's output is cached, so the frozen layers run in every pass."""

    min_sample_count = 3200

    def __init__(self, checkpoint: Checkpoint, layers: TrainableLayers) -> None:
        super().__init__(checkpoint.alphabet)
        architecture = ARCHITECTURES[checkpoint.config["model_type"]]
        self._module = self._load_module(create_empty_module(checkpoint), checkpoint, layers)
        self._extractor_config = checkpoint.to_json_files()["preprocessor_config.json"]
        self._extractor = getattr(transformers, architecture.extractor_type).from_dict(
            dict(self._extractor_config)
        )
        self._input_name, self._mask_name = self._extractor.model_input_names
        self._input_shape = self._run_extractor(np.zeros(self.min_sample_count))[self._input_name].shape
        self._takes_waveform = self._input_name == "input_values"
        self._is_padding_safe = architecture.is_padding_safe(checkpoint.config)
        self._applies_spec_augment = getattr(self._module.config, "apply_spec_augment", False)
        frame_counts = self.count_frames(_RATE_PROBE_SAMPLES), self.count_frames(2 * _RATE_PROBE_SAMPLES)
        self.frame_s = _RATE_PROBE_SAMPLES / (frame_counts[1] - frame_counts[0]) / SAMPLE_RATE_HZ
        if self.device.type == "cpu":
            install_cpu_dropout(self._module)
        self._recomputes = False
        self._eval_modules = []
        for name, module in self._module.named_modules():
            # In training mode the frozen front end would also compute the gradient of the waveform.
            if name == architecture.front_end_path or isinstance(module, torch.nn.BatchNorm1d):
                self._eval_modules.append(module)
            elif name.endswith(".adapter"):
                module.layerdrop = 0  # Dropping one of its layers would change the frame rate.

    @cached_property
    def prefix_hash(self) -> str:
        return hash_tensors({}, context=["extractor output", self._extractor_config])

    @override
    def count_frames(self, sample_count: int) -> int:
        if sample_count < self.min_sample_count:
            return 0
        if self._takes_waveform:
            return self._count_output_frames(sample_count)
        return self._count_valid_frames(self._extract_features(np.zeros(sample_count)))

    @override
    def count_feature_bytes(self, sample_count: int) -> int:
        if self._takes_waveform:
            return sample_count * 2 * torch.float32.itemsize
        return self._extract_features(np.zeros(sample_count)).nbytes

    @override
    def compute_pack_features(self, waveforms: Sequence[np.ndarray]) -> Sequence[Tensor]:
        return list(map(self._extract_features, waveforms))

    @override
    def draw_regularization(
        self, frame_counts: Sequence[int], rng: np.random.Generator
    ) -> tuple[list[SpecAugmentMasks], set[int]]:
        """Return empty values: the forward pass draws its own, from the seed that the trainer gives torch."""
        return [SpecAugmentMasks(None, None)] * len(frame_counts), set()

    @override
    def compute_log_probs(
        self,
        features: Sequence[Tensor],
        masks: Sequence[SpecAugmentMasks] | None = None,
        dropped_layers: Collection[int] = (),
        recompute: bool = False,
    ) -> Sequence[Tensor]:
        is_training = masks is not None
        self._module.train(is_training)
        for module in self._eval_modules:
            module.eval()
        if recompute and not self._recomputes:
            # Later releases of transformers deprecate the second name, which is the only one in 5.17.
            enable = getattr(self._module, "activation_checkpointing_enable", None)
            (enable or self._module.gradient_checkpointing_enable)({"use_reentrant": False})
            self._recomputes = True
        log_probs: dict[int, Tensor] = {}
        for indices in self._split_into_buckets(list(map(len, features)), is_training):
            outputs = self._run_bucket([features[index] for index in indices], is_training)
            log_probs.update(zip(indices, outputs, strict=True))
        return [log_probs[index] for index in range(len(features))]

    @override
    def detect_final_delimiter(self) -> bool:
        return detect_final_delimiter(self)

    @override
    def convert_for_inference(self, dtype: Literal["bf16", "int8"]) -> None:
        """Keep the weights in fp32, because stock modules may read them directly. Autocast still applies."""

    def _split_into_buckets(self, lengths: Sequence[int], is_training: bool) -> list[list[int]]:
        """Group the indices of `lengths`. Inference on a CPU runs each alone, which is bit-reproducible."""
        if self.device.type == "cpu" and not is_training:
            return [[index] for index in range(len(lengths))]
        max_ratio = _MAX_LENGTH_RATIO[self.device.type] if self._is_padding_safe else 1
        return split_into_buckets(lengths, max_ratio)

    def _run_bucket(self, features: Sequence[Tensor], is_training: bool) -> list[Tensor]:
        batch_BTC = pad_sequence(list(features), batch_first=True)
        needs_mask = not batch_BTC[..., -1].all()
        batch_BTC = to_device(batch_BTC, self.device)
        values = batch_BTC[..., :-1].contiguous()
        if self._takes_waveform:
            values = values.view(len(features), *self._input_shape[1:-1], -1)
        mask_BT = batch_BTC[..., -1].long() if needs_mask else None
        frame_counts = list(map(self._count_valid_frames, features))
        with self._enable_autocast(), self._seed_masks(min(frame_counts)) if is_training else nullcontext():
            logits = self._module(**{self._input_name: values, self._mask_name: mask_BT}).logits
        log_probs = logits.float().log_softmax(-1)
        # `pipeline` also decodes a frame that the extractor itself has padded, but the loss excludes it.
        if not is_training and not self._is_padding_safe:
            return list(log_probs)
        return [item[:count] for item, count in zip(log_probs.unbind(), frame_counts, strict=True)]

    @contextmanager
    def _seed_masks(self, min_frame_count: int) -> Iterator[None]:
        """Seed SpecAugment, which uses NumPy's global generator, and skip it where it would mask too much."""
        config, state = self._module.config, np.random.get_state()
        if self._applies_spec_augment:
            min_masked_count = config.mask_time_length * max(1, config.mask_time_min_masks)
            config.apply_spec_augment = min_frame_count >= 2 * min_masked_count
        np.random.seed(int(torch.randint(2**32, ())))
        try:
            yield
        finally:
            np.random.set_state(state)

    def _run_extractor(self, waveform: np.ndarray) -> Any:
        return self._extractor(waveform.astype(np.float32), sampling_rate=SAMPLE_RATE_HZ, return_tensors="pt")

    def _extract_features(self, waveform: np.ndarray) -> Tensor:
        inputs = self._run_extractor(waveform)
        values = inputs[self._input_name].float()
        x_TC = values.reshape(-1, 1) if self._takes_waveform else values[0]
        mask_T = inputs[self._mask_name][0] if self._mask_name in inputs else torch.ones(len(x_TC))
        return torch.cat([x_TC, mask_T[:, None].float()], 1)

    def _count_valid_frames(self, features_TC: Tensor) -> int:
        return self._count_output_frames(int(features_TC[:, -1].count_nonzero()))

    def _count_output_frames(self, input_length: int) -> int:
        """transformers has no public method for this; its own CTC loss calls one of these two."""
        count = getattr(self._module, "_get_feat_extract_output_lengths", None)
        return max(0, int((count or self._module._get_subsampling_output_length)(torch.tensor(input_length))))


def split_into_buckets(lengths: Sequence[int], max_ratio: float) -> list[list[int]]:
    """Group the indices of `lengths`, so that no length exceeds `max_ratio` times its bucket's shortest."""
    buckets: list[list[int]] = []
    for index in sorted(range(len(lengths)), key=lengths.__getitem__):
        if not buckets or lengths[index] > max_ratio * lengths[buckets[-1][0]]:
            buckets.append([])
        buckets[-1].append(index)
    return buckets


def create_empty_module(checkpoint: Checkpoint) -> Any:
    """Build the module with its buffers but no weights. Only code in transformers itself is run."""
    class_name = ARCHITECTURES[checkpoint.config["model_type"]].class_name
    if not (model_class := getattr(transformers, class_name, None)):
        raise CheckpointError(f"transformers {transformers.__version__} has no {class_name}. Upgrade it.")
    config = model_class.config_class.from_dict(checkpoint.to_json_files()["config.json"])
    # config.json can name an attention kernel on the hub, which transformers would download and run.
    config._attn_implementation = "sdpa" if model_class._supports_sdpa else "eager"
    with init_empty_weights(include_buffers=False):
        return model_class(config)
