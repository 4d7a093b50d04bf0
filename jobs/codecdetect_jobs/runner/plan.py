"""What is left to do: the listing set against what is done, on disk, so that memory stays flat."""

import hashlib
import itertools
import math
import pickle
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from datetime import datetime

from codecdetect_core.errors import CodecDetectError
from codecdetect_core.storage import Entry
from codecdetect_jobs.runner.step import Item

TRY_AGAIN = ""  # the version of an item that is never up to date
# An item's path, rank, version and extras. The driver passes these on as they are: it serves every core of a cluster.
Packed = tuple[str, int, str, bytes | None]

_TABLES = """
    PRAGMA journal_mode = OFF;
    PRAGMA cache_size = -8000;
    CREATE TABLE listed (path TEXT PRIMARY KEY, rank INTEGER, version TEXT, extras BLOB) WITHOUT ROWID;
    CREATE TABLE done (path TEXT, version TEXT, part TEXT, PRIMARY KEY (path, part)) WITHOUT ROWID;
"""
_NEW = "FROM listed WHERE NOT EXISTS (SELECT 1 FROM done WHERE done.path = listed.path)"
# A path that ends in / stands for a folder that could not be listed. What lies under it is not known to be gone.
# Nor is a listed item without a version known to have changed, and it may be gone for good, so its rows stay.
_STALE = """
    CREATE TABLE stale AS
    WITH unlisted AS MATERIALIZED (SELECT path FROM listed WHERE :prune AND path LIKE '%/')
    SELECT part, done.path, rank, listed.version, extras FROM done LEFT JOIN listed USING (path)
    WHERE CASE
        WHEN listed.version = '' THEN done.version = '' OR :prune
        WHEN listed.path IS NOT NULL THEN done.version = '' OR done.version != listed.version
        WHEN :prune THEN NOT EXISTS (SELECT 1 FROM unlisted WHERE instr(done.path, unlisted.path) = 1)
        ELSE done.path LIKE '%/'
    END
"""


@dataclass(frozen=True, slots=True)
class Shard:
    """The work behind one part. `stale` is empty for a new part; otherwise, those paths' rows leave the old one."""

    part: str
    items: list[Packed]
    stale: list[str] = field(default_factory=list)


def version_of(item: Item) -> str:
    """Size, time and a digest of the columns: what must stay the same for an item to count as done."""
    entry = item.entry
    if entry.size_bytes is None:
        return TRY_AGAIN
    columns = hashlib.sha256(repr(item.columns).encode()).hexdigest()[:16] if item.columns else ""
    return f"{entry.size_bytes} {entry.modified_at.isoformat() if entry.modified_at else ''} {columns}"


def _pack(item: Item) -> Packed:
    extras = pickle.dumps((item.columns, item.content)) if item.columns or item.content is not None else None
    return item.entry.path, item.rank, version_of(item), extras


def unpack(packed: Packed) -> Item:
    path, rank, version, extras = packed
    size, time, _ = version.split(" ") if version else ("", "", "")
    columns, content = pickle.loads(extras) if extras else ({}, None)
    entry = Entry(path, int(size) if size else None, datetime.fromisoformat(time) if time else None)
    return Item(entry, columns, rank, content)


class Plan:
    """A path that is listed twice counts once."""

    def __init__(self, database: sqlite3.Connection, items: Iterable[Item]) -> None:
        self._database = database
        self._database.executescript(_TABLES)
        self._database.executemany("INSERT OR IGNORE INTO listed VALUES (?, ?, ?, ?)", map(_pack, items))
        self.listed = self._count("FROM listed")
        self.new = self.listed
        self.changed = self.pruned = 0

    def _count(self, clause: str) -> int:
        return self._database.execute(f"SELECT count(*) {clause}").fetchone()[0]

    def subtract(self, records: Iterable[tuple[str, dict[str, str]]], *, prune: bool) -> None:
        """Take away what is done: for each part, the version of each path in it."""
        rows = ((path, version, part) for part, record in records for path, version in record.items())
        self._database.executemany("INSERT INTO done VALUES (?, ?, ?)", rows)
        self._database.execute(_STALE, {"prune": prune})
        self.new = self._count(_NEW)
        self.changed = self._count("FROM stale WHERE rank IS NOT NULL")
        self.pruned = self._count("FROM stale WHERE rank IS NULL")

    def rewrites(self) -> Iterator[Shard]:
        """A shard for each part that holds a changed or pruned item."""
        stale = self._database.execute("SELECT * FROM stale ORDER BY part, rank, path")
        for part, group in itertools.groupby(stale, key=lambda row: row[0]):
            rows = [row[1:] for row in group]
            yield Shard(part, [row for row in rows if row[1] is not None], [row[0] for row in rows])

    def new_items(self, shard_size: int, cores: Callable[[], int]) -> Iterator[list[Packed]]:
        """The new items in batches, which shrink towards the end so that all cores finish together."""
        rows = self._database.execute(f"SELECT * {_NEW} ORDER BY rank, path")
        left = self.new
        while left:
            count = cores()
            smallest = min(shard_size // 32, math.ceil(self.new / count))
            size = shard_size if count == 1 else min(shard_size, max(smallest, math.ceil(left / (2 * count))))
            batch = rows.fetchmany(size)
            left -= len(batch)
            yield batch


@contextmanager
def open_plan(items: Iterable[Item]) -> Iterator[Plan]:
    """The tables live in a nameless temporary file, which even a killed run does not leave behind."""
    try:
        with closing(sqlite3.connect("")) as database:
            yield Plan(database, items)
    except sqlite3.OperationalError as error:
        raise CodecDetectError(
            f"The listing can't be kept on disk ({error}). Set TMPDIR to a roomier folder."
        ) from error
