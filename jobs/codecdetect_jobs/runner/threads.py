"""Overlap waits on storage."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from codecdetect_core import storage

S = TypeVar("S")
T = TypeVar("T")


def threaded_map(function: Callable[[S], T], values: Iterable[S], threads: int = 16) -> Iterator[T]:
    """`map` in order on several threads. Unlike `Executor.map`, it reads only a little ahead, and stops at an error."""
    pool = ThreadPoolExecutor(threads)
    ahead: deque[Future[T]] = deque()
    try:
        for value in values:
            ahead.append(pool.submit(function, value))
            if len(ahead) >= 2 * threads:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def map_over_storage(function: Callable[[S], T], values: list[S], paths: Iterable[str]) -> Iterator[T]:
    """On threads when any path is in S3, where requests mostly wait. Local files are quicker without."""
    overlap = len(values) > 1 and any(map(storage.is_s3, paths))
    return threaded_map(function, values) if overlap else map(function, values)
