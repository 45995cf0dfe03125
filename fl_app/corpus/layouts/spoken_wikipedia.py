"""The Spoken Wikipedia Corpora: a directory for each article, with word alignments in aligned.swc."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError, fromstring

from fl_app.corpus.file_index import FileIndex
from fl_app.corpus.record_readers import read_document
from fl_app.corpus.timestamps import TimedText, join_words, set_segment
from fl_app.corpus.utterance import Utterance
from fl_app.errors import UserError

_MIN_PHRASE_S = 1  # Shorter runs are spurious matches between words that failed to align.


def find_manifests(files: FileIndex) -> list[Path]:
    """Return the aligned.swc of each article."""
    return files.find_files(".swc", name_pattern=r"aligned\.swc")


def read_manifest(files: FileIndex, manifest: Path) -> Iterator[Utterance]:
    """Yield each run of aligned words that is within one sentence and one recording."""
    directory = manifest.parent
    try:
        elements = fromstring(read_document(files, manifest)).iter()
        sentences = [list(_read_words(item)) for item in elements if item.tag in ("s", "sectiontitle")]
        recordings = _read_recordings(files, directory)
    except (ParseError, ValueError, LookupError, TypeError, OverflowError) as error:
        raise UserError(f"{directory}: cannot read aligned.swc and info.json ({error}).") from None
    metadata, article = files.read_head(directory / "audiometa.txt"), files.get_relative_name(directory)
    speaker, gender = (
        match[1].strip() if (match := re.search(rf"(?im)\b(?:{key})[ \t]*=(.*)", metadata)) else ""
        for key in ("user_name|sprecher", "gender|geschlecht")
    )
    for start_s, end_s, text in (phrase for words in sentences for phrase in join_words(words)):
        # The time axis continues from one recording to the next.
        started = [(offset_s, path) for offset_s, path in recordings if offset_s <= start_s]
        spans_two_files = any(start_s < offset_s < end_s for offset_s, _ in recordings)
        if started and not spans_two_files and end_s - start_s >= _MIN_PHRASE_S:
            offset_s, path = max(started)
            row = Utterance(f"{article}@{start_s:.3f}", path, text, speaker, gender, speech_type="read")
            yield set_segment(row, start_s - offset_s, end_s - offset_s)


def _read_words(sentence: Element) -> Iterator[TimedText | None]:
    for token in sentence.findall("t"):
        if not (words := token.findall("n")) and re.search(r"\w", token.text or ""):
            yield None
        for word in words:
            start_ms, end_ms, text = word.get("start"), word.get("end"), word.get("pronunciation", "")
            yield (int(start_ms) / 1000, int(end_ms) / 1000, text) if start_ms and end_ms else None


def _read_recordings(files: FileIndex, directory: Path) -> list[tuple[float, str]]:
    """Return the offset in seconds and the path of each of the article's recordings."""
    info = files.find_child(directory, "info.json")
    entries = json.loads(read_document(files, info))["audio_files"] if info else [{}]
    if len(entries) == 1:
        offsets_s = {"audio": entries[0].get("offset", 0)}
    else:
        offsets_s = {f"audio{number}": entry["offset"] for number, entry in enumerate(entries, 1)}
    return [
        (float(offset_s), files.find_recording(directory, name) or f"{directory}/{name}.ogg")
        for name, offset_s in offsets_s.items()
    ]
