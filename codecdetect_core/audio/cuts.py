"""Tells files that were cut off or joined, for the formats whose decoders pass over that without a word."""

import re

from codecdetect_core.audio.source import Source

UNKNOWN_SIZE = 0x7F000000  # writers that can't seek back put about 2 or 4 GiB
_MAX_OGG_PAGE_BYTES = 65_307


def is_cut_off(source: Source, start: int, format_name: str) -> bool:
    if format_name == "ogg":
        page = _last_ogg_page(source).ljust(27, b"\0")
        return page.startswith(b"OggS") and 27 + page[26] + sum(page[27 : 27 + page[26]]) > len(page)
    # Some writers count the first chunk's own header into its size.
    return source.size - start + 8 < _promised_bytes(source.read_at(start, 8192), format_name) < UNKNOWN_SIZE


def is_chained_ogg(source: Source, start: int) -> bool:
    """Whether an Ogg file of one stream ends in another stream than it began with."""
    serial = _last_ogg_page(source)[14:18]
    return len(serial) == 4 and serial != source.read_at(start + 14, 4)


def _last_ogg_page(source: Source) -> bytes:
    tail = source.read_at(max(source.size - _MAX_OGG_PAGE_BYTES, 0), _MAX_OGG_PAGE_BYTES)
    return tail[tail.rfind(b"OggS\0") :]


def _promised_bytes(head: bytes, format_name: str) -> int:
    match format_name:
        case "aiff":
            return int.from_bytes(head[4:8])
        case "avi" | "qcp":
            return int.from_bytes(head[4:8], "little")
        case "au" if head.startswith(b".snd"):
            return int.from_bytes(head[4:8]) + int.from_bytes(head[8:12])
        case "w64":
            return int.from_bytes(head[16:24], "little")
        case "caf" if data := re.search(rb"(?s)data\0\0\0\0(....)", head):
            return data.end() + int.from_bytes(data[1])
        case "matroska" if segment := re.search(rb"(?s)\x18\x53\x80\x67\x01(.{7})", head):
            return segment.end() + int.from_bytes(segment[1])
    return 0
