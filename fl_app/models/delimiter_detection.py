"""Detects whether a checkpoint was trained to end an utterance with the word delimiter.

Tokenizers do not record it, and fine-tuning on labels with the other convention raises the error rate.
The probe clips are synthetic package data, so every site gets the same result and uses none of its own audio.
"""

from itertools import chain
from pathlib import Path

import numpy as np
import torch

from fl_app.audio.segment_reader import read_audio
from fl_app.models.ctc_model import CtcModel

PROBE_CLIP_PATHS = sorted((Path(__file__).parent / "probes").glob("*.opus"))


def read_probe_clips() -> list[np.ndarray]:
    """Return the waveforms of the probe clips."""
    return [read_audio(path, max_s=30) for path in PROBE_CLIP_PATHS]


@torch.no_grad()
def predict_probe_frames(model: CtcModel) -> list[list[int]]:
    """Return the most probable token id of each frame of each probe clip."""
    features = model.compute_features(read_probe_clips())
    return [log_probs.argmax(-1).tolist() for log_probs in model.compute_log_probs(features)]


def detect_final_delimiter(model: CtcModel) -> bool:
    """Take a majority vote over the probe clips. Raise CheckpointError if the model emits another blank."""
    frame_ids = predict_probe_frames(model)
    model.alphabet.check_blank(chain(*frame_ids))
    predictions = map(model.alphabet.collapse, frame_ids)
    votes = [labels[-1] == model.alphabet.delimiter_id for labels in predictions if labels]
    return 2 * sum(votes) >= len(votes)
