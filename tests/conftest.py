"""An environment that reaches nothing beyond loopback, and the servers that all tests share."""

import os
import sys
import tempfile
import uuid
from pathlib import Path

import pytest

from benchmarks.faults_servers import free_port, moto_server

_NO_AWS_FILE = str(Path(tempfile.gettempdir()) / f"no-aws-file-{uuid.uuid4()}")

for name in [name for name in os.environ if name.startswith("AWS_") or name in ("RAY_ADDRESS", "SPARK_REMOTE")]:
    del os.environ[name]
os.environ.update(
    ORT_DISABLE_TELEMETRY="1",
    OMP_NUM_THREADS="1",
    RAY_USAGE_STATS_ENABLED="0",
    RAY_DATA_USAGE_DISABLED="1",
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
    AWS_EC2_METADATA_DISABLED="true",
    AWS_CONFIG_FILE=_NO_AWS_FILE,
    AWS_SHARED_CREDENTIALS_FILE=_NO_AWS_FILE,
    AWS_ACCESS_KEY_ID="test",
    AWS_SECRET_ACCESS_KEY="testsecret",
    AWS_REGION="us-east-1",
    AWS_DEFAULT_REGION="us-east-1",
    SPARK_LOCAL_IP="127.0.0.1",
    SPARK_LOCAL_HOSTNAME="127.0.0.1",
    PYSPARK_PYTHON=sys.executable,
    # Spark's and Ray's workers unpickle what the tests define.
    PYTHONPATH=os.pathsep.join(filter(None, [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")])),
    PATH=os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
)
# Spark and Ray keep the variables that they started with, so the address is fixed before the server is needed.
os.environ["AWS_ENDPOINT_URL"] = f"http://127.0.0.1:{free_port()}"


@pytest.fixture(scope="session")
def s3_client():
    """A client of a real S3 server on loopback."""
    from codecdetect_core.storage.s3_client import client

    with moto_server(int(os.environ["AWS_ENDPOINT_URL"].rpartition(":")[2])):
        client().create_bucket(Bucket="tests")
        yield client()


@pytest.fixture(scope="session")
def s3_bucket(s3_client):
    """An s3:// prefix that the whole session shares."""
    return "s3://tests/shared"


@pytest.fixture
def s3_prefix(s3_client):
    """An s3:// prefix of the test's own."""
    return f"s3://tests/{uuid.uuid4().hex}"


@pytest.fixture(scope="session")
def spark():
    from codecdetect_jobs.runner import spark_session

    with spark_session("local[2,2]") as session:
        session.conf.set("spark.sql.shuffle.partitions", "2")
        yield session


@pytest.fixture(scope="session")
def ray():
    from codecdetect_jobs.ray_cluster import ray_cluster

    with ray_cluster(None, cpus=2, dashboard=True):
        import ray

        yield ray
