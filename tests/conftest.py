"""An environment that reaches nothing beyond loopback, and the servers that all tests share."""

import os
import uuid
from pathlib import Path

import pytest

from benchmarks.servers import moto_server, stay_on_loopback

stay_on_loopback()
# Spark's and Ray's workers unpickle what the tests define.
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")]))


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
