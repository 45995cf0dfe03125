"""A Kaldi data directory: wav.scp and text, and optional tables such as segments and utt2spk."""

import re
from collections.abc import Iterator
from pathlib import Path

from fl_app.corpus.file_index import FileIndex
from fl_app.corpus.layouts.pipe_commands import parse_pipe_command
from fl_app.corpus.record_readers import read_key_value_lines
from fl_app.corpus.timestamps import InvalidRowError, parse_channel, parse_segment
from fl_app.corpus.utterance import Utterance
from fl_app.errors import UserError

_OPTIONAL_TABLES = ("reco2file_and_channel", "segments", "utt2spk", "spk2gender", "spk2age")


def find_manifests(files: FileIndex) -> list[Path]:
    """Return each `text` file that is next to a wav.scp. If none exists, return the expected paths."""
    paths = files.find_files(".scp", name_pattern=r"wav\.scp")
    paths += files.find_files("", name_pattern="text") if files.input_file else []
    parents = {path.parent for path in paths if files.find_child(path.parent, "wav.scp")}
    # Recipes leave copies in directories such as split4/1/, and directories without transcripts.
    parents = {path for path in parents if not re.search(r"(^|/)split\d+\w*/", files.get_relative_name(path))}
    manifests = sorted(filter(None, (files.find_child(path, "text", "text.txt") for path in parents)))
    return manifests or [path / "text" for path in sorted(parents)]


def read_manifest(files: FileIndex, manifest: Path) -> Iterator[Utterance]:
    """Yield a row for each line of `text`, then an invalid row for each utterance that it omits."""
    directory = manifest.parent
    if not manifest.exists():
        raise UserError(f"{directory}: expected `text` next to wav.scp, found none. Add the transcripts.")
    channels, segments, speakers, genders, ages = (
        {key: value for _, key, value in read_key_value_lines(files, files.find_child(directory, name))}
        for name in _OPTIONAL_TABLES
    )
    scp = files.find_child(directory, "wav.scp") or directory
    entries = read_key_value_lines(files, scp)
    recordings = {key: _parse_scp_entry(files, scp, line, value) for line, key, value in entries}
    untranscribed = dict.fromkeys(segments or recordings)
    for line, key, text in read_key_value_lines(files, manifest):
        untranscribed.pop(key, None)
        speaker = speakers.get(key, "")
        # By Kaldi's convention, an unknown speaker's id is the utterance id.
        metadata = ("" if speaker == key else speaker, genders.get(speaker, ""), ages.get(speaker, ""))
        row = Utterance(key, "", text, *metadata, line=line)
        fields = segments.get(key, "").split() if segments else [key, "0", "-1"]
        name, start, end, segment_channel, *_ = [*fields, "", "", "", ""]
        if name not in recordings:
            table = "wav.scp" if name else "segments"
            yield row._replace(error=f"expected {name or key} in {table}, found no such line.")
            continue
        path, channel, error = recordings[name]
        if channel is None and segment_channel:
            channel = parse_channel(segment_channel, first_channel=0)
        elif channel is None and name in channels:
            channel = parse_channel(channels[name].rpartition(" ")[2])
        row = row._replace(path=path, error=error)
        yield parse_segment(row, start, None if re.fullmatch(r"-1(\.0*)?", end) else end, channel)
    for key in untranscribed:
        yield Utterance(key, error=f"expected a transcript of {key}, found no such line.")


def _parse_scp_entry(files: FileIndex, scp: Path, line: int, value: str) -> tuple[str, int | None, str]:
    """Return the recording's path, its channel and an error message."""
    try:
        name, channel = parse_pipe_command(value) if value.endswith("|") else (value.strip("\"'"), None)
        if re.search(r"\.ark:\d+$", name):
            raise InvalidRowError("expected a recording, found an offset in a Kaldi archive. Extract it.")
    except InvalidRowError as error:
        return "", None, f"{scp.name}, line {line}: {error}"
    return files.resolve_recording(name, scp.parent), channel, ""
