"""The files of a Hugging Face model directory, and which of them a model needs."""

import json
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from fl_app.errors import UserError

MODEL_SUFFIXES = (".bin", ".json", ".safetensors")
# A run stores its frozen tensors separately from model.safetensors, so that its models can share them.
FROZEN_WEIGHTS_NAME = "model-frozen.safetensors"
_WEIGHT_FORMATS = (("model", ".safetensors"), ("pytorch_model", ".bin"))
_SHARD_NUMBER = re.compile(r"-\d{5}-of-(\d{5})")


class CheckpointError(UserError):
    """A model's files are damaged, inconsistent or unsupported."""


def read_json(path: Path) -> dict[str, Any]:
    """Return the JSON object in `path`, or an empty dict if the file does not exist."""
    try:
        content = json.loads(path.read_bytes()) if path.exists() else {}
    except ValueError as error:
        raise CheckpointError(f"{path}: not valid JSON: {error}.") from error
    if not isinstance(content, dict):
        raise CheckpointError(f"{path}: expected a JSON object, found {type(content).__name__}.")
    return content


def list_file_names(directory: Path) -> set[str]:
    """List the files, without the dangling symlinks that a hub cache has after its blobs are deleted."""
    return {path.name for path in directory.glob("*") if path.is_file()}


def select_weight_names(directory: Path, names: Collection[str]) -> list[str]:
    """Select one copy of the weights, including those of its shards that are not in `names`.

    The order of preference is that of transformers; a variant such as `model.fp16.safetensors` comes last
    within its format. A shard index is read from `directory`.
    """
    for stem, suffix in _WEIGHT_FORMATS:
        if stem + suffix in names:
            return [stem + suffix]
        candidates = sorted(name for name in names if name.startswith(stem) and name.endswith(suffix))
        if not candidates:
            continue
        if indexed_names := _read_shard_index(directory / f"{stem}{suffix}.index.json"):
            return indexed_names
        if not (shard := _SHARD_NUMBER.search(candidates[0])):
            return candidates[:1]
        return [
            _SHARD_NUMBER.sub(f"-{number:05}-of-{shard[1]}", candidates[0])
            for number in range(1, int(shard[1]) + 1)
        ]
    return []


def _read_shard_index(path: Path) -> list[str]:
    weight_map = read_json(path).get("weight_map", {})
    if not isinstance(weight_map, dict) or not all(
        isinstance(name, str) and name == Path(name).name for name in weight_map.values()
    ):
        raise CheckpointError(f"{path}: expected `weight_map` to map tensor names to files in its directory.")
    return sorted(set(weight_map.values()))


def list_weight_files(directory: Path) -> list[Path]:
    """Return the weight files, if there are any. Raise CheckpointError if a shard is missing."""
    present_names = list_file_names(directory)
    weight_names = select_weight_names(directory, present_names)
    if missing_names := [name for name in weight_names if name not in present_names]:
        raise CheckpointError(
            f"{directory}: {len(missing_names)} of {len(weight_names)} weight shards are missing, starting "
            f"with {missing_names[0]}. Copy or download the model again."
        )
    if FROZEN_WEIGHTS_NAME in present_names:
        weight_names = sorted({*weight_names, FROZEN_WEIGHTS_NAME})
    return [directory / name for name in weight_names]


def read_feature_extractor_config(directory: Path) -> dict[str, Any]:
    """Read it from processor_config.json (transformers 5), or else from preprocessor_config.json."""
    path = directory / "processor_config.json"
    processor_config = read_json(path)
    config = processor_config.get("feature_extractor", processor_config.get("audio_processor"))
    if config is None:
        return read_json(directory / "preprocessor_config.json")
    if not isinstance(config, dict):
        raise CheckpointError(f"{path}: expected `feature_extractor` to be a JSON object, found {config!r}.")
    return config


def list_missing_tokenizer_files(directory: Path) -> list[str]:
    """List what a byte-pair tokenizer lacks. It needs tokenizer.json, or vocab.json with merges.txt."""
    names = list_file_names(directory)
    required_names = () if "tokenizer.json" in names else ("vocab.json", "merges.txt")
    return [name for name in required_names if name not in names]
