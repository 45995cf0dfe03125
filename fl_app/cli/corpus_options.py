"""Option groups of the commands that read or degrade a corpus."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args

from fl_app.cli.parameters import check_exclusive, check_range, declare_argument, declare_option
from fl_app.errors import UserError

if TYPE_CHECKING:
    from fl_app.corpus.degradation import Degrader
    from fl_app.corpus.load import Corpus
    from fl_app.corpus.source_config import Location

CORPUS_HELP = "A corpus directory or manifest file."
Codec = Literal["vorbis", "telephone", "none"]
EncodingOption = Annotated[
    str | None, declare_option("--encoding NAME", "Encoding of text files that are not Unicode, e.g. cp1252.")
]


def declare_language(description: str) -> Any:
    """Declare the `--language` option, whose value is not case-sensitive."""
    return declare_option("--language CODE", description, parser=str.lower)


TextLanguageOption = Annotated[
    str | None, declare_language("Language of the text: en (default), de, fr, es, it, pt, pl, ro or other.")
]


def resolve_language(language: str | None) -> str | None:
    """Return the normaliser's language for a `--language` value: `en` by default, and None for `other`."""
    from fl_app.text.character_sets import CHARACTERS_BY_LANGUAGE

    if language and language not in (*CHARACTERS_BY_LANGUAGE, "other"):
        codes = ", ".join(CHARACTERS_BY_LANGUAGE)
        raise UserError(f"--language: expected one of {codes} or other, found {language!r}.")
    return None if language == "other" else language or "en"


@dataclass(frozen=True)
class ReadOptions:
    """How to read a corpus whose files do not determine its layout or encoding."""

    layout: Annotated[
        str | None, declare_option("--layout NAME", "Corpus layout, e.g. kaldi (default: detected).")
    ] = None
    encoding: EncodingOption = None

    def to_location(self, path: Path | None, **dataset_keys: object) -> "Location":
        """Return the validated corpus entry for `path`, or for the hub dataset in `dataset_keys`."""
        from pydantic import ValidationError

        from fl_app.corpus.source_config import Location

        try:
            return Location.model_validate({"path": path, **vars(self), **dataset_keys})
        except ValidationError as error:
            problem = error.errors()[0]
            message = problem["msg"].removeprefix("Value error, ")
            if not problem["loc"]:
                raise UserError(f"Invalid corpus options: {message}.") from None
            raise UserError(f"--{problem['loc'][0]}: {message}; found {problem['input']!r}.") from None


@dataclass(frozen=True, kw_only=True)
class CorpusOptions:
    """One corpus, selected by options that mirror the keys of a corpus entry in site.yaml."""

    path: Annotated[Path | None, declare_argument("CORPUS", CORPUS_HELP)] = None
    language: TextLanguageOption = None
    read_options: ReadOptions
    dataset: Annotated[
        str | None, declare_option("--dataset ID", "A dataset in the Hugging Face cache, instead of CORPUS.")
    ] = None
    configuration: Annotated[
        str | None, declare_option("--configuration NAME", "Configuration of a Hugging Face dataset.")
    ] = None
    revision: Annotated[
        str | None, declare_option("--revision NAME", "Cached branch, tag or commit of --dataset.")
    ] = None
    splits: Annotated[
        list[str] | None, declare_option("--split NAME", "Read only this split of the dataset. Repeatable.")
    ] = None

    def __post_init__(self) -> None:
        check_exclusive({"CORPUS": self.path, "--dataset": self.dataset}, required=True)

    def open_corpus(self) -> "Corpus":
        """Open the selected corpus."""
        from fl_app.corpus.load import Corpus

        keys = {key: getattr(self, key) for key in ("dataset", "configuration", "revision", "splits")}
        location = self.read_options.to_location(self.path, **keys)
        return Corpus(location, self.language and resolve_language(self.language))


@dataclass(frozen=True)
class DegradationOptions:
    """The reverberation, noise and codec that are applied to speech."""

    seed: Annotated[int, declare_option("--seed N", "Random seed of the degradation.")] = 0
    snr_db: Annotated[
        tuple[float, float], declare_option("--snr LOW HIGH", "Range of the signal-to-noise ratio, in dB.")
    ] = (5, 30)
    noise_directory: Annotated[
        Path | None, declare_option("--noise DIR", "Noise recordings (default: white, pink or brown noise).")
    ] = None
    room_directory: Annotated[
        Path | None, declare_option("--rooms DIR", "Room impulse responses (default: simulated rooms).")
    ] = None
    codecs: Annotated[
        tuple[Codec, ...], declare_option("--codec NAME...", "Codecs to choose from at random.")
    ] = get_args(Codec)
    no_noise: Annotated[bool, declare_option("--no-noise", "Add no noise.")] = False
    no_room: Annotated[bool, declare_option("--no-room", "Add no reverberation.")] = False

    def create_degrader(self) -> "Degrader":
        """Validate the options, and return the `Degrader` that applies them."""
        from fl_app.corpus.degradation import Degrader, list_recordings

        low, high = self.snr_db
        if not -50 <= low <= high <= 200:
            raise UserError(f"--snr: expected -50 <= LOW <= HIGH <= 200 dB, found {low:g} and {high:g}.")
        check_range("--seed", self.seed, 0)
        check_exclusive({"--noise": self.noise_directory, "--no-noise": self.no_noise})
        check_exclusive({"--rooms": self.room_directory, "--no-room": self.no_room})
        return Degrader(
            seed=self.seed,
            snr_db=None if self.no_noise else self.snr_db,
            noise_paths=list_recordings(self.noise_directory) if self.noise_directory else [],
            reverberate=not self.no_room,
            room_paths=list_recordings(self.room_directory) if self.room_directory else [],
            codecs=self.codecs,
        )


def expand_codec_values(argv: Sequence[str]) -> list[str]:
    """Rewrite `--codec A B` as `--codec A --codec B`. A Typer option takes a fixed number of values."""
    expanded: list[str] = []
    for word in argv:
        is_further_value = expanded[-2:-1] == ["--codec"] and word in get_args(Codec)
        expanded += ["--codec", word] if is_further_value else [word]
    return expanded
