"""A corpus entry of site.yaml or of the command line."""

import re
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from fl_app.common.text_files import is_text_encoding
from fl_app.common.yaml_config import CASE_INSENSITIVE, LocalPath, Settings
from fl_app.text.languages import parse_language

LanguageSetting = Annotated[str | None, BeforeValidator(parse_language)]

_DATASET_ID = re.compile(r"(?!.*(--|\.\.))(\w([\w.-]*\w)?/)?\w([\w.-]{0,94}\w)?", re.ASCII)


def get_dataset_path(dataset: str) -> Path:
    """Return the dataset's directory in the hub cache. It need not exist, and contains all revisions."""
    from huggingface_hub.constants import HF_HUB_CACHE

    if not _DATASET_ID.fullmatch(dataset):
        raise ValueError("expected `dataset` to be a hub id such as org/name; use `path` for a directory")
    return Path(HF_HUB_CACHE, f"datasets--{dataset.replace('/', '--')}").expanduser().resolve()


class Location(Settings):
    """A corpus's path or hub dataset id, and the settings that its files do not declare."""

    path: LocalPath  # For a `dataset` entry, the result of `get_dataset_path`.
    layout: Annotated[str | None, CASE_INSENSITIVE] = None
    encoding: str | None = None
    language: LanguageSetting = None
    dataset: str | None = None
    configuration: str | None = None
    revision: str | None = None
    splits: Annotated[tuple[str, ...], Field(min_length=1)] | None = None

    @model_validator(mode="before")
    @classmethod
    def _fill_path(cls, entry: Any) -> Any:
        if isinstance(entry, dict) and entry.get("dataset") is not None:
            path = get_dataset_path(str(entry["dataset"]))
            if entry.get("path") not in (None, path, str(path)):  # `model_dump` includes the derived path.
                raise ValueError("expected either `path` or `dataset`, not both")
            return entry | {"path": str(path)}
        return {"path": entry} if isinstance(entry, str | Path) else entry

    @model_validator(mode="after")
    def _check_dataset_keys(self) -> Self:
        if self.revision and not self.dataset:
            raise ValueError("`revision` needs `dataset`")
        if (self.configuration or self.splits) and self.layout not in (None, "huggingface"):
            raise ValueError(f"`configuration` and `splits` do not apply to the layout {self.layout}")
        return self

    @field_validator("splits", mode="before")
    @classmethod
    def _wrap_single_split(cls, splits: Any) -> Any:
        return [splits] if isinstance(splits, str) else splits

    @field_validator("layout")
    @classmethod
    def _check_layout(cls, layout: str) -> str:
        from fl_app.corpus.layouts import LAYOUTS  # Imports audio libraries, which the server must not load.

        if layout not in LAYOUTS:
            raise ValueError(f"expected one of {', '.join(LAYOUTS)}")
        return layout

    @field_validator("encoding")
    @classmethod
    def _check_encoding(cls, encoding: str) -> str:
        if not is_text_encoding(encoding):
            raise ValueError("expected the name of a text encoding, such as cp1252")
        return encoding
