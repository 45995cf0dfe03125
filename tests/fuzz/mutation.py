"""Strategies that mutate valid inputs, and the CPU and memory limits for reading the results."""

import resource
import signal
from contextlib import contextmanager
from functools import reduce

import psutil
import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

# Far above what any input here needs: they detect hangs and unbounded allocation.
MAX_CPU_S, MAX_EXTRA_BYTES = 20, 2 << 30
_OPERATIONS = ("replace", "replace", "replace", "drop", "double")
SPECIAL_TOKENS = [
    *"\n\r\t \0\x1b\x85\u2028\ufeff\u00a0\u0301\"'`,;:|/\\.-+=#&*!?%@$~()[]{}<>_0919²٣İßA",
    *("\n\n", '""', "../", "-->", "-1", "1e999", "nan", "null", "9" * 30, "9" * 5000, "x" * 300, "\\ud800"),
    *("\\u0000", "!!int ", "!!bool ", "!!timestamp ", "!!binary ", "!!set ", "&a ", "*a ", "<<: ", "0x"),
]
UNEXPECTED_VALUES = st.sampled_from(
    [
        *(None, True, 0, -1, 1, 2, 11, 0.5, 10**12, 2**64, 10**400, 1e308, -1e308, float("nan")),
        *("", "x", "\0", "0" * 64, "f" * 513, "x" * 5000, "../x"),
        *([], [[]], [0], [None], [1e30] * 3, {}, {"x": {}}),
    ]
)


def configure_fuzzing(example_count):
    """Return deterministic settings, unless pytest is run with `--hypothesis-profile long`."""
    is_long = settings.get_current_profile_name() == "long"
    return settings(
        max_examples=example_count * (20 if is_long else 1),
        derandomize=not is_long,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )


@contextmanager
def limit_resources():
    """Fail the test after MAX_CPU_S. Allocations beyond MAX_EXTRA_BYTES raise MemoryError."""
    handler = signal.signal(
        signal.SIGPROF, lambda *_: pytest.fail(f"still running after {MAX_CPU_S} s of CPU")
    )
    limits = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + MAX_EXTRA_BYTES, limits[1]))
    signal.setitimer(signal.ITIMER_PROF, MAX_CPU_S)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        resource.setrlimit(resource.RLIMIT_AS, limits)
        signal.signal(signal.SIGPROF, handler)


def mutate_bytes(valid_input):
    """Generate `valid_input` with byte ranges deleted, repeated, or replaced by special tokens."""
    content = valid_input if isinstance(valid_input, bytes) else valid_input.encode()
    tokens = st.sampled_from(SPECIAL_TOKENS).map(str.encode)
    edits = st.tuples(
        st.sampled_from(range(len(content))),
        st.sampled_from([0, 0, 1, 1, 2, 3, 5, 10, 40, len(content)]),
        st.one_of(tokens, tokens, st.binary(max_size=2), st.sampled_from([0, 2, 3, 200])),
    )
    return st.lists(edits, min_size=1, max_size=4).map(lambda drawn: reduce(_apply_edit, drawn, content))


def _apply_edit(content, edit):
    start, length, replacement = edit
    original = content[start : start + length]
    inserted = original[:500] * replacement if isinstance(replacement, int) else replacement
    return content[:start] + inserted + content[start + length :]


@st.composite
def mutate_structure(draw, valid_input):
    """Generate nested lists and dictionaries with one entry removed, doubled, or of another type or size."""
    return _mutate_entry(
        valid_input,
        draw(st.sampled_from(list(_list_key_paths(valid_input)))),
        draw(st.sampled_from(_OPERATIONS)),
        draw(UNEXPECTED_VALUES),
    )


def _list_key_paths(value):
    keys = value if isinstance(value, dict) else range(min(len(value), 2)) if isinstance(value, list) else ()
    for key in keys:
        yield (key,)
        yield from ((key, *inner_path) for inner_path in _list_key_paths(value[key]))


def _mutate_entry(value, key_path, operation, replacement):
    (key, *inner_path), result = key_path, value.copy()
    if inner_path:
        result[key] = _mutate_entry(value[key], inner_path, operation, replacement)
    elif operation == "drop":
        del result[key]
    else:
        result[key] = (
            value[key] * 2
            if operation == "double" and isinstance(value[key], str | list | int | float)
            else replacement
        )
    return result
