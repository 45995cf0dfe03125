"""The schema of a job: what to train, as data. It contains no path, command or class."""

import hashlib
import json
import re
import unicodedata
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, PositiveFloat, field_validator, model_validator

from fl_app.common.json_record import dump_for_hash
from fl_app.common.yaml_config import CASE_INSENSITIVE, Settings
from fl_app.text.character_sets import ALPHABET_VERSION, list_characters
from fl_app.text.languages import parse_languages
from fl_app.training.recipe import Recipe

MIN_MASKED_COHORT = 3
RUN_MODEL_PREFIX = "run:"
_NAME_PATTERN = r"[A-Za-z0-9][A-Za-z0-9._-]{0,95}"

TrainedModelName = Literal["federated", "personalised", "site", "pooled"]


class DataLimits(Settings):
    """The job's `data` section: how much of each node's corpus to use."""

    STORED_DEFAULTS: ClassVar = {
        "max_train_minutes": None,
        "max_test_minutes": None,
        "max_clip_s": 30,
        "validation_share": 0.05,
    }

    max_train_minutes: PositiveFloat | None = None
    max_test_minutes: PositiveFloat | None = None
    max_clip_s: Annotated[float, Field(gt=0, le=120)] = 30
    validation_share: Annotated[float, Field(ge=0, le=0.5)] = 0.05


class Personalisation(Settings):
    """The job's `personalisation` section, which overrides `training` for fine-tuning at each site."""

    STORED_DEFAULTS: ClassVar = {"epochs": 2, "learning_rate": None}

    epochs: Annotated[float, Field(gt=0, le=1000)] = 2
    learning_rate: PositiveFloat | None = None


def _fill_defaults(section: Any, value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return value | {
        key: default for key, default in section.STORED_DEFAULTS.items() if value.get(key) is None
    }


class Job(Settings):
    """A validated job file. docs/jobs.md describes the keys."""

    STORED_DEFAULTS: ClassVar = {
        "format": 1,
        "model": "facebook/wav2vec2-xls-r-300m",
        "letters": "",
        "seed": 0,
        "rounds": 10,
        "trains": ["federated"],
        "weighting": "seconds",
        "updates": "ring",
        "min_sites": None,
        "round_deadline_s": None,
        "equivalence_margin": 1,
        "data": {},
        "training": {},
        "personalisation": {},
    }

    format: Literal[1] = 1
    name: str
    model: str = "facebook/wav2vec2-xls-r-300m"
    language: str | tuple[str, ...]  # A list of one is stored as its code, so that both have one hash.
    letters: Annotated[str, Field(max_length=10_000)] = ""
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    rounds: Annotated[int, Field(ge=1, le=1000)] = 10
    trains: tuple[Annotated[TrainedModelName, CASE_INSENSITIVE], ...] = Field(
        default=("federated",), min_length=1
    )
    weighting: Annotated[Literal["seconds", "utterances", "equal"], CASE_INSENSITIVE] = "seconds"
    updates: Annotated[Literal["ring", "fp32"], CASE_INSENSITIVE] = "ring"
    min_sites: Annotated[int, Field(ge=1)] | None = None
    round_deadline_s: PositiveFloat | None = None
    equivalence_margin: Annotated[float, Field(gt=0, le=100)] = 1
    data: DataLimits = DataLimits()
    training: Recipe = Recipe()
    personalisation: Personalisation = Personalisation()
    _alphabet_version: int = ALPHABET_VERSION  # A property of the run, so neither a key nor in the hash.

    @model_validator(mode="before")
    @classmethod
    def _fill_stored_defaults(cls, value: Any) -> Any:
        """Stored jobs of format 1 omit these values, so different defaults require a new `format`."""
        filled = _fill_defaults(cls, value)
        if isinstance(filled, dict):
            sections = {"data": DataLimits, "training": Recipe, "personalisation": Personalisation}
            filled |= {name: _fill_defaults(section, filled[name]) for name, section in sections.items()}
        return filled

    @field_validator("name")
    @classmethod
    def _check_name(cls, name: str) -> str:
        if not re.fullmatch(_NAME_PATTERN, name):
            raise ValueError("expected up to 96 letters, digits, dots, dashes or underscores")
        return name

    @field_validator("model")
    @classmethod
    def _check_model(cls, model: str) -> str:
        if not re.fullmatch(f"({RUN_MODEL_PREFIX}|{_NAME_PATTERN}/)?{_NAME_PATTERN}", model):
            raise ValueError("expected a hub id, a name that each site.yaml maps to a directory, or run:NAME")
        return model

    @field_validator("language", mode="before")
    @classmethod
    def _parse_language(cls, value: Any) -> str | tuple[str, ...]:
        codes = parse_languages(value)
        return codes if len(codes) > 1 else codes[0]

    @field_validator("letters", mode="before")
    @classmethod
    def _normalise_letters(cls, value: Any) -> str:
        text = "".join(map(str, value)) if isinstance(value, list) else str(value)
        letters = re.sub(r"[\s,]", "", unicodedata.normalize("NFC", text.lower()))
        if any(unicodedata.category(letter)[0] not in "LM" and letter != "'" for letter in letters):
            raise ValueError("expected only letters, combining marks and the apostrophe")
        return letters

    @field_validator("trains", mode="before")
    @classmethod
    def _split_trains(cls, value: Any) -> Any:
        return value.replace(",", " ").split() if isinstance(value, str) else value

    @model_validator(mode="after")
    def _check_min_sites(self) -> Self:
        if self.is_masked and self.min_sites is not None and self.min_sites < MIN_MASKED_COHORT:
            raise ValueError(
                f"`min_sites` is {self.min_sites}, but a masked sum needs {MIN_MASKED_COHORT} sites."
            )
        return self

    @model_validator(mode="after")
    def _check_trains(self) -> Self:
        if "personalised" in self.trains and "federated" not in self.trains:
            raise ValueError("`personalised` fine-tunes the federated model. Add `federated` to `trains`.")
        if dump_for_hash(self.personalisation) and "personalised" not in self.trains:
            raise ValueError("`personalisation` would have no effect. Add `personalised` to `trains`.")
        return self

    @property
    def personalisation_job(self) -> Self:
        """The job for fine-tuning at each site: one round, with its own schedule."""
        recipe = self.training.model_copy(update=self.personalisation.model_dump(exclude_none=True))
        return self.model_copy(update={"training": recipe, "rounds": 1})

    @property
    def is_masked(self) -> bool:
        return self.updates == "ring"

    @property
    def main_model(self) -> TrainedModelName | None:
        """The model that every node stores."""
        return "federated" if "federated" in self.trains else "pooled" if "pooled" in self.trains else None

    @property
    def hash(self) -> str:
        return hashlib.sha256(json.dumps(dump_for_hash(self), sort_keys=True).encode()).hexdigest()

    @property
    def run_id(self) -> str:
        return f"{self.name}-{self.hash[:12]}"

    @property
    def languages(self) -> tuple[str, ...]:
        return (self.language,) if isinstance(self.language, str) else self.language

    @property
    def is_multilingual(self) -> bool:
        return len(self.languages) > 1

    @property
    def alphabet_characters(self) -> str:
        return list_characters(self.languages, self.letters, self._alphabet_version)

    def with_alphabet_version(self, version: int) -> Self:
        """Return a copy, with the same hash, whose `alphabet_characters` are those of a run of `version`."""
        job = self.model_copy()
        job._alphabet_version = version
        return job

    @property
    def max_round_number(self) -> int:
        """Limits retries of aborted rounds, because many retries would let their sums be averaged."""
        return 2 * self.rounds + 5

    def flatten(self) -> dict[str, Any]:
        """Return every setting but `format` under its dotted name, such as `training.epochs`."""
        values: dict[str, Any] = {}
        for key, value in self.model_dump(mode="json", exclude={"format"}).items():
            section = value if isinstance(value, dict) else {"": value}
            values |= {f"{key}.{name}".rstrip("."): setting for name, setting in section.items()}
        return values

    def get_quorum(self, site_count: int) -> int:
        """Return the minimum cohort size: `min_sites`, or else a majority of `site_count`."""
        return self.min_sites or max(site_count // 2 + 1, MIN_MASKED_COHORT if self.is_masked else 1)


def format_setting(value: Any) -> str:
    """Return a value of `Job.flatten` as display text."""
    return ", ".join(value) if isinstance(value, list) else "not set" if value in (None, "") else str(value)
