"""Results as a table for people, or as JSON lines or CSV for programs. Names and messages always stay text."""

import csv
import dataclasses
import json
import math
import os
import shutil
import unicodedata
from collections.abc import Iterable, Iterator
from datetime import date
from itertools import chain
from typing import Any, Literal, TextIO

from rich.cells import cell_len, chop_cells

from codecdetect_core.result import Result

Row = dict[str, Any]

_FIELDS = [field.name for field in dataclasses.fields(Result)]
_FORMULA_SIGNS = ("=", "+", "-", "@", "＝", "＋", "－", "＠")
_BIDI_CONTROLS = {"LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI"}
_CHAIN_WIDTH = 25
_FACTS_WIDTH = _CHAIN_WIDTH + 27  # all that stands right of the name


def write_results(rows: Iterable[Row], format: Literal["table", "jsonl", "csv"], stream: TextIO) -> None:
    """Writes each row as it comes. A row holds a Result's fields and any others; all rows have the same ones."""
    plain_rows = (_plain(row | {"scores": dict(row.get("scores") or {})}) for row in rows)
    if format == "csv":
        write_csv(plain_rows, _FIELDS, stream)
    elif format == "jsonl":
        stream.writelines(json.dumps(row) + "\n" for row in plain_rows)
    else:
        width = min(max(shutil.get_terminal_size().columns, 80), 120) if stream.isatty() else 80
        encoding = getattr(stream, "encoding", None) or "utf-8"
        for line in _table_lines(plain_rows, width):
            stream.write(line.rstrip().encode(encoding, "backslashreplace").decode(encoding) + "\n")
    stream.flush()


def printable(text: str) -> str:
    """`text` with whatever could move the cursor, recolour the screen or reorder the line spelt out."""
    return text if text.isprintable() else "".join(ascii(sign)[1:-1] if _is_control(sign) else sign for sign in text)


def _is_control(sign: str) -> bool:
    return unicodedata.category(sign) in ("Cc", "Cs", "Zl", "Zp") or unicodedata.bidirectional(sign) in _BIDI_CONTROLS


def clock(seconds: float) -> str:
    """`4.2 s`, `3:05` or `1:02:03`."""
    if round(seconds, 1) < 60:
        return f"{seconds:.1f} s"
    minutes, second = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{second:02}" if minutes >= 60 else f"{minutes}:{second:02}"


def percent(probability: float) -> str:
    """Never 0% or 100%, which no detector can promise."""
    return ">99%" if probability > 0.99 else "<1%" if probability < 0.01 else f"{probability:.0%}"


def _plain(value: Any) -> Any:
    """`value` in JSON's types."""
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return _plain(dataclasses.asdict(value))
    return value.isoformat() if isinstance(value, date) else str(value)


def write_csv(rows: Iterator[Row], columns_if_empty: list[str], stream: TextIO) -> None:
    on_screen = stream.isatty()

    def cell(value: Any) -> Any:
        if isinstance(value, list | dict | bool):
            return json.dumps(value)
        if not isinstance(value, str):
            return value
        text = printable(value) if on_screen else value.encode(errors="backslashreplace").decode()
        # A spreadsheet would run the cell as a formula.
        return f"'{text}" if text.lstrip().startswith(_FORMULA_SIGNS) or text.startswith(("\t", "\r")) else text

    first = next(rows, None)
    columns = list(first or columns_if_empty)
    writer = csv.writer(stream)
    writer.writerow(map(cell, columns))
    writer.writerows([cell(row.get(column)) for column in columns] for row in chain([first] if first else [], rows))


def _table_lines(rows: Iterator[Row], width: int) -> Iterator[str]:
    """Files stand under their folder's name, so that no name has to be shortened."""
    name_width = width - _FACTS_WIDTH
    here = os.path.join(os.getcwd(), "")  # noqa: PTH109, PTH118
    last_path, last_folder = None, ""
    for number, row in enumerate(rows):
        if number == 0:
            yield f"{'FILE':{name_width}} " + _facts("CH", "CODECS, OLDEST FIRST", "SURE", "BAND", "LENGTH")
        path = printable((row.get("path") or "-").removeprefix(here))
        folder, slash, name = path.rpartition("/")
        if folder + slash != last_folder:
            last_folder = folder + slash
            yield from chop_cells(last_folder or "./", width)
        name = "" if path == last_path and row.get("channel") else ("  " if last_folder else "") + name
        last_path = path
        if cell_len(name) > name_width:
            yield from chop_cells(name, width)
            name = ""
        history, details = _history(row), list(_details(row))
        if len(history) > _CHAIN_WIDTH:
            history, details = history.partition(" > ")[0] + " > ...", [history, *details]
        yield f"{name}{' ' * (name_width - cell_len(name))} " + _facts(
            "" if row.get("channel") is None else str(row["channel"]),
            history,
            "" if row.get("confidence") is None else percent(row["confidence"]),
            f"{row['bandwidth_hz'] / 1000:.1f} kHz" if row.get("bandwidth_hz") else "",
            "" if row.get("duration_s") is None else clock(row["duration_s"]),
        )
        indent = name_width + 5
        for detail in details:
            yield from (" " * indent + line for line in _wrap(printable(detail), width - indent))


def _facts(channel: str, history: str, confidence: str, band: str, length: str) -> str:
    return f"{channel:>2}  {history:{_CHAIN_WIDTH}} {confidence:>4}{band:>9}{length:>8}"


def _history(row: Row) -> str:
    if row["status"] != "ok":
        return "ERROR" if row["status"] == "error" else "no speech"
    first, *later = row.get("chain") or [row["codec"]]
    rate = f" {row['bitrate_kbps']:g}k" if row.get("bitrate_kbps") and first != "g711" else ""
    return printable(" > ".join([first + rate, *later]))


def _details(row: Row) -> Iterator[str]:
    if row.get("message"):
        yield row["message"].removeprefix(f"{row.get('path')}: ")
    elif row.get("damaged"):
        yield "the file is damaged"
    if row.get("also_found"):
        yield f"also found: {', '.join(row['also_found'])}"
    for segment in row.get("segments") or []:
        span = f"{clock(segment['start_s']):>7} - {clock(segment['end_s']):<8}"
        yield f"{span} {segment['codec']:<9} {percent(segment['confidence']):>4}"
    if others := [f"{name}={value}" for name, value in row.items() if name not in _FIELDS and value is not None]:
        yield "  ".join(others)


def _wrap(text: str, width: int) -> Iterator[str]:
    line = ""
    for word in text.split(" "):
        if line.strip() and cell_len(line + word) > width:
            yield line
            line = ""
        *full, word = chop_cells(word, width) or [""]
        yield from full
        line += word + " "
    yield line
