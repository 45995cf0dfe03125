"""Creates the recogniser for a model name."""

import logging
from dataclasses import dataclass, field
from pathlib import Path

from fl_app.errors import UserError, escape_unprintable
from fl_app.lm.beam_search import BeamSearch, BeamSettings
from fl_app.lm.bundled import LM_DIRECTORY, load_bundled_lm, select_lm_names
from fl_app.models.environment import configure_torch_environment
from fl_app.models.hub import download_subdirectory, resolve_model_directory
from fl_app.models.model_files import CheckpointError, read_json
from fl_app.models.registry import FAMILY_PATHS, select_family
from fl_app.recognition.ctc_recogniser import CtcRecogniser
from fl_app.recognition.recogniser import Recogniser

_LOGGER = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Options:
    """Decoding options. A CTC model ignores those for Whisper, and vice versa."""

    lm: Path | str | None = None
    """An ARPA file, for a CTC model. It overrides the model's own `language_model/`."""
    use_bundled_lm: bool = True
    """Whether a CTC model decodes with its own `language_model/` when `lm` is None."""
    beam: BeamSettings = field(default_factory=BeamSettings)
    language: str | None = None
    """For Whisper, which otherwise detects the language."""
    no_repeats: bool = False
    """For Whisper: forbid a repeated token trigram within a window."""
    fp32: bool = False
    """Disable bf16 and int8 on a CPU."""


def open_recogniser(model: str | Path, options: Options | None = None) -> Recogniser:
    """Return a recogniser for `model`, the directory or hub id of a CTC or Whisper model."""
    configure_torch_environment()  # This is the entry point of the Python API.
    options, directory = options or Options(), resolve_model_directory(model)
    if not (directory / "config.json").exists() and (directory / "model").is_dir():  # A run's results.
        directory /= "model"
    config = read_json(directory / "config.json")
    model_type = config.get("model_type")
    if model_type == "whisper":
        from fl_app.recognition.whisper import WhisperRecogniser

        return WhisperRecogniser(
            str(model), directory, language=options.language, no_repeats=options.no_repeats, fp32=options.fp32
        )
    if not isinstance(model_type, str) or model_type not in FAMILY_PATHS:
        expected = "` or `".join([*FAMILY_PATHS, "whisper"])
        actual = f"`{model_type}`" if model_type else "no config.json with a `model_type`"
        raise CheckpointError(f"{model}: expected a transformers model of type `{expected}`, found {actual}.")
    recogniser = CtcRecogniser(str(model), directory, select_family(config), fp32=options.fp32)
    if options.lm:
        recogniser.set_beam_search(BeamSearch(recogniser.checkpoint.alphabet, Path(options.lm), options.beam))
    elif options.use_bundled_lm and (cause := _try_attach_bundled_lm(recogniser, directory, options.beam)):
        cause = escape_unprintable(cause)
        _LOGGER.warning("%s: decoding greedily, without its language model. %s", model, cause)
    return recogniser


def _try_attach_bundled_lm(recogniser: CtcRecogniser, directory: Path, settings: BeamSettings) -> str | None:
    """Return the cause if the model in `directory` has a language model that cannot be used."""
    try:
        if not Path(recogniser.name).is_dir():
            download_subdirectory(recogniser.name, directory, LM_DIRECTORY, select_lm_names)
    except UserError as error:
        return str(error)
    if (directory / LM_DIRECTORY).is_dir():
        alphabet = recogniser.checkpoint.alphabet  # An error in the model itself must propagate.
        try:
            recogniser.set_beam_search(load_bundled_lm(directory / LM_DIRECTORY, alphabet, settings))
        except ModuleNotFoundError as error:
            return f"The `lm` extra is not installed ({error})."
        except (OSError, UserError) as error:
            return str(error)
    return None
