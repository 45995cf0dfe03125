"""site.yaml and server.yaml: what each host allows. A job cannot change either."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from fl_app.common.yaml_config import CASE_INSENSITIVE, LocalPath, Settings
from fl_app.corpus.source_config import LanguageSetting, Location
from fl_app.federation.protocol.job import MIN_MASKED_COHORT, Job
from fl_app.federation.protocol.replies import GroupLabel
from fl_app.federation.protocol.roles import Role
from fl_app.scoring.suppression import MIN_UTTERANCES


def _to_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


class AllowedModel(Settings):
    """A model that jobs may name, optionally with its local directory and its expected hash."""

    name: str
    folder: LocalPath | None = None
    sha256: Annotated[str, Field(pattern="^[0-9a-fA-F]{64}$")] | None = None


class HostSettings(Settings):
    """The keys that site.yaml and server.yaml have in common."""

    format: Literal[1] = 1
    models: tuple[AllowedModel, ...] = ()
    state_dir: LocalPath = Field(default=Path("../state"), validate_default=True)
    keep_days: PositiveFloat = 30

    @field_validator("models", mode="before")
    @classmethod
    def _expand_model_names(cls, value: Any) -> Any:
        return [{"name": item} if isinstance(item, str) else item for item in _to_list(value)]


class ServerSettings(HostSettings):
    """server.yaml. `silence_s` is the heartbeat timeout."""

    silence_s: PositiveFloat = 30
    slowest_link_mb_per_s: PositiveFloat = 0.5


class SiteSettings(HostSettings):
    """site.yaml: a node's corpora, its resources, and its limits on jobs."""

    role: Annotated[Role, CASE_INSENSITIVE] = "site"
    language: LanguageSetting = None  # Of each corpus that declares none.
    # At the pooled node each entry represents one site, so that the job's limits select the same rows.
    corpora: tuple[tuple[Location, ...], ...] = ()
    cache_dir: LocalPath | None = None
    cache_gb: NonNegativeFloat = 100
    threads: PositiveInt | None = None
    processes: Annotated[int, Field(ge=1, le=64)] = 1
    max_pack_s: PositiveFloat | None = None
    max_rounds: PositiveInt = 100
    max_epochs: PositiveFloat = 20
    min_roster: PositiveInt = MIN_MASKED_COHORT
    min_round_utterances: PositiveInt = 8
    min_utterances: PositiveInt = MIN_UTTERANCES
    allow_changed_sums: bool = False
    allow_dominant_update: bool = False
    allow_subword_head: bool = False
    allow_unmasked_updates: bool = False
    allow_model_release: bool = False
    max_unapproved_jobs: NonNegativeInt = 3
    require_approval: bool = False
    approved_jobs: tuple[str, ...] = ()
    accents: Annotated[tuple[GroupLabel, ...], BeforeValidator(_to_list)] = ()

    @field_validator("corpora", mode="before")
    @classmethod
    def _group_corpora(cls, value: Any) -> Any:
        return [_to_list(entry) for entry in _to_list(value)]

    @field_validator("approved_jobs", mode="before")
    @classmethod
    def _lowercase_hashes(cls, value: Any) -> Any:
        return [item.lower() if isinstance(item, str) else item for item in _to_list(value)]

    @property
    def cache_root(self) -> Path:
        return self.cache_dir or self.state_dir / "cache"

    @property
    def corpus_groups(self) -> tuple[tuple[Location, ...], ...]:
        return self.corpora if self.role == "pooled" else (self.all_corpora,)

    @property
    def all_corpora(self) -> tuple[Location, ...]:
        return tuple(corpus for group in self.corpora for corpus in group)

    @model_validator(mode="after")
    def _check_directories_outside_corpora(self) -> Self:
        for corpus in self.all_corpora:
            for key, directory in (("state_dir", self.state_dir), ("cache_dir", self.cache_root)):
                if directory.is_relative_to(corpus.path):
                    raise ValueError(f"`{key}` lies inside the corpus {corpus.path}. Move it elsewhere.")
        return self

    def sends_updates(self, job: Job) -> bool:
        """Return whether this node takes part in the federated rounds of `job`."""
        return self.role == "site" and "federated" in job.trains

    def sends_weights(self, job: Job) -> bool:
        """Return whether `job` makes this node send an update or a model that it has trained."""
        return self.sends_updates(job) or (self.allow_model_release and self.role in job.trains)
