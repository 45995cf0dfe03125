"""JSON records on disk, and their canonical form for hashing."""

from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ValidationError

from fl_app.common.files import write_text
from fl_app.errors import UserError


def read_record[M: BaseModel](model: type[M], path: Path) -> M:
    """Parse the JSON file as `model`. Raise UserError if it does not validate."""
    try:
        return model.model_validate_json(path.read_bytes())
    except ValidationError as error:
        raise UserError(f"{path}: the file is corrupt, or was written by a newer fedasr.") from error


def dump_for_hash(record: BaseModel, **options: Any) -> dict[str, Any]:
    """Return `record` as JSON values, without the fields that equal their class's `STORED_DEFAULTS` entry.

    Stored hashes and signatures depend on those tables, so an entry never changes, even if the field's
    default does. A new field gets an entry for the value that older records imply. `options` go to
    `model_dump`.
    """
    return _omit_stored_defaults(record, record.model_dump(mode="json", round_trip=True, **options))


def _omit_stored_defaults(value: Any, dumped: Any) -> Any:
    if isinstance(value, BaseModel):
        defaults = getattr(value, "STORED_DEFAULTS", {})
        fields = {name: _omit_stored_defaults(getattr(value, name), dumped[name]) for name in dumped}
        return {name: field for name, field in fields.items() if field != defaults.get(name, ...)}
    if isinstance(value, dict):
        return {key: _omit_stored_defaults(item, dumped[key]) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_omit_stored_defaults, value, dumped))
    return dumped


class JsonRecord(BaseModel):
    """A record that is stored in a directory under the name `FILE`."""

    FILE: ClassVar[str]

    @classmethod
    def read(cls, directory: Path) -> Self | None:
        """Return the record in `directory`, or None if the file does not exist."""
        try:
            return read_record(cls, directory / cls.FILE)
        except FileNotFoundError:
            return None

    def write(self, directory: Path) -> None:
        """Replace the record in `directory` atomically."""
        write_text(directory / self.FILE, self.model_dump_json(indent=1))
