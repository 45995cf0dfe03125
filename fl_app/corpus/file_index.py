"""Looks up the files of a corpus, including paths written on Windows or on another machine.

Recording paths are strings, because pathlib would dominate the run time on a large corpus.
"""

# ruff: noqa: PTH112, PTH113, PTH118, PTH119, PTH120, PTH122, PTH208

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from fl_app.audio.containers import RAW_FORMATS
from fl_app.common.text_files import escape_surrogates, read_head, read_lines
from fl_app.corpus.utterance import Part

# In order of preference among files with the same stem: lossless audio, lossy audio, video.
_EXTENSIONS = """wav wave flac sph nist aiff aif aifc au snd caf w64 rf64 wv ape shn tta voc opus ogg oga spx
mp3 mp2 m4a m4b aac ac3 wma amr awb gsm 3ga al ul dss ds2 ra mka weba mp4 m4v mkv webm mov avi wmv asf flv
mpg mpeg ts mts m2ts vob ogv 3gp 3g2 mxf rm dav"""
_MEDIA_SUFFIXES = dict.fromkeys([*(f".{extension}" for extension in _EXTENSIONS.split()), *RAW_FORMATS])
_MEDIA_RANKS = {suffix: rank for rank, suffix in enumerate(_MEDIA_SUFFIXES)}
_IGNORED_PREFIXES = (".", "~$", "__MACOSX", "$RECYCLE.BIN", "@eaDir")
_IGNORED_NAMES = ("lost+found", "System Volume Information")
_PARTS: dict[str, Part] = {"train": "train", "training": "train"}
_PARTS |= dict.fromkeys(("dev", "devel", "development", "val", "valid", "validation"), "dev")
_PARTS |= dict.fromkeys(("test", "testing", "tst", "eval", "evaluation"), "test")
_MAX_CANDIDATES = 100


def parse_part_name(name: str) -> Part:
    """Return the part in a name such as `train-clean-100/x`, `an4_test` or `Test set`; not `driving test`."""
    words = re.split(r"[-_./\d]| ?(?:set|data)\b", name.lower())
    return next((_PARTS[word.strip()] for word in reversed(words) if word.strip() in _PARTS), "")


def is_media(name: str) -> bool:
    """Return whether the file name has an audio or video extension."""
    return name[name.rfind(".") :].lower() in _MEDIA_RANKS


def strip_media_suffix(name: str) -> str:
    """Remove an audio or video extension from `name`, and keep any other."""
    return os.path.splitext(name)[0] if is_media(name) else name


class FileIndex:
    """Cached directory listings of one corpus. `path` is absolute: a directory, a manifest or a recording."""

    def __init__(self, path: Path, encoding: str | None = None, language: str | None = None) -> None:
        self.input_file = None if path.is_dir() else path
        self.root = path.parent if self.input_file else path
        self.encoding, self.language = encoding, language
        self.notes: list[str] = []
        self.manifest_errors: dict[Path, str] = {}  # Detected while searching for manifests.
        self._root_prefix = os.path.join(self.root, "")
        self._relocations: dict[tuple[str, Path], Path | None] = {}
        self._original_directories: dict[Path | None, str] = {}
        self._listings: dict[Path, dict[str, str]] = {}
        self._recordings: dict[tuple[Path, bool], dict[str, list[str]]] = {}

    def read_lines(self, path: Path | None) -> Iterator[tuple[int, str]]:
        """Yield the number and the stripped text of each non-empty line. None counts as an empty file."""
        lines = enumerate(map(str.strip, read_lines(path, self.encoding) if path else ()), 1)
        return ((number, line) for number, line in lines if line)

    def read_head(self, path: Path) -> str:
        """Return the start of a text file, for format detection."""
        return read_head(path, self.encoding)

    def get_relative_name(self, path: str | Path) -> str:
        """Return `path` relative to the corpus root."""
        name = str(path).removeprefix(self._root_prefix)
        return escape_surrogates(name if name != str(path) else os.path.relpath(path, self.root))

    def find_files(self, *suffixes: str, name_pattern: str = ".*") -> list[Path]:
        """Return the non-media files with one of `suffixes` whose lower-case name matches `name_pattern`."""
        matches = re.compile(name_pattern).fullmatch
        paths = (path for suffix in suffixes for path in self._paths_by_suffix.get(suffix, ()))
        return [Path(path) for path in sorted(paths) if matches(os.path.basename(path).lower())]

    def find_child(self, directory: Path, *names: str) -> Path | None:
        """Return the first of `names` that exists in `directory`, ignoring case."""
        if directory not in self._listings:
            entries = os.listdir(directory) if directory.is_dir() else ()
            self._listings[directory] = {name.lower(): name for name in entries if not is_media(name)}
        listing = self._listings[directory]
        return next((directory / listing[name.lower()] for name in names if name.lower() in listing), None)

    def find_recording(self, directory: Path, stem: str) -> str | None:
        """Return the recording in `directory` that is named `stem`, with any media extension."""
        paths = self.get_recordings_by_stem(directory, recursive=False).get(_fold_name(stem), [])
        return min(paths, key=lambda path: (_get_stem(path) != stem, _get_media_rank(path)), default=None)

    def get_recordings_by_stem(self, directory: Path, *, recursive: bool) -> dict[str, list[str]]:
        """Return the paths of the recordings in `directory`, keyed by lower-case stem."""
        if (directory, recursive) not in self._recordings:
            by_stem = self._recordings[directory, recursive] = {}
            for entry in _walk_files(str(directory), recursive):
                if is_media(entry.name):
                    by_stem.setdefault(_fold_name(_get_stem(entry.name)), []).append(entry.path)
        return self._recordings[directory, recursive]

    def resolve_recording(self, name: str, directory: Path) -> str:
        """Return the recording that a manifest in `directory` calls `name`, or else its expected path."""
        name = name.replace("\\", "/")
        expected = os.path.normpath(os.path.join(directory, name))
        if os.path.isfile(expected):
            return expected
        stem = strip_media_suffix(os.path.basename(name))
        if re.match(r"/|[A-Za-z]:/", name):
            relocated = self._find_relocated_directory(os.path.dirname(name), directory)
            return (relocated and self.find_recording(relocated, stem)) or expected
        parent = Path(os.path.dirname(expected))
        path = self.find_recording(parent, stem) or self._find_by_path_suffix(name, directory)
        if not path and "/" in name and not parent.is_dir():
            # Recipes write paths relative to their working directory, an ancestor of the manifest's.
            candidates = (os.path.normpath(os.path.join(base, name)) for base in directory.parents)
            path = next(filter(os.path.isfile, candidates), None)
        return path or expected

    def _find_relocated_directory(self, original: str, directory: Path) -> Path | None:
        """Return a nearby directory whose path ends like `original`, unless another original maps to it."""
        if (original, directory) not in self._relocations:
            components, top = original.split("/"), self.root.parent.parent
            bases = [directory, *(parent for parent in directory.parents if parent.is_relative_to(top))]
            paths = (base.joinpath(*components[i:]) for i in range(1, len(components)) for base in bases)
            path = next(filter(Path.is_dir, paths), None)
            is_first = self._original_directories.setdefault(path, original) == original
            self._relocations[original, directory] = path if is_first else None
        return self._relocations[original, directory]

    def _find_by_path_suffix(self, name: str, directory: Path) -> str | None:
        """Return the only recording below `directory` that ends in `name`, ignoring case and extension."""
        key = _fold_name(strip_media_suffix(os.path.normpath(name)))
        candidates = self.get_recordings_by_stem(directory, recursive=True).get(os.path.basename(key), [])
        if len(candidates) > _MAX_CANDIDATES:
            return None
        paths = [path for path in candidates if _fold_name(strip_media_suffix(path)).endswith(f"/{key}")]
        return min(paths, key=_get_media_rank) if len(set(map(strip_media_suffix, paths))) == 1 else None

    @cached_property
    def _paths_by_suffix(self) -> dict[str, list[str]]:
        if self.input_file and not is_media(self.input_file.name):
            paths = [str(self.input_file)]
        else:
            prefix = f"{self.input_file.stem.lower()}." if self.input_file else ""
            paths = [
                entry.path
                for entry in _walk_files(str(self.root), recursive=not self.input_file)
                if not is_media(entry.name) and entry.name.lower().startswith(prefix) and entry.is_file()
            ]
        by_suffix = defaultdict(list)
        for path in paths:
            by_suffix[os.path.splitext(path.lower().removesuffix(".gz"))[1]].append(path)
        return by_suffix


def _fold_name(name: str) -> str:
    return unicodedata.normalize("NFC", name).lower()  # macOS stores file names in decomposed form.


def _get_stem(path: str) -> str:
    return os.path.splitext(os.path.basename(path))[0]


def _get_media_rank(path: str) -> int:
    return _MEDIA_RANKS[os.path.splitext(path)[1].lower()]


def _walk_files(directory: str, recursive: bool, parents: tuple[str, ...] = ()) -> Iterator[os.DirEntry[str]]:
    """Follow symbolic links to directories, except those to one of `parents`, which would loop."""
    if not os.path.isdir(directory) or (real_path := os.path.realpath(directory)) in parents:
        return
    with os.scandir(directory) as entries:
        for entry in entries:
            if entry.name.startswith(_IGNORED_PREFIXES) or entry.name in _IGNORED_NAMES:
                continue
            if not entry.is_dir():
                yield entry
            elif recursive:
                yield from _walk_files(entry.path, recursive, (*parents, real_path))
