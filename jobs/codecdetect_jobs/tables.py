"""Manifests, label files and users' own tables: text, CSV or Parquet, as people save them."""

import csv
import io
import os
import posixpath
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import TYPE_CHECKING, Any, BinaryIO

from codecdetect_core import storage
from codecdetect_core.errors import CodecDetectError

if TYPE_CHECKING:
    import pyarrow as pa

# The columns that jobs look up, whatever their letter case. Other columns keep the user's spelling.
KNOWN_COLUMNS = {
    *("path", "size_bytes", "modified_at", "channel", "codec", "chain", "bitrate_kbps"),
    *("corpus", "speaker", "split", "kind", "language", "licence"),
}
_DELIMITERS = ",;\t|"
_HEAD_BYTES = 65_536
_HEADER_WITHIN_LINES = 20

Row = dict[str, Any]


def iter_rows(uri: str | os.PathLike[str]) -> Iterator[Row]:
    """Streams a table's rows, with `path` made absolute. Cells of a CSV file are text, or None when empty."""
    uri = os.fspath(uri)
    with storage.open_read(uri) as file:
        folder = storage.absolute(uri).rpartition("/")[0]
        for row in _parquet_rows(file, uri) if _is_parquet(file) else _text_rows(file, uri):
            row["path"] = _resolve(row["path"], folder)
            yield row


def read_table(uri: str | os.PathLike[str]) -> "pa.Table":
    """A whole table, as `iter_rows` reads it."""
    import pyarrow as pa

    rows = iter_rows(uri)
    batches = [pa.Table.from_pylist(batch) for batch in iter(lambda: list(islice(rows, 65_536)), [])]
    if not batches:
        raise CodecDetectError(f"{os.fspath(uri)} lists no recordings.")
    table = pa.concat_tables(batches, promote_options="permissive")
    return table.cast(pa.schema(f.with_type(pa.string()) if pa.types.is_null(f.type) else f for f in table.schema))


def _resolve(path: str, folder: str) -> str:
    path = os.path.expanduser(path)  # noqa: PTH111
    if "://" in path or path.startswith("/"):
        return storage.absolute(path)
    if "\\" in path and not storage.exists(f"{folder}/{path}"):
        path = path.replace("\\", "/")  # written on Windows
    if storage.is_s3(folder):
        return "s3://" + posixpath.normpath(f"{folder.removeprefix('s3://')}/{path}")
    return storage.absolute(f"{folder}/{path}")


def _is_parquet(file: BinaryIO) -> bool:
    magic = file.read(4)
    file.seek(0)
    return magic == b"PAR1"


def _column_names(header: Sequence[str], uri: str) -> list[str]:
    names = [name.strip() for name in header]
    names = [known if (known := name.lower().replace(" ", "_")) in KNOWN_COLUMNS else name for name in names]
    folded = [name.casefold() for name in names if name]
    if repeated := next((name for name in folded if folded.count(name) > 1), None):
        raise CodecDetectError(f"{uri} has two columns named {repeated!r}. Rename one.")
    if "path" not in names:
        raise CodecDetectError(f"{uri} needs a column named path. Its columns are {', '.join(map(repr, names))}.")
    return names


def _parquet_rows(file: BinaryIO, uri: str) -> Iterator[Row]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        parquet = pq.ParquetFile(file)
        names = _column_names(parquet.schema_arrow.names, uri)
        rows = (row for batch in parquet.iter_batches(8192) for row in batch.rename_columns(names).to_pylist())
        for number, row in enumerate(rows, 1):
            if not row["path"] or not isinstance(row["path"], str | bytes):
                raise CodecDetectError(f"{uri}, row {number}: {row['path']!r} is not a path.")
            yield row | {"path": os.fsdecode(row["path"])}
    except (pa.ArrowException, OSError) as error:
        raise CodecDetectError(f"{uri} is not a readable Parquet file: {error}") from error


def _text_rows(file: BinaryIO, uri: str) -> Iterator[Row]:
    import charset_normalizer

    head = file.read(_HEAD_BYTES)
    file.seek(0)
    if head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")):
        raise CodecDetectError(f"{uri} is a workbook or an archive. Save it as CSV, text or Parquet.")
    head += b"" if len(head) < _HEAD_BYTES else b"\n"
    guess = charset_normalizer.from_bytes(head, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
    encoding = guess.encoding if guess and guess.encoding != "utf_8" else "utf-8-sig"
    text = io.TextIOWrapper(file, encoding, "surrogateescape", newline="")

    opening = list(islice(text, _HEADER_WITHIN_LINES))
    for index, line in enumerate(opening):
        for delimiter in sorted(_DELIMITERS, key=line.count, reverse=True):
            cells = next(csv.reader([line[:_HEAD_BYTES]], delimiter=delimiter, skipinitialspace=True), [])
            if "path" in (cell.strip().lower() for cell in cells):
                yield from _csv_rows(chain(opening[index:], text), delimiter, index, uri)
                return
    if opening and uri.lower().endswith((".csv", ".tsv")) and any(sign in opening[0] for sign in _DELIMITERS):
        raise CodecDetectError(f"{uri} needs a header with a column named path. It starts {opening[0].strip()!r}.")
    for line in chain(opening, text):
        if path := line.strip():
            yield {"path": path[1:-1] if len(path) > 2 and path[0] == path[-1] == '"' else path}


def _csv_rows(lines: Iterator[str], delimiter: str, lines_before: int, uri: str) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        header = next(reader)
        names = _column_names(header, uri)
        for cells in reader:
            if cells == header or not any(cell.strip() for cell in cells):
                continue
            cells += [""] * (len(names) - len(cells))
            row = {name: cell.strip() or None for name, cell in zip(names, cells, strict=False) if name}
            if any(cell.strip() for cell in cells[len(names) :]):
                raise csv.Error(f"it has more cells than the header. Put quotes around a cell that holds {delimiter!r}")
            if not row["path"]:
                raise csv.Error("it has no path")
            yield row
    except csv.Error as error:
        raise CodecDetectError(f"{uri}, line {lines_before + reader.line_num}: {error}.") from error
