"""How `classify` scales. Each part prints its figures beside their targets.

python -m benchmarks.scale spark       # Spark against no Spark, and a rerun with 1% new; needs an idle machine
python -m benchmarks.scale s3          # requests and bytes, and the cost of 30 ms of latency; needs an idle machine
python -m benchmarks.scale million     # the driver's memory, and growth of time
"""

import argparse
import json
import os
import resource
import shutil
import subprocess
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from benchmarks.calls import STORED_AS, make_call, repeat
from benchmarks.proxy import Proxy
from benchmarks.servers import SeaweedFS, stay_on_loopback
from codecdetect_core import Detector, storage
from codecdetect_core.storage.s3_client import client
from codecdetect_jobs.classify import Job
from codecdetect_jobs.runner import Summary, spark_session

Figures = dict[str, float]

TARGETS = {
    "Spark against no Spark": "at least 0.85",
    "rerun with 1% new against the first run": "under 0.1",
    "requests for a three-minute call": "at most 4",
    "most MB for an hour of wav": "at most 4",
    "most MB for an hour of mp3": "at most 4",
    "throughput with 30 ms added against none": "at least 0.8",
    "driver MB, large run": "under 1000",
    "driver memory, large against small": "at most 1.2",
    "time for each recording, large against small": "about 1",
}
_LINKS_A_FILE = 50_000  # ext4 allows 65,000
_FILES_A_FOLDER = 1000
_SPARK_CORE_S, _LATENCY_CORE_S = 50, 10  # of judging in each timed run
_HOURS_A_FORMAT = 3


def link_archive(folder: Path, calls: list[Path], numbers: range) -> str:
    """Hard links, which cost no disk, to copies beside the folder."""
    for n in numbers:
        call = calls[n % len(calls)]
        source = folder.with_name(f"copy-{n // _LINKS_A_FILE}-{n % len(calls)}{call.suffix}")
        if not source.exists():
            shutil.copy(call, source)
        day = folder / f"{n // _FILES_A_FOLDER:04}"
        day.mkdir(exist_ok=True, parents=True)
        os.link(source, day / f"call-{n:08}{call.suffix}")
    return str(folder)


def _calls_in(core_seconds: float, calls: list[Path]) -> int:
    """So that the benchmark takes as long whatever the calls, the model and the machine."""
    detector = Detector()
    for _ in ("warming up", "timed"):
        started = time.process_time()
        for call in calls:
            detector.classify(call)
    return round(core_seconds * len(calls) / (time.process_time() - started))


def _store(job: Job, output: storage.Uri) -> Summary:
    summary = job.store(storage.join(output, uuid.uuid4().hex))
    assert not summary.counts["recordings_with_errors"], summary
    return summary


def _command(archive: str, output: Path, *options: str) -> Figures:
    """The driver is the command's own process and, with Spark, its JVM."""
    peaks, cpu = {}, {}
    run = psutil.Popen(
        ["codecdetect", "classify", archive, "--output", str(output), *options], stdin=subprocess.DEVNULL
    )
    while run.poll() is None:
        with suppress(psutil.Error):
            for process in (run, *run.children(recursive=True)):
                cpu[process.pid] = sum(process.cpu_times()[:2])
                if process is run or process.name() == "java":
                    peaks[process.name()] = max(peaks.get(process.name(), 0), process.memory_info().rss)
        time.sleep(0.2)
    assert run.returncode == 0
    summary = json.loads((output / "_summary.json").read_text())
    return {"recordings": summary["processed"], "CPU seconds": sum(cpu.values()), "MB": sum(peaks.values()) / 1e6}


def _cpu_s() -> float:
    """Of this process, and of the workers of its finished runs."""
    return time.process_time() + _workers_cpu_s()


def _workers_cpu_s() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def spark(scratch: Path, calls: list[Path], count: int | None) -> Figures:
    """Once started: without Spark, the time of a run over a few calls is taken off; on Spark, such a run goes first."""
    count = count or _calls_in(_SPARK_CORE_S, calls)
    archive, few = (
        link_archive(scratch / "archive", calls, range(count)),
        link_archive(scratch / "few", calls, range(8)),
    )
    start_s = min(_store(Job([few], workers=2), scratch).elapsed_s for _ in range(2))
    nightly, before_s = Job([archive], workers=2), _cpu_s()
    alone = (count - 8) / (nightly.store(str(scratch / "results")).elapsed_s - start_s)
    first_cpu_s = _cpu_s() - before_s
    with spark_session("local[2]"):
        _store(Job([few], master="local[2]"), scratch)
        on_spark = count / _store(Job([archive], master="local[2]"), scratch).elapsed_s
    link_archive(scratch / "archive", calls, range(count, count + count // 100))
    rerun = _command(archive, scratch / "results", "--workers", "2")
    return {
        "calls": count,
        "calls a second on two cores, without Spark": alone,
        "calls a second on two cores, on Spark": on_spark,
        "Spark against no Spark": on_spark / alone,
        "CPU seconds of the first run": first_cpu_s,
        "CPU seconds of the rerun": rerun["CPU seconds"],
        "rerun with 1% new against the first run": rerun["CPU seconds"] / first_cpu_s,
    }


@contextmanager
def _through_a_proxy() -> Iterator[Proxy]:
    with Proxy(direct := os.environ["AWS_ENDPOINT_URL"]) as proxy:
        os.environ["AWS_ENDPOINT_URL"] = proxy.url
        try:
            yield proxy
        finally:
            os.environ["AWS_ENDPOINT_URL"] = direct


def traffic(scratch: Path, prefix: str, calls: list[Path]) -> Figures:
    for n, call in enumerate(calls):
        storage.write_bytes(f"{prefix}/calls/{n}", call.read_bytes())
    with _through_a_proxy() as proxy:
        run = _store(Job([f"{prefix}/calls"], workers=1), prefix)
    figures = {
        "requests for a three-minute call": proxy.counts["requests"] / len(calls),  # listing and output included
        "MB for a three-minute call": run.bytes_read / len(calls) / 1e6,
    }
    detector = Detector()
    for kind in STORED_AS:
        used = []
        for call in [call for call in calls if call.suffix == f".{kind}"][:_HOURS_A_FORMAT]:
            storage.write_bytes(f"{prefix}/hour", repeat(call, scratch / f"hour.{kind}", 3600).read_bytes())
            entry, before = storage.stat(f"{prefix}/hour"), storage.traffic.total()
            assert detector.classify(entry.path, entry=entry)[0].status == "ok"
            used.append(storage.traffic.total() - before)
        if used:
            figures[f"most MB for an hour of {kind}"] = max(each["bytes_read"] for each in used) / 1e6
            figures[f"most requests for an hour of {kind}"] = max(each["requests"] for each in used)
    return figures


def latency(scratch: Path, prefix: str, calls: list[Path], count: int) -> Figures:
    """The proxy serves the calls from memory: an S3 server on the same cores would set the pace, and hide any wait."""
    contents = {f"{n}{call.suffix}": call.read_bytes() for n, call in enumerate(calls)}
    names = list(contents) * (count // len(calls) + 1)
    rows = [f"{prefix}/{n}/{name},{len(contents[name])},2026-01-01\n" for n, name in enumerate(names)]

    def run(listed: int) -> tuple[float, float]:
        (scratch / "calls.csv").write_text("".join(["path,size_bytes,modified_at\n", *rows[:listed]]))
        before_s = _workers_cpu_s()
        summary = _store(Job([], str(scratch / "calls.csv"), trust_manifest=True, workers=1), prefix)
        return summary.elapsed_s, _workers_cpu_s() - before_s

    with _through_a_proxy() as proxy:
        proxy.from_memory = contents
        start_s, start_cpu_s = min(run(1), run(1))
        quick_s, cpu_s = run(count + 1)
        proxy.delay_s = 0.03
        slow_s = run(count + 1)[0] - run(1)[0]
    return {
        "calls": count,
        "worker's CPU ms for a call from S3": 1000 * (cpu_s - start_cpu_s) / count,
        "calls a second from S3, one worker": count / (quick_s - start_s),
        "calls a second with 30 ms added": count / slow_s,
        "throughput with 30 ms added against none": (quick_s - start_s) / slow_s,
    }


def s3(scratch: Path, calls: list[Path], count: int | None) -> Figures:
    with SeaweedFS(scratch / "s3") as server:
        os.environ["AWS_ENDPOINT_URL"] = f"http://127.0.0.1:{server.port}"
        client().create_bucket(Bucket="scale")
        count = count or _calls_in(_LATENCY_CORE_S, calls)
        return traffic(scratch, "s3://scale", calls) | latency(scratch, "s3://scale", calls, count)


def million(scratch: Path, count: int, master: str | None = None) -> Figures:
    """The recordings are too short to be judged. CPU seconds are of all processes, and other work hardly moves them."""
    calls, options = [make_call(scratch / "short.wav", 0.4)], ["--master", master] if master else []
    archive, runs = scratch / "archive", {}
    runs["small"] = _command(link_archive(archive, calls, range(count // 10)), scratch / "small", *options)
    runs["large"] = _command(link_archive(archive, calls, range(count // 10, count)), scratch / "large", *options)
    link_archive(archive, calls, range(count, count + count // 100))
    runs["1% more"] = _command(str(archive), scratch / "large", *options)
    small, large, rerun = runs.values()
    return {f"{name}: {what}": value for name, run in runs.items() for what, value in run.items()} | {
        "driver MB, large run": max(large["MB"], rerun["MB"]),
        "driver memory, large against small": large["MB"] / small["MB"],
        "time for each recording, large against small": large["CPU seconds"] / small["CPU seconds"] / 10,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="+", choices=["spark", "s3", "million"])
    parser.add_argument("--calls", type=Path, nargs="+", help="three-minute calls; without them, some are synthesised")
    parser.add_argument("--recordings", type=int, help="in each timed run, instead of the part's own number")
    parser.add_argument("--master", help="run the million on Spark")
    options = parser.parse_args()
    stay_on_loopback()
    for part in options.parts:
        with tempfile.TemporaryDirectory(prefix="codecdetect-scale-") as folder:
            scratch = Path(folder)
            if part == "million":
                figures = million(scratch, options.recordings or 1_000_000, options.master)
            else:
                made = (make_call(scratch / f"{n}.{kind}", 180, n) for n in range(8) for kind in STORED_AS)
                figures = {"spark": spark, "s3": s3}[part](scratch, options.calls or list(made), options.recordings)
        for name, value in figures.items():
            print(f"{name:46} {value:14,.3f}  {TARGETS.get(name, '')}", flush=True)


if __name__ == "__main__":
    main()
