"""Option groups of the commands that run a recogniser, and the transcription of a batch of files."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from fl_app.cli.corpus_options import declare_language
from fl_app.cli.lm import LmOptions
from fl_app.cli.parameters import check_exclusive, declare_argument, declare_option
from fl_app.cli.terminal import print_message
from fl_app.errors import RunError, UserError

if TYPE_CHECKING:
    from fl_app.recognition import Transcript
    from fl_app.recognition.recogniser import Recogniser
    from fl_app.recognition.transcripts import Status

RouterOption = Annotated[Path | None, declare_option("--router DIR", "A router from `fedasr route fit`.")]


@dataclass(frozen=True, kw_only=True)
class RecogniserOptions:
    """The models to run, and how they decode."""

    models: Annotated[
        tuple[str, ...], declare_option("--model MODEL", "CTC or Whisper model: directory or hub id.")
    ] = ()
    no_repeats: Annotated[bool, declare_option("--no-repeats", "Whisper: repeat no token trigram.")] = False
    fp32: Annotated[bool, declare_option("--fp32", "On a CPU, use fp32, not bf16 or int8. Slower.")] = False
    lm_options: LmOptions
    no_lm: Annotated[bool, declare_option("--no-lm", "Ignore the model's own language_model/.")] = False


@dataclass(frozen=True, kw_only=True)
class BatchOptions:
    """The recordings to transcribe, the recogniser, and the transcript cache."""

    paths: Annotated[list[str], declare_argument("PATH", "Audio or video files, or directories of them.")]
    recogniser_options: RecogniserOptions
    router: RouterOption = None
    language: Annotated[str | None, declare_language("Spoken language, e.g. de (default: detected).")] = None
    cache_directory: Annotated[
        Path | None, declare_option("--cache DIR", "Encrypted cache (default: ~/.cache/fedasr/heard).")
    ] = None
    no_cache: Annotated[bool, declare_option("--no-cache", "Cache nothing; a batch cannot resume.")] = False


def open_recognisers(
    options: RecogniserOptions, router: Path | None, language: str | None = None, *, to_compare: bool = False
) -> list["Recogniser"]:
    """Open each model, then any `router`. With `to_compare`, the router need not know every model."""
    from fl_app.recognition import Options, open_recogniser

    lm_options = options.lm_options
    if not (options.models or router):
        raise UserError("Name a recogniser with --model, such as a directory from `fedasr site export`.")
    check_exclusive({"--lm": lm_options.lm_path, "--no-lm": options.no_lm})
    settings = Options(
        lm=lm_options.lm_path,
        use_bundled_lm=not options.no_lm,
        beam=lm_options.to_beam_settings(),
        language=language,
        no_repeats=options.no_repeats,
        fp32=options.fp32,
    )
    recognisers = [open_recogniser(model, settings) for model in dict.fromkeys(options.models)]
    if router:
        from fl_app.routing.router import open_router

        recognisers.append(open_router(router, settings, recognisers, allow_unknown_models=to_compare))
    has_lm = any(recogniser.lm_hash for recogniser in recognisers)
    if lm_options.lm_path and not has_lm:
        raise UserError("--lm works with CTC models, and none is in use. Remove --lm.")
    lm_options.check_beam_options(has_lm=has_lm)
    return recognisers


class RecordingBatch:
    """The recordings that `options` names. Iteration transcribes them, with a progress bar."""

    def __init__(self, options: BatchOptions) -> None:
        from fl_app.recognition.discovery import find_recordings

        check_exclusive({"--cache": options.cache_directory, "--no-cache": options.no_cache})
        if len(options.recogniser_options.models) > 1 and not options.router:
            raise UserError("Expected one --model. To choose among several, use `fedasr route fit`.")
        self._options = options
        self._statuses: list[Status] = []
        self.files, self.skipped_files = find_recordings(options.paths)
        for path, reason in self.skipped_files.items():
            print_message(f"Skipped {path}: {reason}.")
        if not self.files:
            raise UserError(f"{', '.join(options.paths)}: expected audio or video files, found none.")

    def __iter__(self) -> Iterator["Transcript"]:
        from tqdm import tqdm

        from fl_app.audio.decoding import read_header_duration
        from fl_app.recognition import transcribe
        from fl_app.recognition.recogniser import get_cache_directory

        options = self._options
        cache = None if options.no_cache else options.cache_directory or get_cache_directory() / "heard"
        recogniser = open_recognisers(options.recogniser_options, options.router, options.language)[-1]
        bar_format = "{percentage:3.0f}%|{bar}| {n:.1f}/{total} files [{elapsed}<{remaining}]"
        get_duration_s = functools.lru_cache(1)(read_header_duration)
        with tqdm(total=len(self.files), bar_format=bar_format, disable=None, leave=False, miniters=0) as bar:

            def update_bar(partial: "Transcript") -> None:
                if not bar.disable and (duration_s := get_duration_s(partial.path)):
                    fraction = min(partial.segments[-1].end / duration_s, 1)
                    bar.update(max(len(self._statuses) + fraction - bar.n, 0))

            for transcript in transcribe(self.files, recogniser, cache=cache, progress=update_bar):
                self._statuses.append(transcript.status)
                if transcript.error:
                    print_message(transcript.error)
                yield transcript
                bar.update(len(self._statuses) - bar.n)

    def check_all_transcribed(self) -> None:
        """Raise the error that makes the command exit with the result of `get_exit_status`."""
        from fl_app.recognition import get_exit_status

        if exit_status := get_exit_status(self._statuses):
            failure_count = len(self._statuses) - self._statuses.count("transcribed")
            message = f"{failure_count:,} of {len(self.files):,} files could not be read, or not in full."
            raise RunError(message) if exit_status == 1 else UserError(message)
