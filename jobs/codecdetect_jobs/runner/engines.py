"""Where shards run: on this machine's cores, or on Spark."""

import itertools
import math
import os
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, contextmanager
from typing import Any, TypeVar

from codecdetect_jobs.runner.spark import SparkEngine, spark_session, under_spark_submit
from codecdetect_jobs.runner.workers import Workers

S = TypeVar("S")
T = TypeVar("T")

_SPARK_JOBS = 32  # in flight at most; each takes a thread of the driver


class LocalEngine:
    def __init__(self, cores: int | None) -> None:
        available = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        self.cores = cores or available or 1
        self._workers = Workers()

    def run(self, task: Callable[[Any, Workers], Any], shards: list[Any]) -> list[Any]:
        return [task(shard, self._workers) for shard in shards]

    def close(self) -> None:
        self._workers.close()


def runs_on_spark(master: str | None) -> bool:
    return master is not None or under_spark_submit()


class Engine:
    """Runs `task(shard, workers)` for each shard, holding only a few shards for each core at a time."""

    def __init__(self, backend: LocalEngine | SparkEngine, threads: ThreadPoolExecutor) -> None:
        self._backend = backend
        self._threads = threads

    def cores(self) -> int:
        return self._backend.cores

    def map(self, task: Callable[[S, Workers], T], shards: Iterator[S], *, ordered: bool = False) -> Iterator[T]:
        jobs: list[Future[list[T]]] = []
        while True:
            cores = self.cores()
            shards_a_job = 1 if isinstance(self._backend, LocalEngine) else math.ceil(2 * cores / _SPARK_JOBS)
            most_jobs = math.ceil(2 * cores / shards_a_job)
            while len(jobs) < most_jobs and (batch := list(itertools.islice(shards, shards_a_job))):
                jobs.append(self._threads.submit(self._backend.run, task, batch))
            if not jobs:
                return
            job = jobs[0] if ordered else wait(jobs, return_when=FIRST_COMPLETED).done.pop()
            jobs.remove(job)
            yield from job.result()


@contextmanager
def open_engine(master: str | None, workers: int | None) -> Iterator[Engine]:
    with ExitStack() as stack:
        backend: LocalEngine | SparkEngine
        if runs_on_spark(master):
            backend, threads = SparkEngine(stack.enter_context(spark_session(master))), ThreadPoolExecutor(_SPARK_JOBS)
        else:
            backend = LocalEngine(workers)
            threads = ThreadPoolExecutor(backend.cores)
        stack.callback(threads.shutdown, cancel_futures=True)
        stack.enter_context(closing(backend))  # closes first, so that no thread is waited for
        yield Engine(backend, threads)
