"""From what a user names (files, folders, globs, S3, pipes, a manifest) to the runner's items."""

from __future__ import annotations

import itertools
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from codecdetect_core import storage
from codecdetect_core.errors import CodecDetectError, require_named
from codecdetect_core.storage import Entry, StorageError
from codecdetect_core.storage.local import as_text
from codecdetect_jobs.runner.step import Item, new_counts
from codecdetect_jobs.runner.threads import map_over_storage
from codecdetect_jobs.tables import iter_rows

if TYPE_CHECKING:
    import pyarrow as pa

STANDARD_INPUT = "-"

# Content decides a recording's format, so this lists what is surely no recording, not what is.
_SIDECAR = re.compile(
    r"""
      \.( json l? | ndjson | xml | txt | csv | tsv | parquet | md | html? | pdf | log | ya?ml | toml | ini | cfg
        | srt | vtt | cue | lab | textgrid | rttm | ctm | stm | md5 | sha\d* | crc | db | sqlite3? | xlsx? | docx?
        | jpe?g | png | m3u8? | pls | ds_store | gitignore | gitkeep | gitattributes ) $
    | ^ \._ | ^ (readme | licen[cs]e | _success | (md5|sha\d+)sums) $ | _\$folder\$ $
    """,
    re.IGNORECASE | re.VERBOSE,
)
_WILDCARD = re.compile(r"[*?[]")
_STAT_BATCH = 2000


def is_sidecar(path: str) -> bool:
    return bool(_SIDECAR.search(path.rpartition("/")[2]))


def _matches(pattern: Sequence[str], names: Sequence[str], *, partly: bool = False) -> bool:
    """Whether the path `names`, or a folder that holds it, matches; with `partly`, whether anything below it may."""
    if not pattern or not names:
        return not pattern or partly
    if pattern[0] == "**":
        return _matches(pattern[1:], names, partly=partly) or _matches(pattern, names[1:], partly=partly)
    same = names[0] == pattern[0] or fnmatchcase(names[0], pattern[0])
    return same and _matches(pattern[1:], names[1:], partly=partly)


def _glob(pattern: str) -> Iterator[Entry]:
    fixed = pattern[: pattern.rfind("/", 0, _WILDCARD.search(pattern).start()) + 1]  # type: ignore[union-attr]
    folder = storage.join(storage.absolute(fixed or "."), "")
    names = [as_text(name) for name in pattern.removeprefix(fixed).split("/") if name not in ("", ".")]
    names += ["*"] * pattern.endswith("/")

    def matches(path: str, partly: bool) -> bool:
        return _matches(names, path.removeprefix(folder).rstrip("/").split("/"), partly=partly)

    for entry in storage.walk(folder, enter=lambda path: matches(path, True)):
        if matches(entry.path, entry.path.endswith("/")):
            yield entry


def _is_folder(name: str) -> bool:
    try:
        return storage.is_folder(name)
    except StorageError:
        if name.endswith("/") or name.count("/") == 2:  # can only be a prefix or a bucket
            raise
        return False  # one may be allowed to read an object and not to list its bucket


class Listing(ExitStack):
    """Finds recordings, counting the files that it skips. Leaving its `with` block removes its copies of pipes.

    `outside` is a folder to leave out: the output, which may lie inside an input. With `portable`, items carry a
    pipe's bytes, since another machine could not open a copy of them.
    """

    def __init__(self, *, outside: str | None = None, portable: bool = False) -> None:
        super().__init__()
        self.counts = new_counts()
        self._outside = (storage.join(storage.absolute(outside), ""),) if outside else ()
        self._portable = portable

    def of_inputs(self, inputs: Iterable[str]) -> Iterator[Item]:
        """A file that is named always gives an item. An input that gives none is an error."""
        for rank, name in enumerate(dict.fromkeys(inputs)):
            if name == STANDARD_INPUT:
                yield self._copy_of(sys.stdin.buffer, name, rank)
            elif not storage.is_s3(name) and os.path.exists(name) and Path(name).is_fifo():  # noqa: PTH110
                with Path(name).open("rb") as pipe:
                    yield self._copy_of(pipe, storage.absolute(name), rank)
            else:
                yield from (Item(entry, rank=rank) for entry in self.entries(name))

    def entries(self, name: str) -> Iterator[Entry]:
        """The recordings of one file, folder, prefix or glob. A name that exists is never taken for a glob."""
        require_named(name, "An input")
        if _is_folder(name):
            return self._recordings_among(storage.walk(name), name, keep_sidecars=False)
        try:
            return iter([storage.stat(name)])
        except StorageError as error:
            if error.kind == "unsupported":
                raise
            if _WILDCARD.search(name):
                return self._recordings_among(_glob(name), name, keep_sidecars=is_sidecar(name))
            if error.kind == "missing":
                raise CodecDetectError(f"{as_text(name)} matches no file or folder.") from None
            return iter([Entry(storage.absolute(name))])

    def _recordings_among(self, entries: Iterator[Entry], name: str, *, keep_sidecars: bool) -> Iterator[Entry]:
        found = skipped = 0
        for entry in entries:
            if entry.path.startswith(self._outside):
                continue
            if keep_sidecars or not is_sidecar(entry.path):
                found += 1
                yield entry
            else:
                skipped += 1
        self.counts["sidecars_skipped"] += skipped
        if not found:
            others = f", only {skipped:,} files of other kinds" if skipped else ""
            raise CodecDetectError(f"{as_text(name)} matches no recording{others}.")

    def _copy_of(self, pipe: BinaryIO, path: str, rank: int) -> Item:
        if self._portable:
            data = pipe.read()
            return Item(Entry(path, len(data)), rank=rank, content=data)
        copy = self.enter_context(tempfile.NamedTemporaryFile(prefix="codecdetect-"))  # noqa: SIM115
        shutil.copyfileobj(pipe, copy)
        copy.flush()
        return Item(Entry(path, copy.tell()), rank=rank, content=Path(copy.name))


class Manifest:
    """A list of recordings. Columns whose names are `reserved`, in any letter case, pass through as `manifest_NAME`.

    A `trusted` manifest's `size_bytes` and `modified_at` stand in for a look at each recording.
    """

    def __init__(self, uri: str, *, reserved: Iterable[str], trusted: bool = False) -> None:
        self._uri, self._trusted = uri, trusted
        self._rows = iter_rows(uri)
        self._first = next(self._rows, {})
        if not self._first:
            raise CodecDetectError(f"{uri} lists no recordings.")
        own = {"path", "size_bytes", "modified_at"} if trusted else {"path"}
        if lacking := own - self._first.keys():
            raise CodecDetectError(
                f"To be trusted, {uri} needs a column named {' and one named '.join(sorted(lacking))}."
            )
        reserved = set(reserved)
        taken = reserved | {name.casefold() for name in self._first}
        self._passed = {name: _printable(name) for name in self._first if name not in own}
        for name in self._passed:
            if name.casefold() in reserved:
                while self._passed[name].casefold() in taken:
                    self._passed[name] = f"manifest_{self._passed[name]}"
        self.columns = list(self._passed.values())

    def fields(self) -> list[pa.Field]:
        """The passed columns: typed as in a Parquet manifest, and otherwise text."""
        import pyarrow as pa
        import pyarrow.parquet as pq

        types = {}
        with storage.open_read(self._uri) as file:
            if file.read(4) == b"PAR1":
                file.seek(0)
                types = dict(zip(self._first, pq.read_schema(file).types, strict=True))

        def plain(kind: pa.DataType) -> pa.DataType:
            kind = kind.value_type if pa.types.is_dictionary(kind) else kind
            return pa.string() if pa.types.is_null(kind) or pa.types.is_large_string(kind) else kind

        return [pa.field(passed, plain(types.get(name, pa.string()))) for name, passed in self._passed.items()]

    def items(self, first_rank: int = 0) -> Iterator[Item]:
        """Every row gives an item, even one whose recording is missing."""
        rows, ranks = itertools.chain([self._first], self._rows), itertools.count(first_rank)
        while batch := list(itertools.islice(rows, _STAT_BATCH)):
            paths = [row["path"] for row in batch]
            entries = map(self._listed_entry, batch) if self._trusted else map_over_storage(look_at, paths, paths)
            for row, entry in zip(batch, entries, strict=True):
                yield Item(entry, {passed: _printable(row[name]) for name, passed in self._passed.items()}, next(ranks))

    def _listed_entry(self, row: dict[str, Any]) -> Entry:
        size, time = row["size_bytes"], row["modified_at"]
        try:
            time = time if isinstance(time, datetime) else datetime.fromisoformat(time)
            time = time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
            return Entry(row["path"], int(str(size).removesuffix(".0")), time)  # as pandas may write a whole number
        except (TypeError, ValueError):
            raise CodecDetectError(
                f"{self._uri}: {row['path']} needs a whole size_bytes and an ISO 8601 modified_at, "
                f"not {size!r} and {time!r}."
            ) from None


def _printable(cell: Any) -> Any:
    """Bytes of a text manifest that are no UTF-8 arrive as lone surrogates, which Parquet and JSON refuse."""
    if not isinstance(cell, str) or cell.isascii():
        return cell
    return cell.encode(errors="surrogateescape").decode(errors="backslashreplace")


def look_at(path: str) -> Entry:
    try:
        return storage.stat(path)
    except StorageError:
        return Entry(path)  # reading it will say why
