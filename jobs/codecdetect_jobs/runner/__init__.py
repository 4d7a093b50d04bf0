"""The one runner: sharding, crash isolation, atomic writes, resumption and progress, with or without Spark."""

from codecdetect_jobs.runner.output import parts
from codecdetect_jobs.runner.run import run_step, stream
from codecdetect_jobs.runner.spark import spark_session
from codecdetect_jobs.runner.step import Item, Step, Summary
from codecdetect_jobs.runner.workers import allow_seconds

__all__ = ["Item", "Step", "Summary", "allow_seconds", "parts", "run_step", "spark_session", "stream"]
