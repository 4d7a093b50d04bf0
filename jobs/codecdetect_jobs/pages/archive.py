"""Loads an archive's results, and the user's own table, into DuckDB. Memory stays bounded: the rest spills to disk."""

import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import chain

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from codecdetect_core import storage
from codecdetect_core.errors import CodecDetectError
from codecdetect_jobs import tables
from codecdetect_jobs.classify import result_schema

_USED = (
    *("path", "modified_at", "channel", "status", "codec", "bitrate_kbps", "confidence", "chain", "container_codec"),
    *("sample_rate", "duration_s", "bandwidth_hz", "damaged", "error_kind", "message", "model"),
)
_PARTS_AT_ONCE = 32
_MOST_DEFAULT_COLUMNS = 6
_SETTINGS = {
    "memory_limit": "800MB",
    "threads": 2,  # each needs memory of its own
    "preserve_insertion_order": False,
    "checkpoint_threshold": "1TB",
    "autoinstall_known_extensions": False,
}

Database = duckdb.DuckDBPyConnection


@contextmanager
def load(results: str, join: str | None, by: Sequence[str]) -> Iterator[tuple[Database, dict[str, str]]]:
    """A database whose view `channels` has a row for each result, and that view's name for each of the user's columns.

    Users' column names never enter a query: they are renamed on the way in.
    """
    entries = _entries(results)
    joined = tables.iter_batches(join) if join else iter(())
    first = next(joined, None)
    if join and first is None:
        raise CodecDetectError(f"{join} lists no recordings.")
    offered = [name for name in (first.schema.names if first else []) if name != "path"]
    if join and not offered:
        raise CodecDetectError(f"{join} has no column but path to break down by.")
    in_results = _read(entries[0]).schema_arrow.names
    passed_through = [name for name in in_results if name not in result_schema().names]
    chosen = [_match(name, [*offered, *in_results]) for name in by] or (offered or passed_through)[
        :_MOST_DEFAULT_COLUMNS
    ]
    names = {name: f"by_{number}" for number, name in enumerate(dict.fromkeys(chosen))}
    from_table = {name: alias for name, alias in names.items() if name in offered}
    from_results = {name: alias for name, alias in names.items() if name not in offered}

    with tempfile.TemporaryDirectory() as folder, duckdb.connect(f"{folder}/report.db", config=_SETTINGS) as database:  # type: ignore[arg-type]
        database.execute("PRAGMA disable_checkpoint_on_shutdown")  # it would rewrite the file just before its deletion
        database.execute("SET enable_progress_bar = false")
        schema = pa.schema(result_schema().field(name) for name in _USED)
        shaped = (_shaped(table, schema, from_results) for table in _result_tables(entries, [*_USED, *from_results]))
        _insert(database, "results", "hash(path) AS call, *", map(_with_plain_types, shaped))
        view = "FROM results"
        if join and first and from_table:
            paths = pa.schema({"path": pa.string()})
            batches = (_shaped(batch, paths, from_table) for batch in chain([first], joined))
            _insert(database, "own", "hash(path) AS call, * EXCLUDE (path)", batches)
            _check_join(database, join, first["path"][0].as_py())
            view += " LEFT JOIN own USING (call)"
        database.execute(f"CREATE VIEW channels AS {view}")
        yield database, names


def is_hidden(relative_path: str) -> bool:
    """Whether pyarrow and Spark pass over it when they read a folder."""
    return any(name.startswith(("_", ".")) for name in relative_path.split("/"))


def _entries(results: str) -> list[storage.Entry]:
    """What pyarrow or Spark would read, so that results which were filtered or rewritten serve as well."""
    if not storage.is_folder(results):
        return [storage.stat(results)]
    skip = len(storage.absolute(results).rstrip("/"))
    found = (entry for entry in storage.walk(results) if entry.path.endswith(".parquet"))
    entries = [entry for entry in found if not is_hidden(entry.path[skip:])]
    if not entries:
        raise CodecDetectError(f"{results} holds no results. Make them with: codecdetect classify INPUT --output URI")
    return entries


def _read(entry: storage.Entry) -> pq.ParquetFile:
    try:
        parquet = pq.ParquetFile(pa.BufferReader(storage.read_bytes(entry.path)))
    except (pa.ArrowException, OSError) as error:
        raise CodecDetectError(f"{entry.path} is no Parquet file, as `classify --output` writes them.") from error
    if missing := sorted(set(_USED) - set(parquet.schema_arrow.names)):
        raise CodecDetectError(f"{entry.path} holds no results of `classify`: it has no column {missing[0]}.")
    return parquet


def _result_tables(entries: list[storage.Entry], columns: list[str]) -> Iterator[pa.Table]:
    def read(entry: storage.Entry) -> pa.Table:
        parquet = _read(entry)
        return parquet.read([name for name in parquet.schema_arrow.names if name in columns], use_threads=False)

    with ThreadPoolExecutor(_PARTS_AT_ONCE if storage.is_s3(entries[0].path) else 2) as threads:
        for start in range(0, len(entries), _PARTS_AT_ONCE):
            yield from threads.map(read, entries[start : start + _PARTS_AT_ONCE])


def _match(wanted: str, names: list[str]) -> str:
    for name in names:
        if name.casefold() == wanted.strip().casefold():
            return name
    raise CodecDetectError(f"There is no column {wanted!r} to break down by. The columns are {', '.join(names)}.")


def _shaped(table: pa.Table, schema: pa.Schema, own: dict[str, str]) -> pa.Table:
    """The columns of `schema`, then the user's own as text under their aliases."""
    shaped = table.select(schema.names)
    shaped = shaped if shaped.schema == schema else shaped.cast(schema)
    for name, alias in own.items():
        try:
            column = table[name] if name in table.schema.names else pa.nulls(len(table))
            shaped = shaped.append_column(alias, column.cast(pa.string()))
        except pa.ArrowException as error:
            raise CodecDetectError(f"Can't break down by {name!r}, which holds {table[name].type}.") from error
    return shaped


def _with_plain_types(table: pa.Table) -> pa.Table:
    plain = {"chain": pc.binary_join(table["chain"], ">"), "modified_at": table["modified_at"].cast(pa.timestamp("us"))}
    return pa.table({name: plain.get(name, table[name]) for name in table.schema.names})


def _insert(database: Database, name: str, selection: str, arrow_tables: Iterator[pa.Table]) -> None:
    """Some 250,000 rows at a time: DuckDB stores large inserts best, and errors reach the caller as they are."""
    pending: list[pa.Table] = []
    verb, pending_rows = f"CREATE TABLE {name} AS", 0
    for table in chain(arrow_tables, [None]):
        if table is not None:
            pending.append(table)
            pending_rows += len(table)
        if pending and (table is None or pending_rows >= 250_000):
            database.register("pending", pa.concat_tables(pending))
            database.execute(f"{verb} SELECT {selection} FROM pending")
            database.unregister("pending")
            pending, verb, pending_rows = [], f"INSERT INTO {name}", 0


def _check_join(database: Database, join: str, example: str) -> None:
    """A recording that is listed twice would be counted twice."""
    repeats = "SELECT call FROM own GROUP BY call HAVING count(*) > 1"
    if database.execute(f"{repeats} LIMIT 1").fetchone():
        database.execute("CREATE OR REPLACE TABLE own AS SELECT DISTINCT * FROM own")
        if clash := database.execute(f"SELECT path FROM results WHERE call IN ({repeats}) LIMIT 1").fetchone():
            raise CodecDetectError(f"{join} lists {clash[0]} more than once, with different values.")
    if not database.execute("SELECT 1 FROM results SEMI JOIN own USING (call) LIMIT 1").fetchone():
        theirs = database.execute("SELECT min(path) FROM results").fetchall()[0][0]
        raise CodecDetectError(
            f"No path in {join} is among the results. It has {example} (relative paths start at its folder), "
            f"and they have {theirs}."
        )
