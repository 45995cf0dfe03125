"""The models and clips that the benchmarks use. Importing this module sets torch's environment."""

import csv
import itertools
import json
import string
import wave
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from fl_app.models.alphabet import Alphabet
from fl_app.models.checkpoint import Checkpoint, read_checkpoint
from fl_app.models.environment import configure_torch_environment
from fl_app.models.family import TrainingSettings
from fl_app.models.initialization import initialize_checkpoint
from fl_app.text.character_sets import CHARACTERS_BY_LANGUAGE

configure_torch_environment()

BASE_MODEL = "facebook/wav2vec2-base-960h"
XLS_R_SHAPE = {
    "hidden_size": 1024,
    "num_hidden_layers": 24,
    "num_attention_heads": 16,
    "intermediate_size": 4096,
    "feat_extract_norm": "layer",
    "conv_bias": True,
    "do_stable_layer_norm": True,
    "activation_dropout": 0.0,
    "feat_proj_dropout": 0.1,
    "final_dropout": 0.0,
    "mask_time_prob": 0.075,
}
TINY_SHAPE = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 64,
    "conv_dim": [32] * 7,
    "num_conv_pos_embeddings": 16,
    "num_conv_pos_embedding_groups": 2,
}
TINY_PARAKEET_SHAPE = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 64,
    "subsampling_conv_channels": 8,
}
_CHARACTERS_PER_S = 14
_NOISE_CHARACTERS = "abcdefghij"


@dataclass(frozen=True)
class LabelledClip:
    path: Path
    text: str


def write_random_model(directory: Path, shape: dict) -> Path:
    """Write a model with random weights, which is as fast as a trained one. `shape` overrides the base's."""
    import torch
    from transformers import Wav2Vec2Config, Wav2Vec2ForCTC

    torch.manual_seed(0)
    alphabet = Alphabet(final_delimiter=True).add_characters(CHARACTERS_BY_LANGUAGE["en"])
    model = Wav2Vec2ForCTC(Wav2Vec2Config(**shape, vocab_size=len(alphabet.tokens)))
    tensors = {name: tensor.numpy() for name, tensor in model.state_dict().items()}
    Checkpoint(model.config.to_dict(), alphabet, True, tensors).save(directory)
    return directory


def write_random_parakeet(directory: Path, shape: dict) -> Path:
    """Like `write_random_model`. The default shape is that of parakeet-ctc-0.6b, with 1,030 subwords."""
    import torch
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers
    from transformers import ParakeetCTCConfig, ParakeetForCTC

    trigrams = map("".join, itertools.product(_NOISE_CHARACTERS, repeat=3))
    tokens = ["<unk>", "▁", "'", *string.ascii_lowercase, *trigrams]
    tokenizer = Tokenizer(models.Unigram([(token, -1.0) for token in tokens], unk_id=0))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    tokenizer.add_special_tokens(["<unk>", "<pad>"])
    torch.manual_seed(0)
    config = ParakeetCTCConfig(encoder_config=shape, vocab_size=len(tokens) + 1, pad_token_id=len(tokens))
    ParakeetForCTC(config).save_pretrained(directory)
    tokenizer.save(str(directory / "tokenizer.json"))
    (directory / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": "ParakeetTokenizer"}))
    return directory


RANDOM_MODELS = {
    "random:xls-r": partial(write_random_model, shape=XLS_R_SHAPE),
    "random:parakeet": partial(write_random_parakeet, shape={}),
    "random:tiny-xls-r": partial(write_random_model, shape=XLS_R_SHAPE | TINY_SHAPE),
    "random:tiny-parakeet": partial(write_random_parakeet, shape=TINY_PARAKEET_SHAPE),
}


def locate_model(name: str, scratch: Path) -> Path:
    """Return the directory of a hub id or path. A key of RANDOM_MODELS is written under `scratch`."""
    if name in RANDOM_MODELS:
        return RANDOM_MODELS[name](scratch / "model")
    from fl_app.models.hub import resolve_model_directory

    return resolve_model_directory(name)


def load_initial_model(directory: Path, recipe: TrainingSettings) -> Checkpoint:
    """Return the initial model of an English job, without probing its label convention."""
    checkpoint = initialize_checkpoint(read_checkpoint(directory), CHARACTERS_BY_LANGUAGE["en"], recipe, 0)
    if checkpoint.alphabet.final_delimiter is None:
        return replace(checkpoint, alphabet=replace(checkpoint.alphabet, final_delimiter=True))
    return checkpoint


def locate_base_model() -> Path:
    from fl_app.federation.host.config import AllowedModel
    from fl_app.federation.host.initial_model import locate_model as locate_allowed_model

    return locate_allowed_model(AllowedModel(name=BASE_MODEL))


def write_wav(path: Path, samples: np.ndarray) -> None:
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, 16000, 0, "NONE", ""))
        file.writeframes((samples.clip(-1, 1) * 32767).astype("<i2").tobytes())


def write_csv(path: Path, rows: Iterable[Iterable[object]], header: str = "file_name text") -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header.split(), *rows])
    return path


def write_noise_clips(
    directory: Path, count: int, min_s: float, max_s: float, seed: int = 0
) -> list[LabelledClip]:
    directory.mkdir(parents=True)
    rng, clips = np.random.default_rng(seed), []
    for index, duration_s in enumerate(rng.uniform(min_s, max_s, count)):
        characters = rng.choice(list(_NOISE_CHARACTERS), max(1, int(duration_s * _CHARACTERS_PER_S)))
        clips.append(LabelledClip(directory / f"{index}.wav", "".join(characters)))
        write_wav(clips[-1].path, 0.1 * rng.standard_normal(int(duration_s * 16000)))
    write_csv(directory / "metadata.csv", ((clip.path.name, clip.text) for clip in clips))
    return clips


def write_noise_corpus(directory: Path, count: int, clip_s: float, seed: int) -> Path:
    write_noise_clips(directory / "train", count, clip_s, clip_s, seed)
    write_noise_clips(directory / "test", 1, clip_s, clip_s, seed + 1000)
    return directory


def read_clips(corpus: Path, *, test: bool) -> list[LabelledClip]:
    """Return the clips of the test or the training part, in the stable order that a site uses."""
    from fl_app.corpus.source_config import Location
    from fl_app.federation.site.corpus_rows import read_rows
    from fl_app.text.normalise import normalise

    rows = read_rows([Location(path=corpus)], "en", test_only=False)[test]
    return [LabelledClip(Path(row.path), normalise(row.text, "en")) for _, row in rows]


def sum_audio_s(clips: Iterable[LabelledClip]) -> float:
    from fl_app.audio.segment_reader import read_audio

    return sum(len(read_audio(clip.path, max_s=10**5)) for clip in clips) / 16000
