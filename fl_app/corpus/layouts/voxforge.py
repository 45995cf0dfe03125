"""VoxForge: a directory for each submission, with etc/PROMPTS, etc/README and wav/ or flac/."""

from collections.abc import Iterator
from pathlib import Path

from fl_app.corpus.file_index import FileIndex
from fl_app.corpus.record_readers import read_key_value_lines
from fl_app.corpus.utterance import Utterance


def find_manifests(files: FileIndex) -> list[Path]:
    """Return one prompts file for each submission, preferably prompts-original."""
    paths = files.find_files("", ".txt", name_pattern=r"prompts(-original|\.txt)?")
    parents = dict.fromkeys(path.parent for path in paths if path.parent.name.lower() == "etc")
    return [files.find_child(path, "prompts-original", "PROMPTS", "prompts.txt") or path for path in parents]


def read_manifest(files: FileIndex, manifest: Path) -> Iterator[Utterance]:
    """Yield a row for each prompt. Each anonymous submission counts as a separate speaker."""
    submission, readme = manifest.parent.parent, files.find_child(manifest.parent, "README", "README.txt")
    pairs = (line.partition(":") for line in (files.read_head(readme) if readme else "").splitlines())
    # "Please Select" is the default value of the submission form.
    form = {key.strip().lower(): text.strip(" ;[]") for key, _, text in pairs if "select" not in text.lower()}
    speaker = form.get("user name") or submission.name.partition("-")[0]
    speaker = submission.name if speaker.lower() == "anonymous" else speaker
    gender, age, accent = (form.get(key, "") for key in ("gender", "age range", "pronunciation dialect"))
    for line, key, text in read_key_value_lines(files, manifest):
        stem = key.rpartition("/")[2]
        candidates = (files.find_recording(submission / name, stem) for name in ("wav", "flac"))
        key = f"{submission.name}/{stem}"
        path = next(filter(None, candidates), f"{submission}/wav/{stem}.wav")
        yield Utterance(key, path, text, speaker, gender, age, accent, speech_type="read", line=line)
