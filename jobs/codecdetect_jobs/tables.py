"""Manifests, label files and users' own tables: text, CSV or Parquet, as people save them."""

import csv
import io
import os
import posixpath
import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice, zip_longest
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
_BATCH_ROWS = 32_768
# A shortcut for the usual paths of a long list: plain ASCII that `storage.absolute` would leave as it is.
_ALREADY_ABSOLUTE = re.compile(r"^(?:s3:/)?(?:/[ -\-0-\[\]-~][ -.0-\[\]-~]*)+$")

Row = dict[str, Any]


def iter_rows(uri: str | os.PathLike[str]) -> Iterator[Row]:
    """Streams a table's rows, with `path` made absolute. Cells of a CSV file are text, or None when empty."""
    uri = os.fspath(uri)
    with storage.open_read(uri) as file:
        if _is_parquet(file):
            yield from (row for batch in _parquet_batches(file, uri) for row in batch.to_pylist())
        else:
            yield from _text_rows(file, uri)


def iter_batches(uri: str | os.PathLike[str]) -> Iterator["pa.Table"]:
    """The same rows, many at a time."""
    import pyarrow as pa

    uri = os.fspath(uri)
    with storage.open_read(uri) as file:
        if _is_parquet(file):
            yield from _parquet_batches(file, uri)
            return
        rows = _text_rows(file, uri)
        while batch := list(islice(rows, _BATCH_ROWS)):
            yield pa.Table.from_pylist(batch, pa.schema(dict.fromkeys(batch[0], pa.string())))


def _folder_of(uri: str) -> str:
    return storage.absolute(uri).rpartition("/")[0]


def _resolve(path: str, folder: str, encoding: str = "utf-8") -> str:
    if _ALREADY_ABSOLUTE.match(path):
        return path
    if "://" in path:
        return storage.absolute(path)
    path = os.path.expanduser(path)  # noqa: PTH111
    if storage.is_s3(folder) and not path.startswith("/"):
        return "s3://" + posixpath.normpath(posixpath.join(folder.removeprefix("s3://"), path.replace("\\", "/")))
    path = posixpath.join(f"{folder}/", path)
    if not path.isascii() or "\\" in path:
        # As Windows and macOS spell a name, and as `find` lists one that is no UTF-8.
        spellings = [path, path.replace("\\", "/")]
        spellings += [unicodedata.normalize(form, spellings[1]) for form in ("NFC", "NFD")]
        if encoding == "cp1252":
            head, tail = (f"{folder}/", path[len(folder) + 1 :]) if path.startswith(f"{folder}/") else ("", path)
            spellings.append(head + tail.encode(encoding, "replace").decode(errors="backslashreplace"))
        with suppress(storage.StorageError):  # reading the recording will give it its own error row
            path = next(filter(storage.exists, spellings), path)
    return storage.absolute(path)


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


def _parquet_batches(file: BinaryIO, uri: str) -> Iterator["pa.Table"]:
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.parquet as pq

    folder = _folder_of(uri)
    try:
        parquet = pq.ParquetFile(file, pre_buffer=False)
        names = _column_names(parquet.schema_arrow.names, uri)
        for batch in parquet.iter_batches(_BATCH_ROWS, use_threads=False):
            table = pa.table(batch).rename_columns(names)
            paths = table["path"].cast(pa.string())
            if not pc.all(pc.match_substring_regex(paths, _ALREADY_ABSOLUTE.pattern), skip_nulls=False).as_py():
                if not all(listed := paths.to_pylist()):
                    raise CodecDetectError(f"{uri} has a row with no path.")
                paths = pa.array([_resolve(path, folder) for path in listed])
            yield table.set_column(names.index("path"), "path", paths)
    except (pa.ArrowException, OSError) as error:
        raise CodecDetectError(f"{uri} is not a readable Parquet file: {error}") from error


def _text_rows(file: BinaryIO, uri: str) -> Iterator[Row]:
    import charset_normalizer

    head = file.read(_HEAD_BYTES)
    file.seek(0)
    if head.startswith((b"RIFF", b"ID3", b"fLaC", b"OggS")) and b"\0" in head:
        raise CodecDetectError(f"{uri} is a recording, not a list of recordings.")
    if head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")):
        raise CodecDetectError(f"{uri} is a workbook or an archive. Save it as CSV, text or Parquet.")
    if len(head) == _HEAD_BYTES:
        head = head.rstrip(bytes(range(128, 256)))
        head = head[: len(head) // 2 * 2]  # ends on a whole character
    guess = charset_normalizer.from_bytes(head, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
    encoding = guess.encoding if guess and guess.encoding != "utf_8" else "utf-8-sig"
    text = io.TextIOWrapper(file, encoding, "backslashreplace", newline="")

    opening = list(islice(text, _HEADER_WITHIN_LINES))
    for index, line in enumerate(opening):
        for delimiter in sorted(_DELIMITERS, key=line.count, reverse=True):
            cells = next(csv.reader([line[:_HEAD_BYTES]], delimiter=delimiter, skipinitialspace=True), [])
            if "path" in (cell.strip().lower() for cell in cells):
                yield from _csv_rows(chain(opening[index:], text), delimiter, index, uri)
                return
    if opening and uri.lower().endswith((".csv", ".tsv")) and any(sign in opening[0] for sign in _DELIMITERS):
        raise CodecDetectError(f"{uri} needs a header with a column named path. It starts {opening[0].strip()!r}.")
    folder = _folder_of(uri)
    for line in chain(opening, text):
        if path := line.strip():
            yield {
                "path": _resolve(path[1:-1] if len(path) > 2 and path[0] == path[-1] == '"' else path, folder, encoding)
            }


def _csv_rows(lines: Iterator[str], delimiter: str, lines_before: int, uri: str) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        header = [name.strip() for name in next(reader)]
        names, folder = _column_names(header, uri), _folder_of(uri)
        for cells in reader:
            cells = list(map(str.strip, cells))
            if cells == header or not any(cells):
                continue
            if any(cells[len(names) :]):
                raise csv.Error(f"it has more cells than the header. Put quotes around a cell that holds {delimiter!r}")
            row = {name: cell or None for name, cell in zip_longest(names, cells) if name}
            if not (path := row["path"]):
                raise csv.Error("it has no path")
            row["path"] = _resolve(path, folder)
            yield row
    except csv.Error as error:
        raise CodecDetectError(f"{uri}, line {lines_before + reader.line_num}: {error}.") from error
