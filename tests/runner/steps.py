"""A step small enough to see through: a row for each line of a text file. Some lines make it misbehave."""

import os
import signal
import time
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.parquet as pq

from codecdetect_core import storage
from codecdetect_core.errors import RecordingError
from codecdetect_jobs.runner import Item, allow_seconds, parts

SCHEMA = pa.schema([("path", pa.string()), ("line", pa.string()), ("error_kind", pa.string()), ("pid", pa.int64())])


@dataclass(frozen=True)
class Lines:
    identity: dict = field(default_factory=lambda: {"recipe": 1})
    shard_size: int = 4
    name = "lines"
    schema = SCHEMA
    write_options = {"row_group_size": 2}  # noqa: RUF012

    def __call__(self, items):
        rows = [{"path": item.entry.path, "pid": os.getpid()} | row for item in items for row in self.rows(item)]
        return pa.Table.from_pylist(rows, SCHEMA)

    def rows(self, item):
        try:
            if item.failure:
                raise item.failure
            lines = storage.read_bytes(item.entry.path).decode().split()
        except RecordingError as error:
            return [{"error_kind": error.kind}]
        if "crash" in lines:
            signal.raise_signal(signal.SIGSEGV)
        if "hang" in lines:
            allow_seconds(0.2)
            time.sleep(600)
        if "bug" in lines:
            raise ZeroDivisionError
        return [{"error_kind": "transient"} if line == "throttled" else {"line": line} for line in lines]


def put(folder, **files):
    for name, text in files.items():
        storage.write_bytes(storage.join(folder, name), text.encode())


def listing(folder):
    return [Item(entry) for entry in storage.walk(folder)]


def stored(output):
    """Each row as (file name, line or error kind)."""
    tables = [pq.read_table(pa.BufferReader(storage.read_bytes(part.path))) for part in parts(output)]
    rows = [row for table in tables for row in table.to_pylist()]
    return sorted((row["path"].rpartition("/")[2], row["line"] or row["error_kind"]) for row in rows)
