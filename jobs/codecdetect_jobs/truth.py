"""What a manifest's row says that its recording went through."""

from typing import Any

from codecdetect_core.errors import CodecDetectError
from codecdetect_core.labels import PCM, parse_chain


def cell_text(row: dict[str, Any], column: str) -> str:
    return "" if row.get(column) is None else str(row[column]).strip()


def row_channel(row: dict[str, Any], manifest: str) -> int | None:
    """The channel that a row is about, or None for all of them."""
    text = cell_text(row, "channel").removesuffix(".0")
    if text and not text.isdecimal():
        raise CodecDetectError(f"{manifest}: the channel of {row['path']}, {text!r}, is no number counted from 0")
    return int(text) if text else None


def row_label(row: dict[str, Any], manifest: str) -> dict[str, Any]:
    """The `chain` and `bitrate_kbps` that a manifest gives a recording."""
    spelling = cell_text(row, "chain") or cell_text(row, "codec")
    try:
        if chain := parse_chain(PCM if spelling == "[]" else spelling):
            bitrate_kbps = float(cell_text(row, "bitrate_kbps").replace(",", ".") or 0)
            return {"chain": chain, "bitrate_kbps": bitrate_kbps if bitrate_kbps > 0 else None}
    except (CodecDetectError, ValueError) as error:
        raise CodecDetectError(f"{manifest}: the label of {row['path']} can't be used: {error}") from None
    raise CodecDetectError(f"{manifest}: {row['path']} needs a `codec` or a `chain`")
