"""Builds a trainer on synthetic speech, for the tests of models and of training."""

import pytest
import soundfile
import torch

from fl_app.training.examples import Example
from fl_app.training.feature_cache import FeatureCache
from fl_app.training.packing import PackBudget
from fl_app.training.recipe import Recipe
from fl_app.training.schedule import TrainingStep
from fl_app.training.trainer import Trainer
from tests.tiny import synthesize_speech

TEXTS = ["bad cab", "a", "deaf face fed bee", "add"]
FULL_BATCH = TrainingStep(seed=(0,), indices=[0, 1, 2, 3], learning_rate=0)
needs_fp32 = pytest.mark.skipif(torch.cuda.is_available(), reason="needs fp32: set CUDA_VISIBLE_DEVICES=")
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


def build_trainer(
    directory, checkpoint, utterances, *, max_pack_s=100, cache_bytes=10**9, rounds=1, **recipe
):
    """Each of `utterances` is a transcript, or a tuple of a transcript and a waveform."""
    recipe = Recipe(**recipe)
    model = checkpoint.family.load_model(checkpoint, recipe.layers)
    cache = FeatureCache(directory / f"cache-{cache_bytes}", model, cache_bytes, max_pack_s)
    examples = []
    for index, item in enumerate(utterances):
        text, waveform = (item, synthesize_speech(item, index)) if isinstance(item, str) else item
        soundfile.write(directory / f"{index}.wav", waveform, 16000, "PCM_32")
        loaded_clip = cache.read_clip(directory, str(directory / f"{index}.wav"), 60)
        cache.add(loaded_clip)
        examples.append(Example(loaded_clip.clip, text))
    cache.flush()
    return Trainer(model, cache, examples, recipe, rounds, PackBudget(max_pack_s))


def train_round(trainer, round_number=1):
    return trainer.train_round(round_number, 0, lambda _: None)


def compute_loss_and_gradients(trainer, step=FULL_BATCH):
    loss = trainer.compute_gradients(step)
    return {"loss": loss} | {name: p.grad.clone() for name, p in trainer.model.trainable_parameters.items()}
