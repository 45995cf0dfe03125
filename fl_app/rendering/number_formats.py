"""Number and list formats for reports. `FILTERS` gives their names in templates."""

from collections.abc import Callable, Iterable

MISSING_VALUE = "–"


def format_names(names: Iterable[str]) -> str:
    """Join `names` with commas and newlines, which keep the lines of the HTML source short."""
    return ",\n".join(names)


def format_count(count: int, noun: str) -> str:
    """Return, for example, "1 round" or "2 rounds"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_integer(number: int | None) -> str:
    """Return `number` with thousands separators."""
    return MISSING_VALUE if number is None else f"{number:,}"


def format_percent(rate: float | None) -> str:
    """Return the fraction `rate` as a percentage."""
    return MISSING_VALUE if rate is None else f"{100 * rate:.1f}%"


def format_points(difference: float) -> str:
    """Return signed percentage points. One decimal would often round a bound onto zero or the margin."""
    return f"{100 * difference:+.2f}".replace("-", "−") if difference else "0.00"


def format_hours(seconds: int) -> str:
    """Return `seconds` in hours, without a unit."""
    return "<0.01" if 0 < seconds < 36 else f"{seconds / 3600:,.2f}"


def format_duration(seconds: float) -> str:
    """Return `seconds` in seconds, minutes or hours."""
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def format_size(size_bytes: int | None) -> str:
    """Return `size_bytes` with a decimal unit."""
    if size_bytes is None:
        return MISSING_VALUE
    for unit, scale in (("TB", 10**12), ("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if size_bytes >= scale:
            return f"{size_bytes / scale:.1f} {unit}"
    return f"{size_bytes} B"


FILTERS: dict[str, Callable[..., str]] = {
    "names": format_names,
    "counted": format_count,
    "whole": format_integer,
    "percent": format_percent,
    "points": format_points,
    "hours": format_hours,
    "duration": format_duration,
    "size": format_size,
}
