"""Byte-level inspection of a recording, for the cases in which FFmpeg silently decodes only part of it.

These are headerless telephone formats, headers that understate the length, and concatenated files.
"""

import io
import os
import re
import struct
from collections.abc import Iterator
from itertools import pairwise
from typing import IO, Any, NamedTuple


class RawFormat(NamedTuple):
    """The FFmpeg demuxer and options for a headerless format."""

    demuxer: str
    options: dict[str, str]
    codec: str | None = None  # Replaces the demuxer's codec.


def _build_raw_formats() -> dict[str, RawFormat]:
    """Map the file name suffixes of Asterisk, FreeSWITCH and SoX to their formats."""
    narrowband = {"sample_rate": "8000"}
    formats = {
        "al alaw alw pcma g711a": RawFormat("alaw", narrowband),
        "ul ulaw ulw mu mulaw pcmu g711u": RawFormat("mulaw", narrowband),
        "sln slin r8": RawFormat("s16le", narrowband),
        "g722 722": RawFormat("g722", {}),
        "gsm": RawFormat("gsm", {}),
        "g729": RawFormat("g729", {}),
        "g723 g723_1": RawFormat("g723_1", {}),
        "vox": RawFormat("u8", narrowband, "adpcm_ima_oki"),
    }
    for rate_hz in (12000, 16000, 24000, 32000, 44100, 48000, 96000, 192000):
        khz = rate_hz // 1000
        formats[f"sln{khz} slin{khz} r{khz}"] = RawFormat("s16le", {"sample_rate": str(rate_hz)})
    for bits in (2, 3, 4, 5):
        formats[f"g726-{8 * bits}"] = RawFormat("g726le", narrowband | {"code_size": str(bits)})
    return {f".{suffix}": entry for suffixes, entry in formats.items() for suffix in suffixes.split()}


RAW_FORMATS = _build_raw_formats()
# These suffixes specify neither the sample rate nor, in some cases, the codec.
AMBIGUOUS_RAW_SUFFIXES = (".raw", ".pcm", ".sw", ".uw", ".sb", ".ub", ".s16", ".g711", ".g726")
SIGNATURE_BYTES = 16
_MEDIA_SIGNATURE = re.compile(
    rb"(RIF[FX]|RF64)....(WAVE|AVI )|FORM....AIF|riff\x2e\x91|caff\0|\.snd\0|NIST_1A|OggS\0|fLaC|ID3[\2-\4]\0"
    rb"|#!AMR|#!iLBC|\x1a\x45\xdf\xa3|\x30\x26\xb2\x75\x8e|....ftyp(?!hei|mif1|avif|crx)",
    re.DOTALL,
)


class ContainerRange(NamedTuple):
    """A byte range that FFmpeg opens as one container. An ordinary file has exactly one."""

    start: int
    stop: int
    patch: tuple[int, bytes] | None = None  # A file offset, and the corrected size field to read there.
    raw_format: RawFormat | None = None


class _ChunkLayout(NamedTuple):
    first_offset: int
    id_bytes: int
    size_format: str
    alignment: int
    data_id: bytes = b"data"
    size_includes_header: bool = False


_CHUNK_LAYOUTS = {
    b"RIFFWAVE": _ChunkLayout(12, 4, "<I", 2),
    b"RIFXWAVE": _ChunkLayout(12, 4, ">I", 2),
    b"RF64WAVE": _ChunkLayout(12, 4, "<I", 2),
    b"FORMAIFF": _ChunkLayout(12, 4, ">I", 2, b"SSND"),
    b"FORMAIFC": _ChunkLayout(12, 4, ">I", 2, b"SSND"),
    b"caffdesc": _ChunkLayout(8, 4, ">Q", 1),
    b"riff\xa5\xd6\x28\xdb": _ChunkLayout(40, 16, "<Q", 8, size_includes_header=True),
}
_RF64_SIZE_OFFSET = 28
_METADATA_PREFIXES = (b"ID3", b"id3 ", b"TAG", b"APETAGEX", b"LIST", b"JUNK")
_MAX_PADDING_BYTES = 512
_MAX_CHUNK_COUNT = 1000
_SCAN_BYTES = 1 << 16
# Each signature starts a file and, if it recurs, a concatenated one.
_RESTART_SIGNATURES = (b"OggS\0\2", b"fLaC\0\0\0\x22", b"fLaC\x80\0\0\x22", b"#!AMR\n", b"#!AMR-WB\n")
_EBML_SIGNATURE = b"\x1a\x45\xdf\xa3"
_EBML_HEADER = re.compile(rb".{5,12}\x42\x86\x81\x01", re.DOTALL)
_ID3_HEADER = re.compile(rb"ID3[\2-\4]\0[\0\x10\x20\x40\x80\xc0][\0-\x7f]{4}")
_MP3_FRAME_SYNC = re.compile(rb"\0*\xff[\xe2-\xe7\xf2-\xf7\xfa-\xff]")


def has_media_signature(header: bytes) -> bool:
    """Return whether the first SIGNATURE_BYTES of a file identify an audio or video container."""
    return bool(_MEDIA_SIGNATURE.match(header))


def find_containers(file: IO[bytes], name: str) -> list[ContainerRange]:
    """Split `file` into containers. Raise ValueError if it is headerless and `name` gives no format."""
    size, header = file.seek(0, os.SEEK_END), _read_at(file, 0, SIGNATURE_BYTES)
    suffix = name[name.rfind(".") :].lower()
    if not has_media_signature(header):
        if suffix in RAW_FORMATS:
            return [ContainerRange(0, size, raw_format=RAW_FORMATS[suffix])]
        if suffix in AMBIGUOUS_RAW_SUFFIXES:
            raise ValueError(
                f"no header, and the extension {suffix} does not specify the codec and sample rate: "
                "use .alaw, .ulaw, or for 16-bit PCM .sln (8 kHz), .sln16, .sln44 or .sln48"
            )
    if header.startswith(b".snd") and header[8:12] == bytes(4):  # FFmpeg rejects an AU data size of 0.
        return [ContainerRange(0, size, (8, b"\xff" * 4))]
    if _get_chunk_layout(header):
        containers = [_find_chunked_container(file, 0, size)]
        while containers[-1].stop < size:
            containers.append(_find_chunked_container(file, containers[-1].stop, size))
        return containers
    offsets = sorted({0, *_find_restarts(file, header, size), size})
    return [ContainerRange(start, stop) for start, stop in pairwise(offsets)]


class ContainerReader(io.RawIOBase):
    """A container as a file with its own position, so that several readers can share `file`."""

    def __init__(self, file: IO[bytes], container: ContainerRange) -> None:
        self.name = getattr(file, "name", "")  # FFmpeg uses the extension as a hint.
        self._file, self._container, self._position = file, container, container.start

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origin = (self._container.start, self._position, self._container.stop)[whence]
        self._position = max(origin + offset, self._container.start)
        return self._position - self._container.start

    def readinto(self, buffer: Any) -> int:
        start = self._position
        if start >= self._container.stop:
            return 0
        data = _read_at(self._file, start, min(len(buffer), self._container.stop - start))
        buffer[: len(data)] = data
        if self._container.patch:
            offset, replacement = self._container.patch
            for index, value in enumerate(replacement, offset - start):
                if 0 <= index < len(data):
                    buffer[index] = value
        self._position += len(data)
        return len(data)


def _read_at(file: IO[bytes], offset: int, count: int) -> bytes:
    file.seek(offset)
    return file.read(count)


def _get_chunk_layout(header: bytes) -> _ChunkLayout | None:
    return _CHUNK_LAYOUTS.get(header[:4] + header[8:12])


def _find_chunked_container(file: IO[bytes], start: int, size: int) -> ContainerRange:
    """Walk the chunks from `start`. Bytes after the data chunk that are not chunks are samples."""
    signature = _read_at(file, start, SIGNATURE_BYTES)
    if not (layout := _get_chunk_layout(signature)):
        return ContainerRange(start, size)
    header_bytes = layout.id_bytes + struct.calcsize(layout.size_format)
    offset, size_field = start + layout.first_offset, None
    for _ in range(_MAX_CHUNK_COUNT):
        if offset + header_bytes > size:
            break
        # Some writers omit the pad byte after a chunk of odd size.
        for padding in dict.fromkeys((-(offset - start) % layout.alignment, 0)):
            header = _read_at(file, offset + padding, 24).ljust(24, b"\0")
            if size_field and (_get_chunk_layout(header) or header.startswith(b"OggS\0")):
                return ContainerRange(start, offset + padding)
            field = (offset + padding + layout.id_bytes, layout.size_format)
            if is_data := header.startswith(layout.data_id) and not size_field:
                field = (start + _RF64_SIZE_OFFSET, "<Q") if signature.startswith(b"RF64") else field
                size_field = (*field, offset + padding + header_bytes)
            size_bytes = _read_at(file, field[0], 8).ljust(8, b"\0")
            stop = offset + padding + struct.unpack_from(field[1], size_bytes)[0]
            stop += 0 if layout.size_includes_header else header_bytes
            if is_data or (re.match(rb"[ -~]{4}", header) and offset < stop <= size):
                offset = stop
                break
            if header.startswith(_METADATA_PREFIXES):
                return ContainerRange(start, size)
        else:
            if size_field and size - offset > _MAX_PADDING_BYTES and _has_nonzero_bytes(file, offset):
                field_offset, size_format, data_offset = size_field
                data_size = size - data_offset + header_bytes * layout.size_includes_header
                # FFmpeg reads a WAV file to its end if the size is the maximum value.
                data_size = min(data_size, 256 ** struct.calcsize(size_format) - 1)
                return ContainerRange(start, size, (field_offset, struct.pack(size_format, data_size)))
            break
    return ContainerRange(start, size)


def _has_nonzero_bytes(file: IO[bytes], offset: int) -> bool:
    file.seek(offset)
    return any(data.strip(b"\0") for data in iter(lambda: file.read(_SCAN_BYTES), b""))


def _find_restarts(file: IO[bytes], header: bytes, size: int) -> Iterator[int]:
    """Yield the offsets at which a concatenated file starts."""
    if header[4:8] == b"ftyp":
        yield from _find_mp4_restarts(file, size)
    elif header.startswith(b"OggS"):
        page_stop = 0
        for offset in _find_all(file, _RESTART_SIGNATURES[0]):
            if offset != page_stop:  # Consecutive first pages are the tracks of one container.
                yield offset
            if page := _read_at(file, offset + 26, 256):
                page_stop = offset + 27 + page[0] + sum(page[1 : 1 + page[0]])
    elif header.startswith(_EBML_SIGNATURE):
        offsets = _find_all(file, _EBML_SIGNATURE)
        yield from (offset for offset in offsets if _EBML_HEADER.match(_read_at(file, offset, 16)))
    elif signature := next(filter(header.startswith, _RESTART_SIGNATURES), None):
        yield from _find_all(file, signature)
    elif header.startswith(b"ID3") or _MP3_FRAME_SYNC.match(header):
        yield from _find_mp3_restarts(file)


def _find_mp3_restarts(file: IO[bytes]) -> Iterator[int]:
    tag_stop = 0
    for offset in _find_all(file, b"ID3"):
        if offset >= tag_stop and _ID3_HEADER.match(header := _read_at(file, offset, 10)):
            follows_tag = offset == tag_stop
            tag_stop = offset + 10 + sum(byte << 7 * index for index, byte in enumerate(header[:5:-1]))
            if not follows_tag and _MP3_FRAME_SYNC.match(_read_at(file, tag_stop, 4096)):
                yield offset


def _find_mp4_restarts(file: IO[bytes], size: int) -> Iterator[int]:
    offset = 0
    while offset + 16 <= size:
        box_size, box_type, large_size = struct.unpack(">I4sQ", _read_at(file, offset, 16))
        if box_type == b"ftyp":
            yield offset
        if (box_size := large_size if box_size == 1 else box_size) < 8:
            return
        offset += box_size


def _find_all(file: IO[bytes], signature: bytes) -> Iterator[int]:
    start = 0
    while data := _read_at(file, start, _SCAN_BYTES + len(signature) - 1):
        index = -1
        while (index := data.find(signature, index + 1)) >= 0:
            yield start + index
        start += _SCAN_BYTES
