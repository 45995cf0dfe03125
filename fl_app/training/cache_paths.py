"""The layout of the feature cache: ROOT/prefix/corpus/shard/clip. Imports no torch, for use by retention."""

import hashlib
from pathlib import Path

FORMAT = 1


def get_prefix_directory(root: Path, prefix_hash: str, decoder_version: str) -> Path:
    """Return the directory of one frozen prefix. Another audio decoder may give other samples."""
    return root / f"features-v{FORMAT}-{prefix_hash[:32]}-av{decoder_version}"


def list_prefix_directories(root: Path) -> list[Path]:
    """Return the prefix directories, least recently used first."""
    return sorted(root.glob("features-v*-*-av*"), key=lambda directory: directory.stat().st_mtime)


def get_corpus_key(corpus: Path) -> str:
    """Return the name of a corpus's subdirectory, by which its features can be erased once it is deleted."""
    return hashlib.sha256(bytes(corpus)).hexdigest()[:16]
