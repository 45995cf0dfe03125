"""The registry of corpus layouts. Their names are the values of `layout` and `--layout`.

To add a layout, write a module with `find_manifests` and `read_manifest` (stm.py is a short example), and
register it in `LAYOUTS`. A format with one transcript file for each recording needs only `read_cues`, and is
registered in `SIDECAR_LAYOUTS`. A reader yields an invalid row with `error` set, and raises `UserError` if
the whole manifest is unreadable. `Corpus` fills in `manifest`, and a default `id` and `part`.
"""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from fl_app.corpus.file_index import FileIndex
from fl_app.corpus.layouts import (
    common_voice,
    elan,
    huggingface,
    kaldi,
    lhotse,
    librispeech,
    ljspeech,
    nemo,
    plain_text,
    sphinx,
    spoken_wikipedia,
    stm,
    substation,
    subtitles,
    table,
    textgrid,
    voxforge,
)
from fl_app.corpus.layouts.sidecar import SidecarLayout
from fl_app.corpus.record_readers import SHEET_SUFFIXES
from fl_app.corpus.utterance import Utterance


class Layout(NamedTuple):
    """The reader of one layout. `find_manifests` runs on every corpus, and returns [] for other layouts."""

    find_manifests: Callable[[FileIndex], list[Path]]
    read_manifest: Callable[[FileIndex, Path], Iterator[Utterance]]
    has_small_manifests: bool = False  # If so, one unreadable manifest among several is only an invalid row.
    can_repeat_rows: bool = True  # If so, large manifests are deduplicated against each other.


SIDECAR_LAYOUTS = {
    "txt": SidecarLayout((".txt", ".lab"), plain_text.read_cues),
    "srt": SidecarLayout((".srt",), subtitles.read_cues),
    "vtt": SidecarLayout((".vtt",), subtitles.read_cues),
    "subtitle-csv": SidecarLayout(SHEET_SUFFIXES, subtitles.read_table_cues, subtitles.is_cue_table),
    "textgrid": SidecarLayout((".textgrid",), textgrid.read_cues),
    "eaf": SidecarLayout((".eaf",), elan.read_cues, find_recording=elan.find_recording),
    "ass": SidecarLayout((".ass", ".ssa"), substation.read_cues),
}
LAYOUTS: dict[str, Layout | SidecarLayout] = {
    "table": Layout(table.find_manifests, table.read_manifest),
    "librispeech": Layout(librispeech.find_manifests, librispeech.read_manifest, has_small_manifests=True),
    "mls": Layout(librispeech.find_mls_manifests, librispeech.read_mls_manifest),
    "common-voice": Layout(common_voice.find_manifests, common_voice.read_manifest, can_repeat_rows=False),
    "kaldi": Layout(kaldi.find_manifests, kaldi.read_manifest),
    "stm": Layout(stm.find_manifests, stm.read_manifest, has_small_manifests=True),
    "sphinx": Layout(sphinx.find_manifests, sphinx.read_manifest),
    "voxforge": Layout(voxforge.find_manifests, voxforge.read_manifest, has_small_manifests=True),
    "spoken-wikipedia": Layout(
        spoken_wikipedia.find_manifests, spoken_wikipedia.read_manifest, has_small_manifests=True
    ),
    "nemo": Layout(nemo.find_manifests, nemo.read_manifest),
    "lhotse": Layout(lhotse.find_manifests, lhotse.read_manifest),
    "ljspeech": Layout(ljspeech.find_manifests, ljspeech.read_manifest),
    "huggingface": Layout(huggingface.find_manifests, huggingface.read_manifest),
    **SIDECAR_LAYOUTS,
}
