"""Code outside a family's package depends only on the ModelFamily and CtcModel interfaces."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch

import fl_app
from fl_app.models.alphabet import Alphabet
from fl_app.models.checkpoint import Checkpoint, read_checkpoint
from fl_app.models.ctc_model import CtcModel
from fl_app.models.family import ModelFamily
from fl_app.models.initialization import initialize_checkpoint, list_trainable_names
from fl_app.models.registry import FAMILY_PATHS
from fl_app.recognition import Options, open_recogniser
from fl_app.recognition.segmentation import Chunk
from fl_app.training.inference import transcribe_clips
from tests.tiny import build_tiny_checkpoint, synthesize_speech
from tests.training.helpers import needs_fp32, train_round

FRAME_SAMPLES, BIN_COUNT = 800, 401
ALPHABET = Alphabet().add_characters("abcdef")


class SpectrumModel(CtcModel):
    """A linear classifier on the spectrum of each 50 ms frame."""

    frame_s, min_sample_count, prefix_hash = 0.05, FRAME_SAMPLES, "spectrum"

    def __init__(self, checkpoint):
        super().__init__(checkpoint.alphabet)
        self.trainable_parameters = {"head": torch.tensor(checkpoint.tensors["head"], requires_grad=True)}

    def count_frames(self, sample_count):
        return sample_count // FRAME_SAMPLES

    def count_feature_bytes(self, sample_count):
        return 4 * BIN_COUNT * self.count_frames(sample_count)

    def compute_pack_features(self, waveforms):
        frames = (torch.tensor(waveform).unfold(0, FRAME_SAMPLES, FRAME_SAMPLES) for waveform in waveforms)
        return [torch.fft.rfft(frame).abs() / 100 for frame in frames]

    def draw_regularization(self, frame_counts, rng):
        return [None] * len(frame_counts), set()

    def compute_log_probs(self, features, masks=None, dropped_layers=(), recompute=False):
        return [(x @ self.trainable_parameters["head"]).log_softmax(-1) for x in features]

    def detect_final_delimiter(self):
        return True

    def convert_for_inference(self, dtype):
        raise NotImplementedError


class SpectrumFamily(ModelFamily):
    head_weight_name = "head"

    def check_config(self, directory, config):
        assert config["model_type"] == "spectrum"

    def rename_tensors(self, tensors):
        return tensors

    def read_tokenizer(self, directory, checkpoint, detect_blank):
        return Checkpoint(checkpoint.config, ALPHABET, False, checkpoint.tensors)

    def build_json_files(self, checkpoint):
        return {"config.json": dict(checkpoint.config)}

    def initialize(self, checkpoint, rates, seed):
        checkpoint.tensors.setdefault("head", np.zeros((BIN_COUNT, len(ALPHABET.tokens)), np.float32))
        return checkpoint

    def count_layers(self, config):
        return 0

    def list_frozen_prefixes(self, checkpoint, layers):
        return ()

    def load_model(self, checkpoint, layers):
        return SpectrumModel(checkpoint)

    def check_architecture(self, checkpoint):
        raise NotImplementedError


@needs_fp32
def test_another_family_is_trained_saved_and_transcribed(make_trainer, monkeypatch, tmp_path):
    monkeypatch.setitem(FAMILY_PATHS, "spectrum", f"{__name__}:SpectrumFamily")
    checkpoint = initialize_checkpoint(Checkpoint({"model_type": "spectrum"}, ALPHABET, False, {}))
    assert list_trainable_names(checkpoint, "all") == ["head"]
    texts = ["bad cab", "face", "deaf bed"]
    trainer = make_trainer(checkpoint, texts, epochs=300, learning_rate=0.3)
    train_round(trainer)
    clips = [example.clip for example in trainer.examples]
    assert list(transcribe_clips(trainer.model, trainer.cache, clips, 100)) == texts

    checkpoint.tensors.update(trainer.model.get_weights())
    checkpoint.save(tmp_path / "model")
    assert read_checkpoint(tmp_path / "model").alphabet == ALPHABET
    recogniser = open_recogniser(tmp_path / "model", Options(fp32=True))
    [segment] = recogniser.transcribe_chunks([Chunk(0, 0.8, synthesize_speech("fed cab"), 0)])
    assert segment.text == "fed cab" and segment.posteriors.frame_s == 0.05


def test_the_metadata_half_imports_no_torch(tmp_path):
    build_tiny_checkpoint()[0].save(tmp_path)
    script = f"""
import pathlib, sys
sys.modules.update(torch=None, transformers=None)
from fl_app.models import checkpoint, initialization, registry
assert all(registry.select_family(dict(model_type=name)) for name in registry.FAMILY_PATHS)
model = initialization.initialize_checkpoint(checkpoint.read_checkpoint(pathlib.Path({str(tmp_path)!r})), "ä")
model.save(pathlib.Path({str(tmp_path / "copy")!r}))
print(*initialization.list_trainable_names(model, 0))
"""
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert output.split() == ["lm_head.bias", "lm_head.weight"]


def test_only_the_registry_refers_to_a_family_package():
    package = Path(fl_app.__file__).parent
    for name in {path.split(".")[2] for path in FAMILY_PATHS.values()}:
        pattern = re.compile(rf"models\.{name}\b|models import .*\b{name}\b")
        paths = [path for path in package.rglob("*.py") if pattern.search(path.read_text())]
        outside_paths = [path for path in paths if path.parent != package / "models" / name]
        assert outside_paths == [package / "models" / "registry.py"]
