"""Greedy transcripts and losses of cached clips."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from fl_app.models.ctc_model import CtcModel
from fl_app.training.examples import AudioClip, Example
from fl_app.training.feature_cache import FeatureCache
from fl_app.training.packing import split_into_packs

LogProbsCallback = Callable[[np.ndarray], None]


@torch.no_grad()
def transcribe_clips(
    model: CtcModel,
    cache: FeatureCache,
    clips: Sequence[AudioClip],
    max_pack_s: float,
    on_log_probs: LogProbsCallback | None = None,
) -> Iterator[str]:
    """Yield each clip's transcript, after passing its (frames, tokens) array to `on_log_probs`."""
    for _, pack_log_probs in _iter_log_probs(model, cache, clips, max_pack_s):
        pack_ids = torch.cat(list(pack_log_probs)).argmax(-1).cpu().split(list(map(len, pack_log_probs)))
        for log_probs, frame_ids in zip(pack_log_probs, pack_ids, strict=True):
            if on_log_probs:
                on_log_probs(log_probs.cpu().numpy())
            yield model.alphabet.decode(model.alphabet.collapse(frame_ids.tolist()))


@torch.no_grad()
def compute_pack_losses(
    model: CtcModel, cache: FeatureCache, examples: Sequence[Example], max_pack_s: float
) -> Iterator[tuple[float, int, int]]:
    """Yield each pack's summed loss in nats, its label count and its utterance count."""
    for pack, log_probs in _iter_log_probs(model, cache, [example.clip for example in examples], max_pack_s):
        labels = [model.alphabet.encode(example.text) for example in examples[pack]]
        yield model.compute_loss_sum(log_probs, labels).item(), sum(map(len, labels)), len(labels)


def _iter_log_probs(
    model: CtcModel, cache: FeatureCache, clips: Sequence[AudioClip], max_pack_s: float
) -> Iterator[tuple[slice, Sequence[Tensor]]]:
    for pack in split_into_packs([clip.duration_s for clip in clips], max_pack_s):
        next_clips = (clips[index] for index in range(pack.stop, len(clips)))
        yield pack, model.compute_log_probs(cache.get_features(clips[pack], next_clips))
    cache.check_model()
