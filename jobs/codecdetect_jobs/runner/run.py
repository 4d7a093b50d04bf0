"""Take a step through its items, into an output or back to the caller."""

from __future__ import annotations

import itertools
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from codecdetect_core import storage
from codecdetect_jobs.runner.engines import open_engine
from codecdetect_jobs.runner.output import Output
from codecdetect_jobs.runner.plan import TRY_AGAIN, Packed, Shard, open_plan, unpack, version_of
from codecdetect_jobs.runner.progress import progress
from codecdetect_jobs.runner.step import Counts, Item, Step, Summary, new_counts
from codecdetect_jobs.runner.threads import threaded_map
from codecdetect_jobs.runner.workers import Workers

if TYPE_CHECKING:
    import pyarrow as pa

T = TypeVar("T")
Tally = Callable[["pa.Table"], Counts]

# Permissions are mended and archives restored without any change to the object's size or time.
_PASSING_KINDS = ("transient", "missing", "denied", "archived")


def run_step(
    step: Step,
    items: Iterable[Item],
    output: storage.Uri,
    *,
    master: str | None = None,
    workers: int | None = None,
    overwrite: bool = False,
    prune: bool = False,
    tally: Tally | None = None,
    counts: Counts | None = None,
) -> Summary:
    """Bring `output` up to date with `items`, doing only those that are new, changed or failed for a passing reason.

    Runs on `workers` local processes, or on Spark when given a `master`. `prune` drops the rows of items that are no
    longer listed, and `overwrite` drops all rows first. The summary's counts add `tally` of each table of new rows to
    `counts`, which the listing may still add to.
    """
    started = time.monotonic()
    target = Output(storage.absolute(output).rstrip("/"), step)
    target.check(overwrite=overwrite)
    with open_plan(items) as plan:
        plan.subtract(threaded_map(target.read_record, target.claim(overwrite=overwrite), threads=8), prune=prune)
        to_do = plan.new + plan.changed
        summary = Summary(listed=plan.listed, done_before=plan.listed - to_do, pruned=plan.pruned)
        summary.counts.update(counts or {})
        summary.planning_s = time.monotonic() - started
        if to_do or plan.pruned:
            with open_engine(master, workers) as engine, progress(step.name, to_do) as advance:
                new = map(Shard, target.part_names(), plan.new_items(step.shard_size, engine.cores))
                for done in engine.map(partial(_write_shard, target, tally), itertools.chain(plan.rewrites(), new)):
                    summary.add(done)
                    advance(done.processed)
    summary.elapsed_s = time.monotonic() - started
    target.write_summary({"finished_at": datetime.now(UTC).isoformat(timespec="seconds")} | vars(summary))
    return summary


def _write_shard(output: Output, tally: Tally | None, shard: Shard, workers: Workers) -> Summary:
    """Safe to repeat, as Spark does after losing an executor: it writes the same inputs' rows under the same name."""
    import pyarrow as pa
    import pyarrow.compute as pc

    schema, items = output.step.schema, list(map(unpack, shard.items))
    tables, used = workers.apply(output.step, items) if items else ([schema.empty_table()], Counter())
    table = pa.concat_tables(table.select(schema.names).cast(schema) for table in tables)
    summary = Summary(processed=len(items), rows=len(table), counts=tally(table) if tally else new_counts())
    summary.bytes_read, summary.requests = used["bytes_read"], used["requests"]

    record = {item.entry.path: version_of(item) if item.content is None else TRY_AGAIN for item in items}
    if "error_kind" in schema.names:
        failures = zip(table["path"].to_pylist(), table["error_kind"].to_pylist(), strict=True)
        record |= {path: TRY_AGAIN for path, kind in failures if kind in _PASSING_KINDS}
    if shard.stale:
        old_table, old_record = output.read_part(shard.part)
        table = pa.concat_tables([old_table.filter(~pc.field("path").isin(shard.stale)), table])
        record |= {path: old_record[path] for path in old_record.keys() - shard.stale}
    if record:
        output.write_part(shard.part, table, record)
    else:
        output.remove_part(shard.part)
    return summary


def stream(
    name: str,
    function: Callable[[list[Item]], T],
    items: Iterable[Item],
    *,
    shard_size: int,
    master: str | None = None,
    workers: int | None = None,
    bar: bool = True,
) -> Iterator[T]:
    """`function` of one batch of items after another, in order, on the engines of `run_step`. Nothing is stored."""
    with (
        open_plan(items) as plan,
        open_engine(master, workers) as engine,
        progress(name, plan.listed, bar=bar) as advance,
    ):
        batches = plan.new_items(shard_size, engine.cores)
        for count, answers in engine.map(partial(_answer_batch, function), batches, ordered=True):
            advance(count)
            yield from answers


def _answer_batch(function: Callable[[list[Item]], T], batch: list[Packed], workers: Workers) -> tuple[int, list[T]]:
    return len(batch), workers.apply(function, list(map(unpack, batch)))[0]
