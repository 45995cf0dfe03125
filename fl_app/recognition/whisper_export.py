"""Converts a transformers Whisper directory for CTranslate2. Arguments: input and output directory."""

import json
import sys
from pathlib import Path

from ctranslate2.converters import TransformersConverter
from transformers import AutoTokenizer
from transformers.models.whisper.tokenization_whisper import LANGUAGES

from fl_app.models.model_files import read_feature_extractor_config, read_json

if __name__ == "__main__":
    model_directory, output_directory = map(Path, sys.argv[1:])
    TransformersConverter(str(model_directory)).convert(str(output_directory))
    extractor_config = read_feature_extractor_config(model_directory)
    (output_directory / "preprocessor_config.json").write_text(json.dumps(extractor_config))
    # Without this file faster-whisper would fetch a tokenizer from the hub.
    tokenizer = AutoTokenizer.from_pretrained(model_directory).backend_tokenizer
    tokenizer.save(str(output_directory / "tokenizer.json"))
    # The converter finds no language tokens if generation_config.json lacks `lang_to_id`.
    if not (config := read_json(output_directory / "config.json")).get("lang_ids"):
        token_ids = (tokenizer.token_to_id(f"<|{code}|>") for code in LANGUAGES)
        config["lang_ids"] = sorted(token_id for token_id in token_ids if token_id is not None)
        (output_directory / "config.json").write_text(json.dumps(config))
