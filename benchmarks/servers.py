"""Servers on loopback, for the benchmarks and the tests."""

import os
import random
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_PORTS = iter(random.sample(range(20_000, 32_000), 1000))


def stay_on_loopback() -> None:
    """Replace this process's AWS settings with made-up ones, and switch off what would reach for the network."""
    for name in [name for name in os.environ if name.startswith("AWS_") or name in ("RAY_ADDRESS", "SPARK_REMOTE")]:
        del os.environ[name]
    no_file = str(Path(tempfile.gettempdir()) / f"no-aws-file-{uuid.uuid4()}")
    os.environ.update(
        ORT_DISABLE_TELEMETRY="1",
        OMP_NUM_THREADS="1",
        RAY_USAGE_STATS_ENABLED="0",
        RAY_DATA_USAGE_DISABLED="1",
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
        AWS_EC2_METADATA_DISABLED="true",
        AWS_CONFIG_FILE=no_file,
        AWS_SHARED_CREDENTIALS_FILE=no_file,
        AWS_ACCESS_KEY_ID="test",
        AWS_SECRET_ACCESS_KEY="testsecret",
        AWS_REGION="us-east-1",
        AWS_DEFAULT_REGION="us-east-1",
        # Spark and Ray keep the variables that they started with, so the address is fixed before any server runs.
        AWS_ENDPOINT_URL=f"http://127.0.0.1:{free_port()}",
        SPARK_LOCAL_IP="127.0.0.1",
        SPARK_LOCAL_HOSTNAME="127.0.0.1",
        PYSPARK_PYTHON=sys.executable,
        PATH=os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
    )


def free_port() -> int:
    """Never the same twice, and none that the system could give to an outgoing connection before a server takes it."""
    for port in _PORTS:
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise RuntimeError("no port is free")


def wait_for_port(port: int, process: subprocess.Popen) -> None:
    deadline = time.monotonic() + 180
    while process.poll() is None and time.monotonic() < deadline:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.1)
    raise RuntimeError(f"{process.args!r} did not open port {port}")


@contextmanager
def moto_server(port: int) -> Iterator[None]:
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            wait_for_port(port, process)
            yield
        finally:
            process.kill()


class SeaweedFS:
    """A real S3 server that checks credentials and keeps its data through a restart. Needs `weed` on the PATH."""

    def __init__(self, folder: Path) -> None:
        if not shutil.which("weed"):
            raise SystemExit(
                "This needs SeaweedFS: micromamba create -p DIR -c conda-forge seaweedfs; add DIR/bin to PATH"
            )
        self.port = free_port()
        self._command = ["weed", "server", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3"]
        self._command += ["-master.telemetry=false", "-master.peers=none", "-master.volumeSizeLimitMB=256"]
        self._command += ["-volume.max=100", "-s3.port.iceberg=0"]
        for part in ("master", "volume", "filer", "s3"):
            self._command += [f"-{part}.port={self.port if part == 's3' else free_port()}"]
            self._command += [f"-{part}.port.grpc={free_port()}"]
        self._folder = folder
        folder.mkdir(exist_ok=True)

    def __enter__(self) -> "SeaweedFS":
        with (self._folder / "log").open("ab") as log:  # it takes its one account from the AWS variables
            self._process = subprocess.Popen(self._command, stdout=log, stderr=log, cwd=self._folder)
        wait_for_port(self.port, self._process)
        return self

    def __exit__(self, *_: object) -> None:
        if self._process.poll() is not None:
            raise RuntimeError(f"SeaweedFS ended by itself:\n{(self._folder / 'log').read_text()[-2000:]}")
        self._process.kill()
        self._process.wait()

    def restart(self) -> None:
        self.__exit__()
        self.__enter__()


@contextmanager
def standalone_spark(logs: Path, variables: dict[str, str]) -> Iterator[tuple[str, int]]:
    """The master's URL, and the id of the process above the master, the workers and their executors."""
    command = [Path(__file__).parents[1] / "infra/standalone.sh", str(free_port())]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, env=os.environ | variables | {"LOGS": str(logs)}
    ) as script:
        try:
            if not (url := script.stdout.readline().strip()):
                raise RuntimeError("the Spark cluster did not start")
            yield url, script.pid
        finally:
            script.terminate()
