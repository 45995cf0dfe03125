"""The model types of `AutoModelForCTC`, described without importing transformers."""

from dataclasses import dataclass
from typing import Any

WAVEFORM_EXTRACTOR = "Wav2Vec2FeatureExtractor"


@dataclass(frozen=True)
class Architecture:
    """The class names and module paths of one model type."""

    class_name: str
    base_prefix: str | None  # Set for a relative of Wav2Vec2: a character head, or none before fine-tuning.
    layers_path: str
    front_end_path: str  # The convolutions that are never trained.
    extractor_type: str = WAVEFORM_EXTRACTOR
    head_path: str = "lm_head"
    encoder_config_key: str | None = None  # Set if the encoder's settings are nested in config.json.
    masks_padding: bool = False  # Whether the attention mask can hide padding from every module.

    def get_encoder_config(self, config: dict[str, Any]) -> dict[str, Any]:
        """Return the part of config.json that has the encoder's settings."""
        return config.get(self.encoder_config_key) or {} if self.encoder_config_key else config

    def is_padding_safe(self, config: dict[str, Any]) -> bool:
        """Return whether padding leaves the other frames unchanged. Norms and adapters ignore the mask."""
        has_group_norm = self.base_prefix and config.get("feat_extract_norm") != "layer"
        reads_padding = has_group_norm or config.get("add_adapter") or config.get("conv_pos_batch_norm")
        return self.masks_padding and not reads_padding


def _describe_variant(class_name: str, prefix: str, layers: str = "layers", **fields: Any) -> Architecture:
    """Describe a model whose modules are named like those of Wav2Vec2."""
    paths = f"{prefix}.encoder.{layers}", f"{prefix}.feature_extractor"
    return Architecture(class_name, prefix, *paths, **fields)


ARCHITECTURES = {
    "data2vec-audio": _describe_variant("Data2VecAudioForCTC", "data2vec_audio"),
    "hubert": _describe_variant("HubertForCTC", "hubert", masks_padding=True),
    "sew": _describe_variant("SEWForCTC", "sew"),
    "sew-d": _describe_variant("SEWDForCTC", "sew_d", "encoder.layer"),
    "unispeech": _describe_variant("UniSpeechForCTC", "unispeech", masks_padding=True),
    "unispeech-sat": _describe_variant("UniSpeechSatForCTC", "unispeech_sat", masks_padding=True),
    "wav2vec2": _describe_variant("Wav2Vec2ForCTC", "wav2vec2"),
    "wav2vec2-bert": _describe_variant(
        "Wav2Vec2BertForCTC", "wav2vec2_bert", extractor_type="SeamlessM4TFeatureExtractor"
    ),
    "wav2vec2-conformer": _describe_variant("Wav2Vec2ConformerForCTC", "wav2vec2_conformer"),
    "wavlm": _describe_variant("WavLMForCTC", "wavlm", masks_padding=True),
    "lasr_ctc": Architecture(
        class_name="LasrForCTC",
        base_prefix=None,
        layers_path="encoder.layers",
        front_end_path="encoder.subsampler",
        extractor_type="LasrFeatureExtractor",
        head_path="ctc_head",
        encoder_config_key="encoder_config",
    ),
    "omniasr_ctc": Architecture(
        class_name="OmniASRForCTC",
        base_prefix=None,
        layers_path="model.audio_tower.layers",
        front_end_path="model.audio_tower.subsampling",
        extractor_type="OmniASRFeatureExtractor",
        head_path="ctc_head",
        encoder_config_key="audio_config",
        masks_padding=True,
    ),
}
