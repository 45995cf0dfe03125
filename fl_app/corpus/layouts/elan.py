"""The annotations of an ELAN document (.eaf).

pympi is not used: it raises KeyError for a document without a schema location, which other programs omit.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from urllib.parse import unquote
from xml.etree.ElementTree import Element, ParseError, fromstring

from fl_app.corpus.file_index import FileIndex, strip_media_suffix
from fl_app.corpus.layouts.sidecar import find_recording_by_name
from fl_app.corpus.layouts.tiers import ANNOTATION_NAME, TRANSCRIPT_NAME, Tiers, read_speech_tiers
from fl_app.corpus.record_readers import read_document
from fl_app.corpus.timestamps import set_segment
from fl_app.corpus.utterance import Utterance
from fl_app.errors import UserError

_TIER_ABBREVIATIONS = {"tx": "transcript", "trs": "transcript", "ft": "translation", "ge": "gloss"}


def expand_tier_name(name: str) -> str:
    """Spell out the Toolbox markers that ELAN templates use, as in `tx@Anna`."""
    return re.sub(r"^[a-z]+(?=$|@)", lambda match: _TIER_ABBREVIATIONS.get(match[0], match[0]), name)


def find_recording(files: FileIndex, manifest: Path) -> str | None:
    """Return the recording with the document's name, or else the first linked file that exists."""
    if recording := find_recording_by_name(files, manifest):
        return recording
    try:
        names = _get_media_origins(_parse_document(files, manifest))
    except UserError:  # `read_cues` reports it.
        return None
    paths = (files.resolve_recording(name, manifest.parent) for name in names)
    return next((path for path in paths if Path(path).is_file()), None)


def read_cues(files: FileIndex, manifest: Path) -> Iterator[Utterance]:
    """Yield the annotations of the speech tiers, shifted by the recording's TIME_ORIGIN."""
    document, recording = _parse_document(files, manifest), find_recording(files, manifest)
    origins = _get_media_origins(document).items()
    origins_ms = {strip_media_suffix(PurePosixPath(name).name): origin_ms for name, origin_ms in origins}
    origin_ms = origins_ms.get(Path(recording or "").stem, next(iter(origins_ms.values()), 0))
    return read_speech_tiers(files, manifest, *_read_tiers(document, origin_ms), recording)


def _parse_document(files: FileIndex, manifest: Path) -> Element:
    try:
        return fromstring(read_document(files, manifest))
    except (ParseError, ValueError) as error:
        raise UserError(f"{manifest}: expected an ELAN document, found invalid XML ({error}).") from None


def _get_media_origins(document: Element) -> dict[str, int]:
    """Map each candidate name of a linked file to the millisecond in it where the time axis starts."""
    origins_ms = {}
    for media in document.iterfind("HEADER/MEDIA_DESCRIPTOR"):
        relative_path, absolute_path = (
            unquote(media.get(key, "")).removeprefix("file:").replace("\\", "/")
            for key in ("RELATIVE_MEDIA_URL", "MEDIA_URL")
        )
        for name in filter(None, (re.sub(r"^/\.", ".", relative_path), PurePosixPath(absolute_path).name)):
            origins_ms[name] = _parse_milliseconds(media.get("TIME_ORIGIN")) or 0
    return origins_ms


def _parse_milliseconds(value: str | None) -> int | None:
    return int(value) if value and re.fullmatch(r"-?[0-9]{1,12}", value) else None


def _read_tiers(document: Element, origin_ms: int) -> tuple[Tiers, dict[str, str]]:
    """Return the intervals and the participant of each top-level tier."""
    slots = document.iterfind("TIME_ORDER/TIME_SLOT")
    slots_ms = {slot.get("TIME_SLOT_ID"): _parse_milliseconds(slot.get("TIME_VALUE")) for slot in slots}
    children = defaultdict(list)
    for tier in document.iterfind("TIER"):
        children[tier.get("PARENT_REF")].append(tier)
    tiers: Tiers = {}
    speakers = {}
    for parent in children[None]:
        tier = _select_text_tier(parent, children[parent.get("TIER_ID", "")])
        name = _get_tier_name(tier)
        if tier is not parent and "@" not in name and not ANNOTATION_NAME.search(name):
            name = "transcript@" + re.sub(r"^.*@|^ref$", "", parent.get("TIER_ID", ""))
        name = "transcript" if name == "default" and len(children[None]) == 1 else name
        speakers[name] = (tier.get("PARTICIPANT") or parent.get("PARTICIPANT") or "").strip()
        for annotation, text in _read_annotations(parent, tier):
            start_ms, end_ms = (slots_ms.get(annotation.get(f"TIME_SLOT_REF{edge}")) for edge in (1, 2))
            row = Utterance("", text=text)
            if start_ms is None or end_ms is None:
                key = annotation.get("ANNOTATION_ID")
                row = row._replace(error=f"expected a start and an end for annotation {key}, found none.")
            else:
                row = set_segment(row, (start_ms + origin_ms) / 1000, (end_ms + origin_ms) / 1000)
            tiers.setdefault(name, []).append(row)
    return tiers, speakers


def _get_tier_name(tier: Element) -> str:
    return expand_tier_name(tier.get("TIER_ID", ""))


def _select_text_tier(parent: Element, children: list[Element]) -> Element:
    """A top-level tier may have only times or reference numbers, with the transcript in a dependent tier."""
    non_empty = [tier for tier in (parent, *children) if "".join(tier.itertext()).strip()]
    transcripts = [tier for tier in non_empty if TRANSCRIPT_NAME.search(_get_tier_name(tier))]
    return next(iter(transcripts or non_empty), parent)


def _read_annotations(parent: Element, tier: Element) -> Iterator[tuple[Element, str]]:
    """Yield each non-empty text of `tier` with the annotation that has its times."""
    aligned = {
        element.get("ANNOTATION_ID"): element
        for source in (parent, tier)
        for element in source.iterfind("ANNOTATION/ALIGNABLE_ANNOTATION")
    }
    texts = defaultdict(list)
    for element in tier.iterfind("ANNOTATION/*"):
        if text := element.findtext("ANNOTATION_VALUE", "").strip():
            texts[aligned.get(element.get("ANNOTATION_REF"), element)].append(text)
    return ((element, " ".join(parts)) for element, parts in texts.items())
