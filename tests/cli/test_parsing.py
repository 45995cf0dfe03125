"""Parsing, `--help` and exit statuses, independent of what each command does."""

import os
import shlex
import subprocess
import sys
from importlib.metadata import version

import pytest

from fl_app.cli.corpus import MetadataDefaults
from fl_app.cli.main import COMMANDS, GROUP_DESCRIPTIONS, main, parse_command
from fl_app.corpus.degradation import CODECS
from fl_app.corpus.utterance import METADATA_FIELDS
from fl_app.errors import RunError, UserError


def parse_arguments(line):
    return parse_command(shlex.split(line)).keywords


@pytest.mark.parametrize("command", ["", *GROUP_DESCRIPTIONS, *COMMANDS])
def test_each_command_has_untruncated_help(command, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    with pytest.raises(SystemExit, match="0"):
        main([*command.split(), "-h"])
    usage, description, *sections = capsys.readouterr().out.split("\n\n")
    assert usage.startswith(f"Usage: fedasr {command}") and description.endswith(".")
    assert not any(section.startswith("Commands:") and "..." in section for section in sections)


def test_help_imports_no_large_library():
    blocked = ["torch", "nvflare", "numpy", "pydantic", "rich"]
    code = (
        f"import sys; sys.modules.update(dict.fromkeys({blocked})); from fl_app.cli.main import main; main()"
    )
    output = subprocess.check_output([sys.executable, "-c", code, "--help"], text=True)
    assert output.index("\n  demo") < output.index("\n  corpus") < output.index("\n  provision")


def test_version_is_the_installed_one(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capsys.readouterr().out == f"fedasr {version('fedasr')}\n"


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("corpus", CODECS),
        ("corpus --codec telephone", ("telephone",)),
        ("--codec telephone vorbis corpus", ("telephone", "vorbis")),
        ("none --codec none vorbis telephone --no-room", ("none", "vorbis", "telephone")),
    ],
)
def test_codec_takes_several_values(options, expected):
    assert parse_arguments(f"corpus degrade {options} --out out")["effects"].codecs == expected


def test_options_may_be_negative_repeated_and_between_arguments():
    arguments = parse_arguments("evaluate a --snr -20 -5 b --language DE --language=en --beta -1 --model m")
    assert [path.name for path in arguments["corpora"].paths] == ["a", "b"]
    assert arguments["corpora"].languages == ("de", "en")
    assert arguments["degradation"].snr_db == (-20, -5)
    assert arguments["options"].lm_options.beta == -1


def test_cut_has_an_option_for_each_metadata_field():
    assert tuple(vars(MetadataDefaults())) == METADATA_FIELDS
    defaults = parse_arguments("corpus cut c --out o --license CC0 --type read")["defaults"]
    assert defaults == MetadataDefaults(licence="CC0", speech_type="read")


def test_paths_need_not_be_utf8():
    name = os.fsdecode(b"caf\xe9.wav")
    options = parse_command(["transcribe", name, "--cache", name]).keywords["options"]
    assert options.paths == [name] and options.cache_directory.name == name


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("", "Missing command"),
        ("site exprot", "Did you mean 'export'"),
        ("score a", "See `fedasr score --help`"),
        ("score a b --bootstrap many", "--bootstrap"),
        ("score a b --bootstrap 99", "expected 100 to 1000000, found 99"),
        ("corpus check", "Expected CORPUS or --dataset"),
        ("corpus check c --dataset a/b", "CORPUS and --dataset cannot be used together"),
        ("site purge kit", "Expected RUN or --corpus"),
        ("site purge kit run --corpus c", "RUN and --corpus cannot be used together"),
        ("transcribe a --cache c --no-cache", "--cache and --no-cache cannot be used together"),
        ("spot a --keywords k --threshold 0 --transcript-only", "cannot be used together"),
        ("example '[bold]x'", "found '[bold]x'"),
        ("score a b '--[bold]\x1b'", "--[bold]\\x1b"),
    ],
)
def test_usage_errors_exit_with_status_2(line, expected, capsys):
    assert main(shlex.split(line)) == 2
    output = capsys.readouterr()
    assert expected in output.err and "\x1b" not in output.err and not output.out


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (RunError(), 1),
        (UserError(), 2),
        (PermissionError(), 2),
        (KeyboardInterrupt(), 130),
        (BrokenPipeError(32, ""), 141),
    ],
)
def test_errors_map_to_exit_statuses(error, expected, monkeypatch):
    def raise_error():
        raise error

    monkeypatch.setitem(COMMANDS, "demo", raise_error)
    assert main(["demo"]) == expected


def test_a_traceback_shows_no_local_variables():
    code = """
from fl_app.cli.main import COMMANDS, main
def fail():
    transcript = "confidential".upper()
    raise ValueError
COMMANDS["demo"] = fail
main(["demo"])"""
    stderr = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert "ValueError" in stderr and "CONFIDENTIAL" not in stderr
