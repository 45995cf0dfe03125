"""Loads YAML configuration files into pydantic models, with error messages for their authors."""

import difflib
import os
import reprlib
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, get_args

import pydantic
import yaml
from pydantic_core import ErrorDetails

from fl_app.errors import UserError, escape_unprintable

MAX_FILE_BYTES = 256 * 1024
MAX_DEPTH, MAX_ALIASES = 10, 10
MAX_LISTED_PROBLEMS = 20
_MAX_KEY_CHARS, _MAX_DETAIL_CHARS = 80, 400
_SIMILARITY_THRESHOLD = 0.6
# What each pydantic error type expects. The fields are those of the error's context.
_EXPECTED_BY_ERROR_TYPE = {
    **dict.fromkeys(("int_type", "int_parsing", "int_parsing_size", "int_from_float"), "a whole number"),
    **dict.fromkeys(("float_type", "float_parsing"), "a number, such as 2 or 0.5"),
    **dict.fromkeys(("bool_type", "bool_parsing"), "true or false"),
    **dict.fromkeys(("string_type", "string_unicode"), "text"),
    "finite_number": "a finite number",
    "greater_than": "a number above {gt}",
    "greater_than_equal": "at least {ge}",
    "less_than": "a number below {lt}",
    "less_than_equal": "at most {le}",
    "string_too_short": "{min_length} or more characters",
    "string_too_long": "at most {max_length} characters",
    "string_pattern_mismatch": "text that matches the regular expression {pattern}",
    "literal_error": "{expected}",
    "path_type": "a path",
    "tuple_type": "a list, such as [a, b]",
    "too_short": "a list of {min_length} or more entries",
    "model_type": "a section of `key: value` lines",
    "invalid_key": "a key name",
}

KeyPath = tuple[str | int, ...]


class Settings(pydantic.BaseModel):
    """Base class of a configuration file or section. It is immutable and rejects unknown keys."""

    model_config = {"frozen": True, "extra": "forbid", "allow_inf_nan": False, "coerce_numbers_to_str": True}

    @pydantic.model_validator(mode="before")
    @classmethod
    def _drop_null_keys(cls, values: Any) -> Any:
        """Treat a key without a value as unset, as when all its entries are commented out."""
        if not isinstance(values, dict):
            return values
        return {key: item for key, item in values.items() if item is not None or key not in cls.model_fields}

    @pydantic.field_validator("*", mode="before")
    @classmethod
    def _check_scalar(cls, value: Any, info: pydantic.ValidationInfo) -> Any:
        field = cls.model_fields[str(info.field_name)]
        # YAML parses `yes` and `no` as Booleans, which pydantic would convert to 1 and 0.
        if isinstance(value, bool) and field.annotation is not bool:
            raise ValueError("expected a value other than yes, no, true or false")
        return field.default if isinstance(field.default, int) and value == str(field.default) else value


def _resolve_path(path: Path, info: pydantic.ValidationInfo) -> Path:
    return (info.context["directory"] / os.path.expanduser(path)).resolve() if info.context else path  # noqa: PTH111


LocalPath = Annotated[Path, pydantic.AfterValidator(_resolve_path)]
"""A path that is resolved against the directory of the configuration file."""

CASE_INSENSITIVE = pydantic.BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)


def load_settings[S: Settings](path: Path, model: type[S]) -> S:
    """Validate the YAML file as `model`. One UserError lists the first MAX_LISTED_PROBLEMS problems."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
        if len(content) > MAX_FILE_BYTES:
            raise UserError(f"{path}: larger than {MAX_FILE_BYTES // 1024} KiB, the limit for settings.")
        loader = _BoundedLoader(content, path)
        root = loader.get_single_node()
        line_numbers = dict(_find_line_numbers(root, path))
        values = loader.construct_document(root) if root else None
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}.") from error
    except yaml.reader.ReaderError as error:
        raise UserError(f"{path}: not UTF-8 text at byte {error.position}. Save it as UTF-8.") from error
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        advice = " Indent with spaces, not tabs." if "'\\t'" in str(error.problem) else ""
        if "\N{NO-BREAK SPACE}".encode() in content:
            advice = " The file contains no-break spaces, as pasted text often does. Use ordinary spaces."
        detail = _truncate(str(error.problem), _MAX_DETAIL_CHARS)
        raise UserError(f"{path}, line {line}: not valid YAML: {detail}.{advice}") from error
    except ValueError as error:
        raise UserError(f"{path}: not valid YAML: {_truncate(str(error), _MAX_DETAIL_CHARS)}.") from error
    if not isinstance(values, dict):
        actual = reprlib.repr(values) if values else "none"
        raise UserError(f"{path}: expected `key: value` lines, found {actual}.")
    try:
        return model.model_validate(values, context={"directory": path.parent})
    except pydantic.ValidationError as error:
        # pydantic also reports a list as too short if its only entries are invalid.
        problems = error.errors()
        problems = [item for item in problems if item["type"] != "too_short" or not item["input"]] or problems
        messages = [_format_error(item, path, model, line_numbers) for item in problems[:MAX_LISTED_PROBLEMS]]
        if len(problems) > MAX_LISTED_PROBLEMS:
            messages.append(f"{path}: showing the first {MAX_LISTED_PROBLEMS} of {len(problems):,} problems.")
        raise UserError("\n".join(dict.fromkeys(messages))) from error


def list_keys(model: type[Settings]) -> Iterator[tuple[str, ...]]:
    """Yield the path of each key and section of `model`, such as ("training", "epochs")."""
    for name, field in model.model_fields.items():
        yield (name,)
        item_type = field.annotation
        while get_args(item_type):
            item_type = get_args(item_type)[0]
        if isinstance(item_type, type) and issubclass(item_type, Settings):
            yield from ((name, *key) for key in list_keys(item_type))


class _BoundedLoader(yaml.SafeLoader):
    """Enforces MAX_DEPTH and MAX_ALIASES: deep nesting is slow, and nested aliases expand exponentially."""

    def __init__(self, content: bytes, path: Path) -> None:
        super().__init__(content)
        self._path, self._depth, self._alias_count = path, 0, 0

    def get_event(self) -> Any:
        event = super().get_event()
        self._depth += isinstance(event, yaml.CollectionStartEvent)
        self._depth -= isinstance(event, yaml.CollectionEndEvent)
        self._alias_count += isinstance(event, yaml.AliasEvent)
        if self._depth > MAX_DEPTH or self._alias_count > MAX_ALIASES:
            raise UserError(
                f"{self._path}, line {event.start_mark.line + 1}: expected at most "
                f"{MAX_DEPTH} levels of nesting and {MAX_ALIASES} aliases, found more."
            )
        return event


def _truncate(text: str, max_chars: int = _MAX_KEY_CHARS) -> str:
    """Return `text` as one printable line, cut after `max_chars` characters."""
    return escape_unprintable(text[:max_chars]) + ("..." if len(text) > max_chars else "")


def _find_line_numbers(node: Any, path: Path, parent: KeyPath = ()) -> Iterator[tuple[KeyPath, int]]:
    """Yield the line number of each key. Reject a duplicate key, which PyYAML would silently accept."""
    if len(parent) > 2:  # This also ends the recursion where an alias refers to its own parent.
        return
    if isinstance(node, yaml.SequenceNode):
        for index, item in enumerate(node.value):
            yield (*parent, index), item.start_mark.line + 1
            yield from _find_line_numbers(item, path, (*parent, index))
    elif isinstance(node, yaml.MappingNode):
        seen = set()
        for key, value in node.value:
            name, line = str(key.value), key.start_mark.line + 1
            if name in seen:
                raise UserError(f"{path}, line {line}: `{_truncate(name)}` is given twice. Keep one.")
            seen.add(name)
            yield (*parent, name), line
            yield from _find_line_numbers(value, path, (*parent, name))


def _format_error(error: ErrorDetails, path: Path, model: type[Settings], lines: dict[KeyPath, int]) -> str:
    key_path, error_type = error["loc"], error["type"]
    line = next((lines[key_path[:n]] for n in range(len(key_path), 0, -1) if key_path[:n] in lines), None)
    location = f"{path}, line {line}" if line else str(path)
    names = [part for part in key_path if isinstance(part, str)]  # The line number identifies a list entry.
    key = _truncate(".".join(names))
    if error_type == "extra_forbidden":
        return f"{location}: unknown key `{key}`. {_suggest_key(tuple(names[:-1]), names[-1], model)}"
    if error_type == "missing":
        return f"{location}: `{key}` is required."
    message = _truncate(error["msg"].removeprefix("Value error, "), _MAX_DETAIL_CHARS)
    if expected := _EXPECTED_BY_ERROR_TYPE.get(error_type):
        context = {name: str(value).removesuffix(".0") for name, value in error.get("ctx", {}).items()}
        message = f"expected {expected.format_map(context)}"
    if not key_path:
        return f"{location}: {message}"
    return f"{location}: {f'`{key}`: ' if key else ''}{message}; found {reprlib.repr(error['input'])}."


def _suggest_key(section: tuple[str, ...], unknown_name: str, model: type[Settings]) -> str:
    """Name the section that has this exact key, or else a similar key of `section`, or else all its keys."""
    name = unknown_name[:_MAX_KEY_CHARS].lower().replace("-", "_").replace(" ", "_")
    known_names = [key[-1] for key in list_keys(model) if key[:-1] == section]
    exact_matches = [f"`{'.'.join(key)}`" for key in list_keys(model) if key[-1] == name]
    if exact_matches and name not in known_names:
        return f"It belongs in another section: {' or '.join(exact_matches)}."

    def compute_similarity(known_name: str) -> float:
        words = known_name.split("_")
        is_acronym = name == "".join(word[0] for word in words)
        shares_word = name.split("_")[0] in set(words) - {"max", "min", "allow"}
        return max(difflib.SequenceMatcher(None, name, known_name).ratio(), 0.7 * (is_acronym or shares_word))

    closest = max(known_names, key=compute_similarity)
    if compute_similarity(closest) > _SIMILARITY_THRESHOLD:
        return f"Did you mean `{'.'.join([*section, closest])}`?"
    return f"Known keys: {', '.join(known_names)}."
