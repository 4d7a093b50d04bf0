"""Classify many recordings. The command, the Spark job and the SQL function all go through `Classifier`."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, BinaryIO

from codecdetect_core import storage
from codecdetect_core.errors import CodecDetectError, RecordingError, require_named
from codecdetect_core.result import Result
from codecdetect_jobs.inputs import Listing, Manifest
from codecdetect_jobs.runner import Item, Summary, allow_seconds, run_step, stream
from codecdetect_jobs.runner.engines import runs_on_spark
from codecdetect_jobs.runner.step import Counts, new_counts
from codecdetect_jobs.runner.threads import map_over_storage

if TYPE_CHECKING:
    import pyarrow as pa

    from codecdetect_core.audio import RawFormat
    from codecdetect_core.detector import Detector

Row = dict[str, Any]

FIELDS = tuple(field.name for field in dataclasses.fields(Result))

# A recording counts as hung after a minute, and a second more for each 30 kB: far above what a timeline needs.
_PATIENCE_S, _SLOWEST_BYTES_PER_S, _MOST_PATIENCE_S = 60, 30_000, 3600


def result_schema() -> pa.Schema:
    import pyarrow as pa

    text, number, time = pa.string(), pa.float64(), pa.timestamp("us", "UTC")
    segment = pa.struct({"start_s": number, "end_s": number, "codec": text, "confidence": number})
    types = {
        **dict.fromkeys(("path", "status", "codec", "container_codec", "g711_law"), text),
        **dict.fromkeys(("error_kind", "message", "model"), text),
        **dict.fromkeys(("bitrate_kbps", "confidence", "duration_s", "bandwidth_hz", "analysed_s"), number),
        **dict.fromkeys(("modified_at", "classified_at"), time),
        **dict.fromkeys(("chain", "also_found"), pa.list_(text)),
        **dict.fromkeys(("channel", "sample_rate"), pa.int32()),
        "size_bytes": pa.int64(),
        "scores": pa.map_(text, number),
        "segments": pa.list_(segment),
        "damaged": pa.bool_(),
    }
    return pa.schema([(name, types[name]) for name in FIELDS])


@functools.lru_cache(maxsize=4)
def _detector(uri: str | None, sha256: str | None) -> Detector:
    from codecdetect_core import Detector

    with storage.traffic.uncounted():  # a summary's bytes are those of recordings
        detector = Detector(uri)
    if sha256 not in (None, detector.model_sha256):
        raise CodecDetectError(
            f"A worker's copy of {uri or 'the shipped model'} is not the one that the run began with."
        )
    return detector


def _as_row(result: Result) -> Row:
    row = {name: getattr(result, name) for name in FIELDS}
    if result.segments:
        row["segments"] = [dataclasses.asdict(segment) for segment in result.segments]
    return row


def _allow_time_for(item: Item) -> None:
    allow_seconds(min(_PATIENCE_S + (item.entry.size_bytes or 0) / _SLOWEST_BYTES_PER_S, _MOST_PATIENCE_S))


@contextmanager
def _costing_one_row(item: Item) -> Iterator[None]:
    try:
        yield
    except (RecordingError, CodecDetectError, ImportError):  # the last two would fail every recording
        raise
    except Exception as error:  # the worker may be at fault rather than the recording, so the next run tries again
        raise RecordingError(f"{item.entry.path}: reading it failed unexpectedly ({error!r})", "transient") from error


@dataclass(frozen=True)
class Classifier:
    """Gives each item's rows. Picklable: each worker loads the model once."""

    model: str | None = None
    timeline: bool = False
    raw: RawFormat | None = None
    model_sha256: str | None = None

    def pinned(self) -> Classifier:
        """The same, held to the model as it is now, wherever and whenever a worker loads it.

        The model is loaded in full, so that a damaged one stops a run before `--overwrite` has dropped any rows.
        """
        from codecdetect_core import Detector

        model = storage.absolute(self.model) if self.model else None
        return dataclasses.replace(self, model=model, model_sha256=Detector(model).model_sha256)

    def __call__(self, items: list[Item]) -> list[list[Row]]:
        begin = functools.partial(self._begin, _detector(self.model, self.model_sha256))
        return [finish() for finish in map_over_storage(begin, items, (item.entry.path for item in items))]

    def _begin(self, detector: Detector, item: Item) -> Callable[[], list[Row]]:
        """Does all that waits on storage, and returns the rest: threads that only compute slow each other down."""
        _allow_time_for(item)
        if item.failure or not storage.is_fetched_whole(item.entry):
            rows = self._rows(detector, item)
            return lambda: rows
        try:
            with _costing_one_row(item):
                return functools.partial(self._rows, detector, item, storage.open_read(item.entry))
        except RecordingError as error:
            return functools.partial(self._rows, detector, dataclasses.replace(item, failure=error))

    def _rows(self, detector: Detector, item: Item, fetched: BinaryIO | None = None) -> list[Row]:
        _allow_time_for(item)
        try:
            with _costing_one_row(item):
                results = self._results(detector, item, fetched)
        except RecordingError as error:
            results = [detector.error_result(item.entry, error)]
        return [_as_row(result) | item.columns for result in results]

    def _results(self, detector: Detector, item: Item, fetched: BinaryIO | None) -> list[Result]:
        if item.failure:
            raise item.failure
        classify = functools.partial(detector.classify, entry=item.entry, timeline=self.timeline, raw=self.raw)
        if isinstance(item.content, bytes):
            return classify(item.content)
        if opened := item.content.open("rb") if item.content else fetched:
            with opened as file:
                return classify(file)
        return classify(item.entry.path)

    @property
    def shard_size(self) -> int:
        """Seconds of work: little to lose in a crash, and much more than a Spark task costs to start."""
        return 200 if self.timeline else 2000


@dataclass(frozen=True)
class ClassifyStep:
    classifier: Classifier
    schema: pa.Schema
    name = "classify"

    @property
    def identity(self) -> dict[str, Any]:
        raw = self.classifier.raw
        return {
            "model": self.classifier.model_sha256,
            "timeline": self.classifier.timeline,
            "encoding": dataclasses.asdict(raw) if raw else None,
        }

    @property
    def shard_size(self) -> int:
        return self.classifier.shard_size

    @property
    def write_options(self) -> dict[str, Any]:
        # Spark can't read the nanosecond times that a manifest may bring.
        return {"compression": "zstd", "coerce_timestamps": "us", "allow_truncated_timestamps": True}

    def __call__(self, items: list[Item]) -> pa.Table:
        import pyarrow as pa

        return pa.Table.from_pylist([row for rows in self.classifier(items) for row in rows], self.schema)


def _tally(rows: Iterable[Row], counts: Counts) -> None:
    """Statuses and codecs count channels; the rest counts recordings."""
    for _, group in itertools.groupby(rows, key=lambda row: row["path"]):
        channels = list(group)
        counts["recordings_with_errors"] += any(row["status"] == "error" for row in channels)
        counts["audio_hours"] += (channels[0]["duration_s"] or 0) / 3600
        for row in channels:
            counts[f"status.{row['status']}"] += 1
            if row["codec"]:
                counts[f"codec.{row['codec']}"] += 1


def _tally_table(table: pa.Table) -> Counts:
    counts = new_counts()
    _tally(table.select(["path", "status", "codec", "duration_s"]).to_pylist(), counts)
    return counts


@dataclass(frozen=True)
class Job:
    """What to classify, how, and on which engine."""

    inputs: list[str]
    manifest: str | None = None
    trust_manifest: bool = False
    classifier: Classifier = Classifier()
    master: str | None = None
    workers: int | None = None

    def _open_manifest(self) -> Manifest | None:
        if not self.inputs and not self.manifest:
            raise CodecDetectError("Name a recording, a folder or an s3:// prefix, or give --manifest.")
        return Manifest(self.manifest, reserved=FIELDS, trusted=self.trust_manifest) if self.manifest else None

    def _items(self, listing: Listing, manifest: Manifest | None) -> Iterator[Item]:
        """The manifest comes first, so that a recording which is also named keeps its columns."""
        if manifest is None:
            return listing.of_inputs(self.inputs)
        blank = dict.fromkeys(manifest.columns)
        named = (dataclasses.replace(item, columns=blank) for item in listing.of_inputs(self.inputs))
        return itertools.chain(manifest.items(first_rank=len(self.inputs)), named)

    def store(self, output: str, *, overwrite: bool = False, prune: bool = False) -> Summary:
        """Bring a folder or prefix of Parquet results up to date."""
        import pyarrow as pa

        require_named(output, "The output")
        manifest = self._open_manifest()
        schema = pa.schema([*result_schema(), *(manifest.fields() if manifest else [])])
        with Listing(outside=output, portable=runs_on_spark(self.master)) as listing:
            return run_step(
                ClassifyStep(self.classifier.pinned(), schema),
                self._items(listing, manifest),
                output,
                master=self.master,
                workers=self.workers,
                overwrite=overwrite,
                prune=prune,
                tally=_tally_table,
                counts=listing.counts,
            )

    def rows(self, summary: Summary, *, bar: bool = True) -> Generator[Row, None, None]:
        """The results in the order of the inputs, counted into `summary` as they pass."""
        on_spark = runs_on_spark(self.master)
        classifier = self.classifier.pinned() if on_spark else self.classifier  # alone, only a worker loads the model
        with Listing(portable=on_spark) as listing:
            items = self._items(listing, self._open_manifest())
            shard_size = classifier.shard_size if on_spark else classifier.shard_size // 4  # the first rows come soon
            batches = stream(
                "classify", classifier, items, shard_size=shard_size, master=self.master, workers=self.workers, bar=bar
            )
            for rows in itertools.chain.from_iterable(batches):
                summary.processed += 1
                _tally(rows, summary.counts)
                yield from rows
            summary.counts.update(listing.counts)
