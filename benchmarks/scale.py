"""How `classify` scales. Each part prints its figures beside their targets.

python -m benchmarks.scale ratios      # two cores, Spark and the SQL function against one core; needs an idle machine
python -m benchmarks.scale s3          # requests and bytes for each call, and the cost of 30 ms of latency
python -m benchmarks.scale million     # the driver's memory, growth of time, and a rerun with 1% new
"""

import argparse
import json
import os
import subprocess
import tempfile
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.calls import STORED_AS, make_call
from benchmarks.proxy import Proxy
from benchmarks.servers import SeaweedFS, stay_on_loopback
from codecdetect_core import storage
from codecdetect_core.storage.s3_client import client
from codecdetect_jobs.classify import Job
from codecdetect_jobs.runner import Summary, spark_session
from codecdetect_jobs.runner.threads import threaded_map

Figures = dict[str, float]

TARGETS = {
    "two cores against one": "at least 1.8",
    "Spark against no Spark": "at least 0.85",
    "Detector.classify against the command": "0.8 to 1.25",
    "detect_codec against the command": "0.8 to 1.25",
    "requests for a three-minute call": "at most 4",
    "MB for an hour of wav": "at most 4",
    "MB for an hour of mp3": "at most 4",
    "throughput with 30 ms added against none": "at least 0.8",
    "driver MB, large run": "under 1000",
    "driver memory, large against small": "at most 1.2",
    "time for each recording, large against small": "about 1",
    "rerun with 1% new against the first run": "under 0.1",
}
_LINKS_A_FILE = 50_000  # ext4 allows 65,000
_FILES_A_FOLDER = 1000


def three_minute_calls(scratch: Path, corpus: Path | None, speakers: int = 4) -> list[Path]:
    return [make_call(scratch / f"{n}.{kind}", 180, n, corpus) for n in range(speakers) for kind in STORED_AS]


def link_archive(folder: Path, calls: list[Path], numbers: range) -> str:
    """Hard links, which cost no disk."""
    for n in numbers:
        call = calls[n % len(calls)]
        source = call.with_stem(f"{call.stem}-copy-{n // _LINKS_A_FILE}")
        if not source.exists():
            source.write_bytes(call.read_bytes())
        day = folder / f"{n // _FILES_A_FOLDER:04}"
        day.mkdir(parents=True, exist_ok=True)
        os.link(source, day / f"call-{n:08}{call.suffix}")
    return str(folder)


def _seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def _store(scratch: Path, name: str, **engine: object) -> Summary:
    summary = Job([name], **engine).store(str(scratch / uuid.uuid4().hex))
    assert not summary.counts["recordings_with_errors"], summary
    return summary


def _calls_per_second(scratch: Path, archive: str, first_call: str, workers: int) -> float:
    """Once started: the time of a run over one call is taken off."""
    start_s = min(_store(scratch, first_call, workers=1).elapsed_s for _ in range(2))
    run = _store(scratch, archive, workers=workers)
    return run.processed / max(run.elapsed_s - start_s, 1e-3)


def ratios(scratch: Path, count: int, corpus: Path | None) -> Figures:
    from codecdetect_core import Detector
    from codecdetect_jobs import detect_codec

    calls = three_minute_calls(scratch, corpus)
    archive = link_archive(scratch / "archive", calls, range(count))
    half = link_archive(scratch / "half", calls, range(count // 2))
    few = link_archive(scratch / "few", calls, range(min(count, 16)))
    paths = sorted(entry.path for entry in storage.walk(half))
    one = _calls_per_second(scratch, half, str(calls[0]), workers=1)
    two = _calls_per_second(scratch, archive, str(calls[0]), workers=2)
    detector, some = Detector(), paths[: len(paths) // 2]
    detector.classify(calls[1])
    library = len(some) / _seconds(lambda: [detector.classify(path) for path in some])
    with spark_session("local[2]") as spark:
        _store(scratch, few, master="local[2]")
        on_spark = count / _store(scratch, archive, master="local[2]").elapsed_s

        def query(paths: list[str]) -> float:
            frame = spark.createDataFrame([(path,) for path in paths], "path string").repartition(2).cache()
            frame.count()
            return len(paths) / _seconds(frame.select(detect_codec("path")).write.format("noop").mode("append").save)

        query(paths[:16])
        in_sql = query([entry.path for entry in storage.walk(archive)])
    return {
        "calls a second, one core": one,
        "two cores against one": two / one,
        "Spark against no Spark": on_spark / two,
        "Detector.classify against the command": library / one,
        "detect_codec against the command": in_sql / two,
    }


def s3_traffic(scratch: Path, prefix: str, calls: list[Path], count: int, hours: list[Path]) -> Figures:
    contents = [call.read_bytes() for call in calls]
    list(threaded_map(lambda n: storage.write_bytes(f"{prefix}/calls/{n}", contents[n % len(calls)]), range(count), 4))
    figures = {}
    with Proxy(direct := os.environ["AWS_ENDPOINT_URL"]) as proxy:
        os.environ["AWS_ENDPOINT_URL"] = proxy.url
        try:
            run = Job([f"{prefix}/calls"], workers=1).store(f"{prefix}/results")
            figures["requests for a three-minute call"] = (
                proxy.counts["requests"] / count
            )  # listing and output included
            figures["MB for a three-minute call"] = run.bytes_read / count / 1e6
            quick = _calls_per_second(scratch, f"{prefix}/calls", f"{prefix}/calls/0", workers=1)
            proxy.delay_s = 0.03
            slow = _calls_per_second(scratch, f"{prefix}/calls", f"{prefix}/calls/0", workers=1)
        finally:
            os.environ["AWS_ENDPOINT_URL"] = direct
    figures |= {"calls a second from S3, one core": quick, "throughput with 30 ms added against none": slow / quick}
    for hour in hours:
        storage.write_bytes(f"{prefix}/{hour.name}", hour.read_bytes())
        run = _store(scratch, f"{prefix}/{hour.name}")
        figures[f"MB for an hour of {hour.suffix[1:]}"] = run.bytes_read / 1e6
        figures[f"requests for an hour of {hour.suffix[1:]}"] = run.requests
    return figures


def s3(scratch: Path, count: int, corpus: Path | None) -> Figures:
    hours = [make_call(scratch / f"hour.{kind}", 3600, 0, corpus) for kind in STORED_AS]
    with SeaweedFS(scratch / "s3") as server:
        os.environ["AWS_ENDPOINT_URL"] = f"http://127.0.0.1:{server.port}"
        client().create_bucket(Bucket="scale")
        return s3_traffic(scratch, "s3://scale", three_minute_calls(scratch, corpus), count, hours)


def _measured_run(archive: str, output: Path, options: list[str]) -> Figures:
    """The driver is the command's own process and, with Spark, its JVM."""
    started, peaks, cpu = time.perf_counter(), {}, {}
    run = psutil.Popen(
        ["codecdetect", "classify", archive, "--output", str(output), *options], stdin=subprocess.DEVNULL
    )
    while run.poll() is None:
        with suppress(psutil.Error):
            for process in (run, *run.children(recursive=True)):
                cpu[process.pid] = sum(process.cpu_times()[:2])
                if process is run or process.name() == "java":
                    peaks[process.name()] = max(peaks.get(process.name(), 0), process.memory_info().rss)
        time.sleep(0.1)
    assert run.returncode == 0
    summary = json.loads((output / "_summary.json").read_text())
    measured = {
        "seconds": time.perf_counter() - started,
        "CPU seconds": sum(cpu.values()),
        "MB": sum(peaks.values()) / 1e6,
    }
    return measured | {"recordings": summary["processed"], "planning seconds": summary["planning_s"]}


def million(scratch: Path, count: int, corpus: Path | None, seconds: float = 0.4, master: str | None = None) -> Figures:
    """Ratios of time are in CPU seconds of all the run's processes, which other work on the machine hardly moves."""
    calls = [make_call(scratch / "short.wav", seconds, 0, corpus)]
    options = ["--master", master] if master else []
    archive, runs = scratch / "archive", {}
    runs["small"] = _measured_run(link_archive(archive, calls, range(count // 10)), scratch / "small", options)
    runs["large"] = _measured_run(link_archive(archive, calls, range(count // 10, count)), scratch / "large", options)
    link_archive(archive, calls, range(count, count + count // 100))
    runs["rerun"] = _measured_run(str(archive), scratch / "large", options)
    small, large, rerun = runs.values()
    return {f"{name} run: {what}": value for name, run in runs.items() for what, value in run.items()} | {
        "output bytes for each recording": sum(f.size_bytes for f in storage.walk(scratch / "large")) / count / 1.01,
        "driver MB, large run": max(large["MB"], rerun["MB"]),
        "driver memory, large against small": large["MB"] / small["MB"],
        "time for each recording, large against small": large["CPU seconds"] / small["CPU seconds"] / 10,
        "rerun with 1% new against the first run": rerun["CPU seconds"] / large["CPU seconds"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="+", choices=["ratios", "s3", "million"])
    parser.add_argument("--recordings", type=int, help="6,000 for ratios, 800 for s3 and 1,000,000 for million")
    parser.add_argument("--speech", type=Path, help="a folder of uncoded speech; without it, speech is synthesised")
    parser.add_argument("--seconds", type=float, default=0.4, help="length of the million; under 0.5, none is judged")
    parser.add_argument("--master", help="run the million on Spark")
    options = parser.parse_args()
    stay_on_loopback()
    for part in options.parts:
        with tempfile.TemporaryDirectory(prefix="codecdetect-scale-") as folder:
            if part == "million":
                count = options.recordings or 1_000_000
                figures = million(Path(folder), count, options.speech, options.seconds, options.master)
            else:
                measure, count = {"ratios": (ratios, 6000), "s3": (s3, 800)}[part]
                figures = measure(Path(folder), options.recordings or count, options.speech)
        for name, value in figures.items():
            print(f"{name:46} {value:12,.3f}  {TARGETS.get(name, '')}", flush=True)


if __name__ == "__main__":
    main()
