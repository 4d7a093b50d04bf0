"""Break a nightly run in seeded ways, run it again, and compare its rows with a clean run's.

    python -m benchmarks.faults [--rounds 20] [--recordings 300]

The job goes by spark-submit to the cluster of infra/standalone.sh, and reaches SeaweedFS through a proxy that answers
503 and cuts connections. Each round adds one larger fault at a random moment. Odd rounds start from the output of
an earlier night, since which recordings have been added and changed. A reader watches for doubled rows throughout.
The rerun is submitted in the same way, unless a run has finished; then it only confirms that, without Spark.
"""

import argparse
import itertools
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.calls import make_call
from benchmarks.proxy import Proxy
from benchmarks.servers import SeaweedFS, standalone_spark, stay_on_loopback
from codecdetect_core import storage
from codecdetect_core.errors import CodecDetectError
from codecdetect_core.storage.s3_client import client
from codecdetect_jobs.runner import parts
from codecdetect_jobs.runner.output import STATE
from codecdetect_jobs.runner.threads import threaded_map

FAULTS = ("kill an executor", "kill the driver", "restart S3", "start a second run", "kill a decoder")
SUBMIT = Path(__file__).parents[1] / "infra/submit.py"


def stored_rows(output: str) -> list[dict]:
    tables = (pq.read_table(pa.BufferReader(storage.read_bytes(part.path))) for part in parts(output))
    rows = [row for table in tables for row in table.drop_columns("classified_at").to_pylist()]
    keys = {(row["path"], row["channel"]) for row in rows}
    assert len(keys) == len(rows), f"{output} holds {len(rows) - len(keys)} doubled rows"
    return sorted(rows, key=lambda row: (row["path"], row["channel"] or 0))


@dataclass
class Rig:
    """An archive in S3 and what can go wrong around it. Without `master`, runs use local processes."""

    prefix: str
    proxy: Proxy
    scratch: Path
    master: str | None = None
    cluster_pid: int | None = None
    restart_s3: Callable[[], None] | None = None
    fault_rate: float = 0.04
    expected: list[dict] = field(default_factory=list)

    def prepare(self, recordings: int) -> None:
        """Leave a clean run's rows in `expected`, and the output of the night before in `earlier`."""
        calls = [make_call(self.scratch / f"{n}.{kind}", 2 + n, n) for n, kind in enumerate(("wav", "mp3", "wav"))]
        contents = [*(call.read_bytes() for call in calls), b"no recording"]

        def upload(numbers: range, shift: int) -> None:
            def put(n: int) -> None:
                storage.write_bytes(f"{self.prefix}/calls/day {n % 3}/#{n}.wav", contents[(n + shift) % len(contents)])

            list(threaded_map(put, numbers, threads=4))

        upload(range(recordings // 2), shift=0)
        self.finish(self.start("earlier", clean=True))
        upload(range(0, recordings // 2, 5), shift=1)
        upload(range(recordings // 2, recordings), shift=0)
        self.finish(self.start("clean", clean=True))
        self.expected = stored_rows(f"{self.prefix}/clean")
        assert len(self.expected) == recordings

    def start(self, output: str, *, clean: bool = False) -> subprocess.Popen:
        """A clean run uses neither Spark nor the proxy."""
        command = ["codecdetect"]
        if self.master and not clean:
            command = ["spark-submit", "--master", self.master, "--executor-memory", "512m", str(SUBMIT)]
            command[1:1] = ["--conf", "spark.ui.enabled=false"]
        command += ["classify", f"{self.prefix}/calls", "--output", f"{self.prefix}/{output}", "--max-error-rate", "1"]
        environment = os.environ | ({} if clean else {"AWS_ENDPOINT_URL": self.proxy.url})
        with (self.scratch / "runs.log").open("ab") as log:
            return subprocess.Popen([*command, "--workers", "2"], stdout=log, stderr=log, env=environment)

    def finish(self, run: subprocess.Popen) -> None:
        assert run.wait() == 0, (self.scratch / "runs.log").read_text()[-3000:]

    def strike(self, fault: str, run: subprocess.Popen, output: str) -> list[subprocess.Popen]:
        """Returns the runs that the fault started."""
        if fault == "start a second run":
            state = f"{self.prefix}/{output}/{STATE}"
            owner, self.proxy.delay_s = storage.read_bytes(state), 2  # so that the first is still at work
            rival = self.start(output, clean=True)
            while rival.poll() is None and storage.read_bytes(state) == owner:
                time.sleep(0.1)
            self.proxy.delay_s = 0
            return [rival]
        if fault == "restart S3":
            self.restart_s3()
            return []
        if fault == "kill the driver":
            victims = [psutil.Process(run.pid), *psutil.Process(run.pid).children(recursive=True)]
        else:
            sign = "CoarseGrainedExecutorBackend" if fault == "kill an executor" else "import serve"
            below = psutil.Process(self.cluster_pid or run.pid).children(recursive=True)
            victims = [process for process in below if sign in _command_line(process)][-1:]
        assert victims, f"found no process to {fault}"
        for victim in victims:
            with suppress(psutil.NoSuchProcess):
                victim.kill()
        return []

    def play_round(self, seed: int, fault: str) -> str:
        """Raises AssertionError unless the rows come out right. Returns a line on what happened."""
        name = f"round-{seed}"
        output = f"{self.prefix}/{name}"
        for part in parts(f"{self.prefix}/earlier") if seed % 2 else []:
            storage.write_bytes(f"{output}/{part.path.rpartition('/')[2]}", storage.read_bytes(part.path))
        before = self.proxy.counts.copy()
        moment = before["requests"] + random.Random(seed).uniform(0.3, 0.6) * len(self.expected)
        self.proxy.fault_rate = self.fault_rate
        runs = [self.start(name)]
        try:
            while self.proxy.counts["requests"] < moment:
                assert runs[0].poll() is None, (self.scratch / "runs.log").read_text()[-3000:]
                time.sleep(0.01)
            runs += self.strike(fault, runs[0], name)
            self._watch(runs, output)
            left = len(stored_rows(output))
            runs.append(self.start(name, clean=any(run.returncode == 0 for run in runs)))
            self._watch(runs, output)
            self.finish(runs[-1])
        finally:
            for run in runs:
                run.kill()
        for row, expected in itertools.zip_longest(stored_rows(output), self.expected):
            assert row == expected, f"{output} has\n{row}\nwhere the clean run has\n{expected}"
        met = self.proxy.counts - before
        cuts = sum(count for kind, count in met.items() if kind.startswith("cut"))
        statuses = [run.returncode for run in runs]
        return (
            f"{seed:2} {fault:19} {met['503']:3} 503s {cuts:3} cuts  {left:4} rows before the rerun  exits {statuses}"
        )

    def _watch(self, runs: list[subprocess.Popen], output: str) -> None:
        while any(run.poll() is None for run in runs):
            with suppress(CodecDetectError):  # S3 is down
                stored_rows(output)
            time.sleep(1)


def _command_line(process: psutil.Process) -> str:
    with suppress(psutil.NoSuchProcess):
        return " ".join(process.cmdline())
    return ""


def cluster_rig(stack: ExitStack, prefix: str, scratch: Path, seed: int = 0) -> Rig:
    """A rig on a standalone cluster, whose executors reach S3 through the proxy."""
    proxy = stack.enter_context(Proxy(os.environ["AWS_ENDPOINT_URL"], seed))
    master, pid = stack.enter_context(standalone_spark(scratch / "spark", {"AWS_ENDPOINT_URL": proxy.url}))
    return Rig(prefix, proxy, scratch, master, pid)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--recordings", type=int, default=300)
    options = parser.parse_args()
    stay_on_loopback()
    os.environ["JAVA_TOOL_OPTIONS"] = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"  # these JVMs live for seconds
    scratch = Path(tempfile.mkdtemp(prefix="codecdetect-faults-"))
    print(f"Logs are in {scratch}", file=sys.stderr)
    with ExitStack() as stack:
        server = stack.enter_context(SeaweedFS(scratch / "s3"))
        os.environ["AWS_ENDPOINT_URL"] = f"http://127.0.0.1:{server.port}"
        client().create_bucket(Bucket="faults")
        rig = cluster_rig(stack, "s3://faults", scratch, options.first_seed)
        rig.restart_s3 = server.restart
        rig.prepare(options.recordings)
        for seed in range(options.first_seed, options.first_seed + options.rounds):
            print(rig.play_round(seed, FAULTS[seed % len(FAULTS)]), flush=True)
    print(f"In all {options.rounds} rounds, the rows equal the clean run's.")


if __name__ == "__main__":
    main()
