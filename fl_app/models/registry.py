"""Selects a model family from config.json: a tuned one if there is one, or else the generic one."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from fl_app.models.generic.architectures import ARCHITECTURES

if TYPE_CHECKING:
    from fl_app.models.family import ModelFamily

# Import paths, because a family imports checkpoint.py, which imports this module.
_GENERIC_PATH = "fl_app.models.generic.family:GenericFamily"
FAMILY_PATHS = {
    "wav2vec2": "fl_app.models.wav2vec2.family:Wav2Vec2Family",
    "wav2vec2-bert": "fl_app.models.w2v_bert.family:W2vBertFamily",
    "parakeet_ctc": "fl_app.models.parakeet.family:ParakeetFamily",
}
FAMILY_PATHS |= {model_type: _GENERIC_PATH for model_type in ARCHITECTURES if model_type not in FAMILY_PATHS}
# The values that a tuned family requires in config.json. Each is also the default of transformers.
_TUNED_SETTINGS: dict[str, dict[str, Any]] = {
    "wav2vec2": {"add_adapter": False},
    "wav2vec2-bert": {"position_embeddings_type": "relative_key", "feature_projection_input_dim": 160},
}


def select_family(config: dict[str, Any]) -> "ModelFamily":
    """Return the family of a config.json, whose `model_type` must be a key of FAMILY_PATHS."""
    model_type = config["model_type"]
    is_variant = any(
        config.get(key, value) != value for key, value in _TUNED_SETTINGS.get(model_type, {}).items()
    )
    if is_variant or FAMILY_PATHS[model_type] == _GENERIC_PATH:
        return resolve_name(_GENERIC_PATH)(model_type)
    return resolve_name(FAMILY_PATHS[model_type])()
