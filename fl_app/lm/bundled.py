"""The n-gram model that `Wav2Vec2ProcessorWithLM` saves beside a checkpoint, in `language_model/`."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from fl_app.common.text_files import open_text
from fl_app.errors import UserError
from fl_app.lm.beam_search import BeamSearch, BeamSettings
from fl_app.models.alphabet import Alphabet
from fl_app.models.model_files import list_file_names, read_json

LM_DIRECTORY = "language_model"
_ATTRIBUTES_FILE, _UNIGRAMS_FILE = "attrs.json", "unigrams.txt"
_BINARY_SUFFIXES = (".bin", ".binary")
_ARPA_SUFFIXES = (".arpa", ".arpa.gz")


def select_lm_names(names: Collection[str]) -> list[str]:
    """Select the files to load, the n-gram file first. A binary one is preferred, as it loads faster."""
    for suffixes, other_names in (
        (_BINARY_SUFFIXES, [_ATTRIBUTES_FILE, _UNIGRAMS_FILE]),
        (_ARPA_SUFFIXES, [_ATTRIBUTES_FILE]),
    ):
        candidates = sorted(name for name in names if name.endswith(suffixes) and not name.startswith("."))
        if len(candidates) > 1:
            raise UserError(f"{LM_DIRECTORY}/: expected one n-gram file, found {', '.join(candidates)}.")
        if candidates:
            return [*candidates, *(name for name in other_names if name in names)]
    raise UserError(f"{LM_DIRECTORY}/: expected an .arpa, .arpa.gz, .bin or .binary file, found none.")


def load_bundled_lm(directory: Path, alphabet: Alphabet, settings: BeamSettings) -> BeamSearch:
    """Load the model in `directory`. attrs.json gives `alpha` and `beta` unless `settings` does."""
    path = directory / select_lm_names(list_file_names(directory))[0]
    attributes = read_json(directory / _ATTRIBUTES_FILE)
    weights = {key: attributes.get(key) for key in ("alpha", "beta") if getattr(settings, key) is None}
    try:
        settings = replace(settings, **weights)  # type: ignore[arg-type]
    except (TypeError, UserError) as error:
        raise UserError(f"{directory / _ATTRIBUTES_FILE}: invalid decoding weights {weights}.") from error
    if not path.name.endswith(_BINARY_SUFFIXES):
        return BeamSearch(alphabet, path, settings)
    unigrams_path = directory / _UNIGRAMS_FILE
    unigrams = []
    if unigrams_path.is_file():
        with open_text(unigrams_path, errors="replace") as file:
            unigrams = file.read().split()
    if not unigrams:
        raise UserError(f"{unigrams_path}: expected the words of {path.name}, found none.")
    return BeamSearch(alphabet, path, settings, binary_unigrams=unigrams)
