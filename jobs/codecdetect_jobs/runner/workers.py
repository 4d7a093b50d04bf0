"""Child processes that do the decoding, so that an input which crashes or hangs one costs only itself.

They never write to an output, so one that outlives a killed run does no harm.
"""

import os
import pickle
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import Connection, Pipe
from typing import Any, TypeVar

from codecdetect_core.errors import CodecDetectError, RecordingError
from codecdetect_core.storage import traffic
from codecdetect_jobs.runner.step import Item

T = TypeVar("T")

_ENVIRONMENT = {"ORT_DISABLE_TELEMETRY": "1"} | {
    f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL", "NUMBA")
}
_START = "import sys; sys.path[:] = sys.argv[2:]; from codecdetect_jobs.runner.workers import serve; serve(sys.argv[1])"
_deadline: float | None = None  # None outside a worker
_deadline_lock = threading.Lock()


def allow_seconds(seconds: float) -> None:
    """In a worker, count it as hung unless the step returns or calls this again in time. Never shortens the time."""
    global _deadline
    with _deadline_lock:
        if _deadline is not None and (deadline := time.monotonic() + seconds) > _deadline:
            _deadline = deadline
            signal.setitimer(signal.ITIMER_REAL, seconds)  # the kernel ends the process, whatever code it is stuck in


def serve(descriptor: str) -> None:
    """A worker's life: answer calls until the parent goes away."""
    global _deadline
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    connection = Connection(int(descriptor))
    loaded, function = b"", None
    with suppress(EOFError, ConnectionError):
        while True:
            pickled, items = connection.recv()
            if pickled != loaded:
                loaded, function = pickled, pickle.loads(pickled)
            connection.send("started")
            _deadline, before = 0.0, traffic.total()
            answer = _answer(function, items)
            signal.setitimer(signal.ITIMER_REAL, 0)
            connection.send((answer, traffic.total() - before))
            del answer, items


def _answer(function: Any, items: list[Item]) -> Any:
    try:
        return function(items)
    except (CodecDetectError, RecordingError) as error:
        return CodecDetectError(str(error))
    except Exception:
        return CodecDetectError(f"a worker failed:\n{traceback.format_exc()}")


class _Died(RecordingError):
    """A worker ended in the middle of a call."""


class _Worker:
    def __init__(self) -> None:
        self._connection, theirs = Pipe()
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-c", _START, str(theirs.fileno()), *sys.path],
                stdin=subprocess.DEVNULL,
                stdout=2,  # standard output is for results
                pass_fds=[theirs.fileno()],
                env=os.environ | _ENVIRONMENT,
            )

    def call(self, pickled: bytes, items: list[Item]) -> tuple[Any, Counter[str]]:
        started = False
        try:
            self._connection.send((pickled, items))
            started = bool(self._connection.recv())
            return self._connection.recv()
        except (EOFError, OSError):
            status = self.process.wait()
        if not started and status >= 0:
            raise CodecDetectError("a worker process could not start; it said why on standard error")
        if status == -signal.SIGALRM:
            raise _Died("reading it hung, and was given up", "transient")
        if status in (-signal.SIGKILL, -signal.SIGTERM):
            raise _Died("the process reading it was killed, perhaps for want of memory", "transient")
        cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        raise _Died(f"it crashed the decoder ({cause})", "crashed")


class Workers:
    """Starts a worker for each thread that calls at the same time, and keeps it for later calls."""

    def __init__(self) -> None:
        self._idle: list[_Worker] = []
        self._all: list[_Worker] = []
        self._closed = False
        self._lock = threading.Lock()

    def apply(self, function: Callable[[list[Item]], T], items: list[Item]) -> tuple[list[T], Counter[str]]:
        """`function(items)` in one or more pieces, and the storage traffic that it caused.

        When that kills the worker, each item is tried alone. One that kills a worker alone is given to `function`
        once more with its `failure` set, for it to answer without touching the input.
        """
        pickled = pickle.dumps(function)
        try:
            answers = [self._call(pickled, items)]
        except _Died:
            answers = [self._call_alone(pickled, item) for item in items]
        return [answer for answer, _ in answers], sum((used for _, used in answers), Counter())

    def _call_alone(self, pickled: bytes, item: Item) -> tuple[Any, Counter[str]]:
        try:
            return self._call(pickled, [item])
        except _Died as death:
            failure = RecordingError(f"{item.entry.path}: {death}", death.kind)
        try:
            return self._call(pickled, [replace(item, failure=failure)])
        except _Died:
            raise CodecDetectError(str(failure)) from None

    def _call(self, pickled: bytes, items: list[Item]) -> tuple[Any, Counter[str]]:
        with self._lock:
            if self._closed:
                raise CodecDetectError("the run was stopped")
            if not self._idle:
                self._all = [*(worker for worker in self._all if worker.process.returncode is None), _Worker()]
                self._idle.append(self._all[-1])
            worker = self._idle.pop()
        answer, used = worker.call(pickled, items)
        self._idle.append(worker)
        if isinstance(answer, CodecDetectError):
            raise answer
        return answer, used

    def close(self) -> None:
        with self._lock:
            self._closed = True
        for worker in self._all:
            worker.process.kill()
        for worker in self._all:
            worker.process.wait()
