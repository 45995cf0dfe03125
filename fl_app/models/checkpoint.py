"""A model as NumPy arrays, read from and written to a Hugging Face directory without importing torch."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from safetensors import safe_open

from fl_app.models.alphabet import Alphabet
from fl_app.models.base_weights import read_base_tensors
from fl_app.models.lora import is_adapter_name, list_adapted_modules
from fl_app.models.model_files import (
    CheckpointError,
    list_weight_files,
    read_feature_extractor_config,
    read_json,
)
from fl_app.models.peft_adapter import ADAPTER_DIRECTORY_NAME, write_adapter
from fl_app.models.registry import FAMILY_PATHS, select_family
from fl_app.models.tensor_files import (
    FORMAT,
    TRANSFORMERS_METADATA,
    Tensors,
    read_tensors,
    read_weights,
    run_torch_module,
    write_merged_tensors,
    write_tensors,
)

if TYPE_CHECKING:
    from fl_app.models.family import ModelFamily

__all__ = [
    "FORMAT",
    "Checkpoint",
    "Tensors",
    "read_checkpoint",
    "read_tensors",
    "read_weights",
    "run_torch_module",
    "write_tensors",
]


@dataclass(frozen=True)
class Checkpoint:
    """A model's config.json, tokenizer, input normalisation and fp32 weights, which may include adapters."""

    config: dict[str, Any]
    alphabet: Alphabet
    normalises_audio: bool
    tensors: Tensors
    has_new_head: bool = False  # Whether the CTC head is new or extended, so that it trains with adapters.

    @property
    def family(self) -> "ModelFamily":
        return select_family(self.config)

    def list_adapter_names(self) -> list[str]:
        """Return the sorted names of the tensors that LoRA trains: the adapters, and a new head."""
        head_prefixes = (self.family.head_weight_name.removesuffix("weight"),) if self.has_new_head else ()
        return sorted(
            name for name in self.tensors if is_adapter_name(name) or name.startswith(head_prefixes)
        )

    def save(self, directory: Path) -> None:
        """Write a directory that `transformers.pipeline` loads. Adapters are merged, and saved for PEFT."""
        self.write_json_files(directory)
        if list_adapted_modules(self.tensors):
            write_merged_tensors(directory / "model.safetensors", self.tensors)
            adapter = {name: self.tensors[name] for name in self.list_adapter_names()}
            write_adapter(directory / ADAPTER_DIRECTORY_NAME, adapter)
        else:
            write_tensors(directory / "model.safetensors", self.tensors, TRANSFORMERS_METADATA)

    def write_json_files(self, directory: Path) -> None:
        """Create `directory`, and write the files of `to_json_files`."""
        directory.mkdir(parents=True, exist_ok=True)
        for name, content in self.to_json_files().items():
            (directory / name).write_text(json.dumps(content, indent=2, ensure_ascii=False), encoding="utf-8")

    def to_json_files(self) -> dict[str, dict[str, Any]]:
        """Return the content of each JSON file, by file name."""
        files = self.family.build_json_files(self)
        files["config.json"] |= {
            "dtype": "float32",
            "vocab_size": len(self.alphabet.tokens),
            # A config that names its blank has a separate padding token.
            "blank_token_id" if "blank_token_id" in self.config else "pad_token_id": self.alphabet.blank_id,
            "fedasr_format": FORMAT,
            "fedasr_final_delimiter": self.alphabet.final_delimiter,
        }
        return files


def read_checkpoint(directory: Path, *, detect_blank: bool = True) -> Checkpoint:
    """Read a model. With `detect_blank`, run it to find its CTC blank if its files leave that ambiguous."""
    config = read_json(directory / "config.json")
    if (model_type := str(config.get("model_type"))) not in FAMILY_PATHS:
        actual = f"`{model_type}`" if config else "no config.json"
        expected = "` or `".join(FAMILY_PATHS)
        raise CheckpointError(f"{directory}: expected a model of type `{expected}`, found {actual}.")
    family = select_family(config)
    family.check_config(directory, config)
    if config.get("fedasr_format", FORMAT) not in range(FORMAT + 1):
        raise CheckpointError(f"{directory}: written by a newer fedasr. Upgrade to use it.")
    if not (paths := list_weight_files(directory)):
        raise CheckpointError(f"{directory}: contains neither model.safetensors nor pytorch_model.bin.")
    # A saved model must not reveal the path of the model that it was derived from.
    config = {key: value for key, value in config.items() if key not in ("_name_or_path", "torch_dtype")}
    normalises_audio = read_feature_extractor_config(directory).get("do_normalize", True)
    tensors = family.rename_tensors(read_base_tensors(directory) | read_weights(paths))
    checkpoint = Checkpoint(config, Alphabet(), normalises_audio, tensors)
    if list_adapted_modules(tensors) and (trained_path := directory / "model.safetensors") in paths:
        with safe_open(trained_path, "np") as file:
            checkpoint = replace(checkpoint, has_new_head=family.head_weight_name in file.keys())  # noqa: SIM118
    has_head = family.head_weight_name in tensors
    return family.read_tokenizer(directory, checkpoint, detect_blank) if has_head else checkpoint
