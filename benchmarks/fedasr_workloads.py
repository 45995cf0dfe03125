"""fedasr's training and scoring as workloads. The first pass also builds the feature cache."""

import itertools
from collections.abc import Callable
from functools import cache
from pathlib import Path

import torch
from inputs import LabelledClip, load_initial_model

from fl_app.training.examples import Example
from fl_app.training.feature_cache import FeatureCache
from fl_app.training.inference import transcribe_clips
from fl_app.training.packing import DEFAULT_PACK_S, PackBudget
from fl_app.training.recipe import Recipe
from fl_app.training.trainer import Trainer


def _load_model(path: Path, clips: list[LabelledClip], recipe: Recipe, root: Path) -> Callable[[], Trainer]:
    """Load the model, and return a getter whose first call caches the features under `root`."""
    checkpoint = load_initial_model(path, recipe)
    model = checkpoint.family.load_model(checkpoint, recipe.layers)
    budget = PackBudget(DEFAULT_PACK_S[model.device.type])

    @cache
    def get_trainer() -> Trainer:
        features, examples = FeatureCache(root, model, 10**11, budget.max_pack_s), []
        futures = features.prefetch(lambda clip: features.read_clip(root, str(clip.path), 120), clips)
        for clip, future in zip(clips, futures, strict=True):
            features.add(future.result())
            examples.append(Example(future.result().clip, clip.text))
        features.flush()
        return Trainer(model, features, examples, recipe, 1000, budget)

    return get_trainer


def prepare_training(
    model: Path, clips: list[LabelledClip], recipe: Recipe, root: Path, max_gpu_bytes: float | None = None
) -> Callable[[], None]:
    if max_gpu_bytes:
        total_bytes = torch.cuda.get_device_properties(0).total_memory
        torch.cuda.set_per_process_memory_fraction(min(1.0, max_gpu_bytes / total_bytes))
    get_trainer, round_numbers = _load_model(model, clips, recipe, root), itertools.count(1)

    def train_epoch() -> None:
        if skipped_count := get_trainer().train_round(next(round_numbers), 0, lambda _: None).skipped_steps:
            raise RuntimeError(f"{skipped_count} steps were skipped, so the epoch's time is not comparable.")

    return train_epoch


def prepare_scoring(model: Path, clips: list[LabelledClip], root: Path) -> Callable[[], list[str]]:
    get_trainer = _load_model(model, clips, Recipe(), root)

    def transcribe_all() -> list[str]:
        trainer = get_trainer()
        cached_clips = [example.clip for example in trainer.examples]
        return list(transcribe_clips(trainer.model, trainer.cache, cached_clips, trainer.budget.max_pack_s))

    return transcribe_all
