"""What a job gives the runner, and what it gets back."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from codecdetect_core.errors import RecordingError
from codecdetect_core.storage import Entry

if TYPE_CHECKING:
    import pyarrow as pa

Counts = defaultdict[str, float]


def new_counts() -> Counts:
    return defaultdict(int)


@dataclass(frozen=True, slots=True)
class Item:
    """One input. It is done again when its size, time or columns change."""

    entry: Entry
    columns: dict[str, Any] = field(default_factory=dict)  # a manifest's other columns
    rank: int = 0  # items are taken by rank, then by path
    content: bytes | Path | None = None  # for an input that its path can't fetch again, such as a pipe
    failure: RecordingError | None = None  # set by the runner when the item has just killed a worker


class Step(Protocol):
    """A picklable function from items to rows, which knows no engine.

    Each row has its item's `path`. An item may give any number of rows. Where the rows have an `error_kind`, an item
    that failed for a passing reason is tried again by the next run.
    """

    @property
    def name(self) -> str: ...

    @property
    def schema(self) -> pa.Schema: ...

    @property
    def identity(self) -> dict[str, Any]:
        """The model or recipe, as JSON. Rows of different identities never share an output."""

    @property
    def shard_size(self) -> int:
        """The most items in one part."""

    @property
    def write_options(self) -> dict[str, Any]:
        """Options of `pyarrow.parquet.write_table`."""

    def __call__(self, items: list[Item]) -> pa.Table: ...


@dataclass
class Summary:
    """One run's own work."""

    listed: int = 0
    done_before: int = 0
    processed: int = 0
    pruned: int = 0
    rows: int = 0
    bytes_read: int = 0
    requests: int = 0
    planning_s: float = 0.0
    elapsed_s: float = 0.0
    counts: Counts = field(default_factory=new_counts)  # whatever the job tallies

    def add(self, shard: Summary) -> None:
        self.processed += shard.processed
        self.rows += shard.rows
        self.bytes_read += shard.bytes_read
        self.requests += shard.requests
        for name, amount in shard.counts.items():
            self.counts[name] += amount
