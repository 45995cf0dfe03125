"""`fedasr transcribe`."""

import json
import os
import re
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from fl_app.cli.parameters import declare_option
from fl_app.cli.recogniser_options import BatchOptions, RecordingBatch
from fl_app.cli.terminal import print_message, print_output
from fl_app.common.files import write_text
from fl_app.errors import RunError, UserError

if TYPE_CHECKING:
    from fl_app.recognition import Transcript

# An output file that has no words, and so no manual corrections to preserve.
_PLACEHOLDER = re.compile(
    rb"(WEBVTT\n\n|1\n)?([\d:.,]+ --> [\d:.,]+\n)?(\[(not transcribed: .*|no speech)\])?\n*"
    rb'|\{"format": 1, "path": ".*", "status": "not_transcribed", "error": ".*"\}\n'
)


def transcribe_files(
    options: BatchOptions,
    requested_formats: Annotated[
        tuple[Literal["text", "json", "srt", "vtt"], ...],
        declare_option("--format", "Output format; repeatable (default: text).", case_sensitive=False),
    ] = (),
    as_json: Annotated[bool, declare_option("--json", "Same as --format json: one line a file.")] = False,
    output_directory: Annotated[
        Path | None, declare_option("--out DIR", "Write one file for each recording and format.")
    ] = None,
    overwrite: Annotated[bool, declare_option("--overwrite", "Replace files in DIR that differ.")] = False,
) -> None:
    """Transcribe audio or video files of any length."""
    batch = RecordingBatch(options)
    formats = list(dict.fromkeys([*requested_formats, *["json"] * as_json])) or ["text"]
    if output_directory:
        _write_transcripts(batch, formats, output_directory, overwrite)
    elif len(formats) > 1 or (len(batch.files) > 1 and formats[0] in ("srt", "vtt")):
        raise UserError("Several formats, or subtitles for several files, need a directory. Add --out DIR.")
    else:
        for transcript in batch:
            if formats == ["text"] and len(batch.files) > 1:
                print_output(f"==> {transcript.path} <==")
            print_output(_render_transcript(transcript, formats[0]).removesuffix("\n"))
    batch.check_all_transcribed()


def _write_transcripts(batch: RecordingBatch, formats: list[str], directory: Path, overwrite: bool) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    stems, written_count, conflict_count = _choose_output_stems(batch.files), 0, 0
    for transcript in batch:
        for format_name in formats:
            path = directory / f"{stems[transcript.path]}.{'txt' if format_name == 'text' else format_name}"
            text = _render_transcript(transcript, format_name)
            if not path.exists() or overwrite or _PLACEHOLDER.fullmatch(path.read_bytes()):
                write_text(path, text)
            elif path.read_bytes() != text.encode():  # The user may have corrected it.
                print_message(f"{path}: already exists with other content, and was not overwritten.")
                conflict_count += 1
                continue
            written_count += 1
    print(f"{directory}: {written_count:,} files.")
    if conflict_count:
        raise RunError(f"{conflict_count:,} files were not written. Use another --out, or add --overwrite.")


def _choose_output_stems(files: list[str]) -> dict[str, str]:
    """Map each file to its path below the common directory. The extension stays if two would collide."""
    absolute_paths = [Path(os.path.abspath(file)) for file in files]  # noqa: PTH100
    root = os.path.commonpath([path.parent for path in absolute_paths])
    paths = [path.relative_to(root) for path in absolute_paths]
    counts = Counter(str(name).lower() for path in paths for name in {path, path.with_suffix("")})
    return {
        file: str(path if counts[str(path.with_suffix("")).lower()] > 1 else path.with_suffix(""))
        for file, path in zip(files, paths, strict=True)
    }


def _render_transcript(transcript: "Transcript", format_name: str) -> str:
    from fl_app.recognition.subtitles import render_srt, render_text, render_vtt

    if format_name == "json":
        return json.dumps(transcript.as_json()) + "\n"
    return {"text": render_text, "srt": render_srt, "vtt": render_vtt}[format_name](transcript)
