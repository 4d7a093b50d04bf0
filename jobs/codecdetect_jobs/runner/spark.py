"""Spark as the runner's engine."""

from __future__ import annotations

import functools
import os
import shutil
import sys
import uuid
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from codecdetect_core.errors import CodecDetectError
from codecdetect_jobs.runner.workers import Workers

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

_LOGGING = Path(__file__).with_name("log4j2.properties")
_SETTINGS = {
    "spark.ui.showConsoleProgress": "false",
    "spark.executorEnv.ORT_DISABLE_TELEMETRY": "1",
}
_LOOPBACK_ONLY = {
    "spark.ui.enabled": "false",
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
}

# This JVM only hands out tasks. Its optimising compiler would cost more than it saves, and its heap would fill with
# garbage: finished shards go only in a full collection. The user's own options come later, and win.
_JVM_OPTIONS = (
    "-XX:TieredStopAtLevel=1 -Xms64m -Xmn32m -Dspark.cleaner.periodicGC.interval=15s "
    f"-Dlog4j2.configurationFile={_LOGGING.as_uri()}"
)


def under_spark_submit() -> bool:
    return "PYSPARK_GATEWAY_PORT" in os.environ


@contextmanager
def spark_session(master: str | None) -> Iterator[SparkSession]:
    """The caller's session if there is one, else one that is stopped afterwards. None takes spark-submit's master."""
    try:
        from pyspark import SparkContext
        from pyspark.sql import SparkSession
    except ImportError:
        raise CodecDetectError("Spark is not installed. Run: pip install 'codecdetect[spark]'") from None

    if SparkContext._active_spark_context is not None:
        yield SparkSession.builder.getOrCreate()
        return
    if not (under_spark_submit() or os.environ.get("JAVA_HOME") or shutil.which("java")):
        raise CodecDetectError("Spark needs Java 17 or later. On Debian: apt-get install default-jre-headless")
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    settings = _SETTINGS | ({"spark.master": master} if master else {})
    if not under_spark_submit():
        master = master or "local[*]"
        settings |= {"spark.master": master, "spark.app.name": "codecdetect"}
        own_options = os.environ.get("SPARK_SUBMIT_OPTS", "").removeprefix(_JVM_OPTIONS)
        os.environ["SPARK_SUBMIT_OPTS"] = f"{_JVM_OPTIONS} {own_options.strip()}"
        if master.startswith("local"):
            settings |= _LOOPBACK_ONLY
            os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas")  # no job here uses pandas
            session = SparkSession.builder.config(map=dict(settings)).getOrCreate()
    except Exception as error:  # py4j and pyspark share no base class
        raise CodecDetectError(f"Spark could not start: {_cause(error)}") from error
    try:
        yield session
    finally:
        session.stop()


def _cause(error: Exception) -> str:
    """A Java or Python error without its Java stack."""
    lines = [line for line in str(error).splitlines() if line.strip() and not line.startswith("\t")]
    return "\n".join(lines[:40])


@functools.cache
def executor_workers() -> Workers:
    """The worker of this Spark Python process. It outlives a task, and so does the model that it has loaded."""
    return Workers()


def _run_task(task: Callable[[Any, Workers], Any], shard: Any) -> Any:
    try:
        return task(shard, executor_workers())
    except CodecDetectError as error:  # as a value, so that Spark neither retries it nor buries it in a Java stack
        return CodecDetectError(str(error))


class SparkEngine:
    """Many small jobs, several at once, so that the driver holds only the shards in flight and no core waits."""

    def __init__(self, session: SparkSession) -> None:
        self._context = session.sparkContext
        self._tag = f"codecdetect-{uuid.uuid4()}"

    @property
    def cores(self) -> int:
        """Asked each time, since executors come and go."""
        return self._context.defaultParallelism

    def run(self, task: Callable[[Any, Workers], Any], shards: list[Any]) -> list[Any]:
        try:
            self._context.addJobTag(self._tag)
            answers = self._context.parallelize(shards, len(shards)).map(functools.partial(_run_task, task)).collect()
        except Exception as error:
            raise CodecDetectError(f"Spark gave up; run it again to do what is left.\n{_cause(error)}") from error
        for answer in answers:
            if isinstance(answer, CodecDetectError):
                raise answer
        return answers

    def close(self) -> None:
        if self._context._jsc is not None:
            self._context.cancelJobsWithTag(self._tag)
