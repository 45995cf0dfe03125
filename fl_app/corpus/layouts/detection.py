"""Detects the layout of a corpus, and resolves conflicts between layouts."""

from collections import Counter
from pathlib import Path

from fl_app.common.tables import build_missing_header_error
from fl_app.corpus.file_index import FileIndex
from fl_app.corpus.layouts import LAYOUTS, SIDECAR_LAYOUTS, huggingface, ljspeech, table
from fl_app.corpus.record_readers import REQUIRED_COLUMNS, SHEET_SUFFIXES
from fl_app.errors import UserError


def detect_layouts(files: FileIndex, requested: str | None) -> dict[str, list[Path]]:
    """Return the manifests by layout. Only sidecar layouts can be mixed. `requested` forces one layout."""
    corpus_path = files.input_file or files.root
    if requested == "huggingface" and not huggingface.find_manifests(files):
        requested = "table"  # The `audiofolder` format.
    if not requested and (tables := table.find_metadata_tables(files)):
        return {"ljspeech" if all(ljspeech.is_manifest(files, path) for path in tables) else "table": tables}
    names = [requested] if requested else LAYOUTS
    manifests = {name: paths for name in names if (paths := LAYOUTS[name].find_manifests(files))}
    if not requested:
        _drop_redundant_manifests(files, manifests)
    if not manifests:
        if requested in (None, "table") and (sheets := files.find_files(*SHEET_SUFFIXES)):
            raise build_missing_header_error(sheets[0], REQUIRED_COLUMNS)
        expected = f"the files of the layout {requested}" if requested else f"a corpus ({', '.join(LAYOUTS)})"
        raise UserError(
            f"{corpus_path}: expected {expected}, found none. Unpack any archives, or add a metadata.csv "
            "with the columns file_name and text."
        )
    if manifests.keys() <= SIDECAR_LAYOUTS.keys():
        transcript_counts = _count_transcripts(files, manifests)
        _report_untranscribed_recordings(files, transcript_counts)
        if all(count == 1 for recording, count in transcript_counts.items() if recording):
            return manifests
    if len(manifests) > 1:
        options = (f"{name} ({files.get_relative_name(paths[0])})" for name, paths in manifests.items())
        raise UserError(
            f"{corpus_path}: can be read as {' or as '.join(options)}. "
            "Choose with --layout, or `layout` in site.yaml."
        )
    return manifests


def _count_transcripts(files: FileIndex, manifests: dict[str, list[Path]]) -> Counter[str | None]:
    """Count the sidecar transcripts of each recording. The key None counts those without a recording."""
    pairs = ((SIDECAR_LAYOUTS[name], path) for name, paths in manifests.items() for path in paths)
    return Counter(layout.find_recording(files, path) for layout, path in pairs)


def _drop_redundant_manifests(files: FileIndex, manifests: dict[str, list[Path]]) -> None:
    if "common-voice" in manifests:
        manifests.pop("table", None)
    if "table" in manifests and all(path.stem.lower() == "metadata" for path in manifests["table"]):
        manifests.pop("txt", None)  # `corpus cut` writes both.
    if len(manifests) > 1:
        manifests.pop("ljspeech", None)
    # An .eaf or .ass file is often stored next to its export, which then takes precedence.
    for name in ("ass", "eaf"):
        others = {other: paths for other, paths in manifests.items() if other != name}
        if name not in manifests or not others:
            continue
        if others.keys() <= SIDECAR_LAYOUTS.keys():
            transcribed = {None, *_count_transcripts(files, others)}
            find_recording = SIDECAR_LAYOUTS[name].find_recording
            if paths := [path for path in manifests[name] if find_recording(files, path) not in transcribed]:
                manifests[name] = paths
                continue
        del manifests[name]


def _report_untranscribed_recordings(files: FileIndex, transcript_counts: Counter[str | None]) -> None:
    stems = {path.rpartition(".")[0] for path in transcript_counts if path}
    groups = () if files.input_file else files.get_recordings_by_stem(files.root, recursive=True).values()
    if paths := [path for group in groups for path in group if path.rpartition(".")[0] not in stems]:
        files.notes.append(f"Recordings without a transcript: {len(paths)}, first {min(paths)}.")
