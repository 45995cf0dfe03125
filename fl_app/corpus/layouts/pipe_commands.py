"""Extracts the input file from a piped command in wav.scp or a Lhotse source, without running it."""

import re
import shlex
from collections.abc import Iterator
from pathlib import PurePosixPath

from fl_app.corpus.timestamps import InvalidRowError

# For each program, the options with a value and a pattern for the flags that do not change the speech.
_OPTIONS = {
    "sph2pipe": ("-f -c", "-[pau]"),
    "sox": ("-t -r -b -c -e --type --rate --bits --channels --encoding", r"-[RDGqs2]|-V\d?|--no-dither"),
    "flac": ("", "-[cds]+|--(decode|stdout|silent|totally-silent)"),
    "ffmpeg": ("-f -ar -ab -ac -acodec -c:a -loglevel -v -threads", "-(i|y|vn|nostdin|hide_banner)"),
    "cat": ("", "-"),
}
_STANDARD_STREAMS = ("-", "pipe:1", "/dev/stdout")
_SOX_EFFECT = re.compile(r"(?:remix ([1-9])|rate(?: -\w)*(?: [\d.]+k?)?|channels 1|dither|norm)(?: |$)")
_SHELL_SYNTAX = re.compile(r"[;&<>`$]")


def parse_pipe_command(command: str) -> tuple[str, int | None]:
    """Return the input file of `command`, and the zero-based channel if it selects one."""
    stages = [_parse_stage(stage) for stage in command.strip().removesuffix("|").split("|")]
    paths = [path for stage_paths, _ in stages for path in stage_paths]
    if len(paths) != 1:
        raise InvalidRowError(f"expected one input file in the command, found {len(paths)}. Use a path.")
    return paths[0], next((channel for _, channel in stages if channel is not None), None)


def _parse_stage(command: str) -> tuple[list[str], int | None]:
    try:
        program, *words = shlex.split(command)
    except ValueError:
        raise _build_error(command.strip()) from None
    if (program := PurePosixPath(program).name) not in _OPTIONS:
        raise _build_error(program)
    if match := _SHELL_SYNTAX.search(re.sub("'[^']*'", "", command)):
        raise _build_error(f"{program} ... {command[command.index(match[0]) :].strip()}")
    value_options, flag_pattern = _OPTIONS[program]
    operands, channel, arguments = [], None, _split_attached_values(program, words)
    for word in arguments:
        if word in value_options.split():
            value = next(arguments, "")
            if (program, word) == ("sph2pipe", "-c") and value in ("1", "2"):
                channel = int(value) - 1
        elif word in _STANDARD_STREAMS or not word.startswith("-"):
            operands.append(word)
        elif not re.fullmatch(flag_pattern, word):
            raise _build_error(f"{program} {word}")
        if program == "sox" and len(operands) == 2:  # Effects follow the input and the output.
            effects = " ".join(arguments)
            if unsupported := _SOX_EFFECT.sub("", effects):
                raise _build_error(f"sox {unsupported}")
            channel = next((int(number) - 1 for number in _SOX_EFFECT.findall(effects) if number), None)
    return [operand for operand in operands if operand not in _STANDARD_STREAMS], channel


def _split_attached_values(program: str, words: list[str]) -> Iterator[str]:
    """Split `-r8000` and `--rate=8000` into option and value, as getopt does. ffmpeg has no such forms."""
    options = _OPTIONS[program][0].split() if program != "ffmpeg" else []
    for word in words:
        match = re.fullmatch(r"(--\w+)=(.+)|(-\w)(.+)", word)
        if match and (option := match[1] or match[3]) in options:
            yield from (option, match[2] or match[4])
        else:
            yield word


def _build_error(unsupported: str) -> InvalidRowError:
    return InvalidRowError(
        f"expected a file, or a simple {', '.join(_OPTIONS)} command; found `{unsupported[:60]}`. "
        "fedasr never runs commands: write the output to a file, and use that file's path."
    )
