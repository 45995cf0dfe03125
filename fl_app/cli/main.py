"""The `fedasr` entry point: the command tree, parsing, and exit statuses."""

import io
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import is_dataclass
from functools import partial
from inspect import Parameter, Signature, signature
from typing import Annotated, Any

import typer

from fl_app.cli import (
    admin,
    corpus,
    demo,
    enroll,
    evaluate,
    example,
    lm,
    report,
    run,
    score,
    server,
    site,
    site_approval,
    site_audit,
    spot,
    status,
    transcribe,
    voice,
)
from fl_app.cli.corpus_options import expand_codec_values
from fl_app.cli.parameters import declare_option
from fl_app.errors import RunError, UserError, escape_unprintable
from fl_app.models.environment import configure_torch_environment

# In the order of `--help`.
COMMANDS: dict[str, Callable[..., None]] = {
    "demo": demo.run_demo,
    "example": example.copy_examples,
    "corpus check": corpus.check_corpus,
    "corpus list": corpus.list_utterances,
    "corpus cut": corpus.cut_corpus,
    "corpus select": corpus.select_utterances,
    "corpus degrade": corpus.degrade_corpus,
    "provision": enroll.provision_kits,
    "enroll request": enroll.request_enrolment,
    "enroll approve": enroll.approve_enrolment,
    "enroll complete": enroll.complete_enrolment,
    "enroll renew": enroll.renew_certificate,
    "enroll expel": enroll.revoke_participant,
    "server start": server.start_server,
    "server check": server.check_server,
    "site start": site.start_site,
    "site check": site.check_site,
    "site jobs": site_approval.list_jobs,
    "site approve": site_approval.approve_job,
    "site reject": site_approval.reject_job,
    "site export": site.export_model,
    "site rescore": site_audit.rescore_run,
    "site errors": site_audit.show_errors,
    "site purge": site.purge_files,
    "admin check": admin.check_admin,
    "admin console": admin.open_admin_console,
    "job build": run.build_job,
    "run": run.submit_job,
    "status": status.show_status,
    "stop": status.stop_run,
    "report": report.write_report,
    "verify": report.verify_report,
    "score": score.score_files,
    "transcribe": transcribe.transcribe_files,
    "lm build": lm.build_language_model,
    "keywords": spot.extract_keywords,
    "spot": spot.spot_keywords,
    "evaluate": evaluate.compare_recognisers,
    "route fit": evaluate.train_router,
    "voice evaluate": voice.validate_voice_system,
    "voice compare": voice.compare_voices,
}
GROUP_DESCRIPTIONS = {
    "corpus": "Check, list or transform a speech corpus.",
    "enroll": "Enrol, renew or revoke a participant.",
    "server": "Check or run the server, which coordinates training.",
    "site": "Operate a site, which trains on one agency's speech.",
    "admin": "Check an admin's kit, or open the NVFlare console.",
    "job": "Prepare a job for the NVFlare console.",
    "lm": "Build an n-gram language model.",
    "route": "Train a router, which picks a recogniser for each recording.",
    "voice": "Compare voices, with validated likelihood ratios.",
}
_ANALYST_MODULES = """anyascii bs4 ctranslate2 faster_whisper kaldi_native_fbank onnxruntime pypdf simplemma
    sklearn threadpoolctl"""
EXTRA_BY_MODULE = {"ctc_beam_decoder": "lm"} | dict.fromkeys(_ANALYST_MODULES.split(), "analyst")


def _flatten_parameters(function: Any) -> Iterator[Parameter]:
    """Yield the parameters of `function`, with each dataclass parameter replaced by its fields."""
    for parameter in signature(function).parameters.values():
        if is_dataclass(parameter.annotation):
            yield from _flatten_parameters(parameter.annotation)
        else:
            yield parameter.replace(kind=Parameter.KEYWORD_ONLY)


def _bind_parameters(function: Any, /, **values: Any) -> partial[Any]:
    """Bind `function` to the parsed `values` of its flattened parameters."""
    arguments = {
        name: _bind_parameters(item.annotation, **values)() if is_dataclass(item.annotation) else values[name]
        for name, item in signature(function).parameters.items()
    }
    return partial(function, **arguments)


def _create_callback(command: Callable[..., None]) -> Callable[..., Any]:
    # The callback only binds the command. Typer would turn a broken pipe inside it into exit status 1.
    def bind_command(**values: Any) -> Any:
        return _bind_parameters(command, **values)

    vars(bind_command)["__signature__"] = Signature(list(_flatten_parameters(command)))
    bind_command.__doc__ = command.__doc__
    return bind_command


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(f"fedasr {version('fedasr')}")
        raise typer.Exit


def _describe_program(
    _: Annotated[bool, declare_option("--version", "Print the version.", callback=_print_version)] = False,
) -> None:
    """Train one speech recogniser across sites that do not share their speech, and use it on recordings.

    `fedasr demo` runs a whole federation on this machine. `fedasr COMMAND --help` describes a command.
    """


def parse_command(argv: Sequence[str]) -> partial[None]:
    """Return the command that `argv` names, bound to its arguments. Raise `UserError` on a usage error."""
    settings = {"help_option_names": ["--help", "-h"], "max_content_width": 110}
    app = typer.Typer(
        callback=_describe_program, add_completion=False, rich_markup_mode=None, context_settings=settings
    )
    groups = {name: typer.Typer() for name in GROUP_DESCRIPTIONS}
    for name, description in GROUP_DESCRIPTIONS.items():
        app.add_typer(groups[name], name=name, description=description)
    for path, command in COMMANDS.items():
        group_name, _, name = path.rpartition(" ")
        groups.get(group_name, app).command(name)(_create_callback(command))
    root = typer.main.get_group(app)
    root.commands = {name: root.commands[name] for name, *_ in map(str.split, COMMANDS)}  # Restore the order.
    try:
        return root.invoke(root.make_context("fedasr", expand_codec_values(argv)))
    except typer.Exit as request:  # After --help or --version.
        raise SystemExit(request.exit_code) from None
    except typer.TyperException as error:
        command_path = context.command_path if (context := getattr(error, "ctx", None)) else "fedasr COMMAND"
        message = error.format_message().replace("Value error, ", "")
        raise UserError(f"{message}\nSee `{command_path} --help`.") from None


def main(argv: list[str] | None = None) -> int:
    """Run the command in `argv` (default: the process's arguments), and return its exit status."""
    configure_torch_environment()
    if isinstance(sys.stdout, io.TextIOWrapper):  # Under cron the locale's encoding may be ASCII.
        sys.stdout.reconfigure(encoding="utf-8", errors=sys.stdout.errors)
    try:
        parse_command(sys.argv[1:] if argv is None else argv)()
    except (UserError, RunError) as error:
        print(*map(escape_unprintable, f"fedasr: {error}".split("\n")), sep="\n", file=sys.stderr)
        return 2 if isinstance(error, UserError) else 1
    except ModuleNotFoundError as error:
        if not (extra := EXTRA_BY_MODULE.get(error.name or "")):
            raise
        print(
            f"fedasr: this needs the `{extra}` extra, which is not installed. Run "
            f'`pip install ".[{extra}]"` in a checkout, or `pip install "FILE.whl[{extra}]"` with the wheel.',
            file=sys.stderr,
        )
        return 2
    except BrokenPipeError:  # For example, when piped into `head`.
        return 141
    except OSError as error:
        print(f"fedasr: {error.filename or 'error'}: {error.strerror or error}.", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("fedasr: interrupted.", file=sys.stderr)
        return 130
    return 0
