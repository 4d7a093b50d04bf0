import shutil

import pytest

from codecdetect_core import Detector, storage
from codecdetect_jobs import detect_codec, register_udf
from codecdetect_jobs.classify import FIELDS


@pytest.fixture(scope="module")
def expected(call):
    return Detector().classify(call)[0]


def test_sql_takes_paths_and_gives_an_array_of_results(spark, call, expected, s3_prefix):
    storage.write_bytes(f"{s3_prefix}/a.wav", call.read_bytes())
    register_udf(spark)
    paths = [str(call), None, "/nowhere.wav", f"{s3_prefix}/a.wav", ""]
    spark.createDataFrame([(path,) for path in paths], "path string").createOrReplaceTempView("calls")
    local, null, missing, remote, empty = (
        row[0] for row in spark.sql("SELECT detect_codec(path) FROM calls").collect()
    )
    assert tuple(local[0].asDict()) == FIELDS
    for (result,) in (local, remote):
        assert (result.chain, result.confidence, result.scores) == (
            expected.chain,
            expected.confidence,
            expected.scores,
        )
    assert local[0].modified_at.timestamp() == expected.modified_at.timestamp()
    assert (null, missing[0].error_kind, empty[0].status) == (None, "missing", "error")


def test_sparks_own_file_columns_work(spark, call, expected, tmp_path):
    shutil.copy(call, tmp_path / "a b%.wav")
    files = spark.read.format("binaryFile").load(str(tmp_path))
    columns = [detect_codec("content", timeline=True), detect_codec("path"), detect_codec("_metadata.file_path")]
    (from_bytes,), (from_path,), (from_url,) = files.select(*columns).first()
    assert (from_bytes.path, from_bytes.segments[0].start_s, from_bytes.duration_s) == (None, 0, expected.duration_s)
    assert from_path.path == from_url.path == f"{tmp_path}/a b%.wav"
    assert from_url.confidence == expected.confidence


def test_a_filter_does_not_make_it_run_twice(spark, call):
    register_udf(spark)
    spark.createDataFrame([(str(call),)], "path string").createOrReplaceTempView("calls")
    query = spark.sql("SELECT r[0].codec FROM (SELECT detect_codec(path) AS r FROM calls) WHERE r[0].status = 'ok'")
    plan = query._jdf.queryExecution().executedPlan().toString()
    assert plan.count("EvalPython") == plan.count("detect_codec(") == 1
    assert query.count() == 1
