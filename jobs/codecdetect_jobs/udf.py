"""`detect_codec`, for Spark SQL and DataFrames."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

import pyarrow as pa

from codecdetect_core.storage import Entry
from codecdetect_jobs.classify import Classifier, result_schema
from codecdetect_jobs.inputs import look_at
from codecdetect_jobs.runner import Item
from codecdetect_jobs.runner.spark import executor_workers
from codecdetect_jobs.runner.threads import map_over_storage

if TYPE_CHECKING:
    from pyspark.sql import Column, SparkSession

    from codecdetect_core.audio import RawFormat

_RESULTS = pa.list_(pa.struct(result_schema()))
_BYTES = "(bytes)"
_FILE_SCHEME = re.compile(r"^file:(//)?(?=/)")


def _as_item(value: str | bytes) -> Item:
    if isinstance(value, bytes):
        return Item(Entry(_BYTES, len(value)), columns={"path": None}, content=value)
    entry = look_at(path := _FILE_SCHEME.sub("", value))
    if entry.size_bytes is None and path != value:  # input_file_name() quotes its URLs, and binaryFile does not
        entry = look_at(unquote(path))
    return Item(entry)


def _detect(classifier: Classifier, batches: Iterator[pa.Array]) -> Iterator[pa.Array]:
    for batch in batches:
        for start in range(0, len(batch), classifier.shard_size):
            values = batch[start : start + classifier.shard_size].to_pylist()
            given = [value for value in values if value is not None]
            if not all(isinstance(value, str | bytes) for value in given):
                raise TypeError(f"detect_codec takes a path (string) or a file's bytes (binary), not {batch.type}")
            items = list(map_over_storage(_as_item, given, (value for value in given if isinstance(value, str))))
            answers = (rows for piece in executor_workers().apply(classifier, items)[0] for rows in piece)
            yield pa.array([None if value is None else next(answers) for value in values], _RESULTS)


def _function(model: str | None, timeline: bool, raw: RawFormat | None) -> Any:
    from pyspark.sql.functions import arrow_udf
    from pyspark.sql.pandas.types import from_arrow_type

    classifier = Classifier(model, timeline, raw).pinned()

    @arrow_udf(from_arrow_type(_RESULTS))  # type: ignore[call-overload]
    def detect_codec(batches: Iterator[pa.Array]) -> Iterator[pa.Array]:
        return _detect(classifier, batches)

    # Were it deterministic, Spark would copy it into any filter on its result, and read each recording twice.
    return detect_codec.asNondeterministic()


def detect_codec(
    recording: Column | str, *, model: str | None = None, timeline: bool = False, raw: RawFormat | None = None
) -> Column:
    """An array of results, one for each channel, from a column of paths or of files' bytes. Null gives null."""
    return _function(model, timeline, raw)(recording)


def register_udf(
    spark: SparkSession,
    name: str = "detect_codec",
    *,
    model: str | None = None,
    timeline: bool = False,
    raw: RawFormat | None = None,
) -> None:
    """Make `detect_codec` callable from SQL in the caller's session."""
    spark.udf.register(name, _function(model, timeline, raw))
