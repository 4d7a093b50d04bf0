"""Quick versions of the fault suite and the scale benchmark. They check counts and rows, never times."""

import os
from contextlib import ExitStack

from benchmarks import scale
from benchmarks.calls import make_call
from benchmarks.faults import Rig, cluster_rig
from benchmarks.proxy import Proxy


def test_local_runs_survive_kills_rivals_and_a_bad_network(s3_prefix, tmp_path):
    with Proxy(os.environ["AWS_ENDPOINT_URL"]) as proxy:
        rig = Rig(s3_prefix, proxy, tmp_path, fault_rate=0.03)
        rig.prepare(60)
        for seed, fault in enumerate(["kill the driver", "start a second run", "kill a decoder"]):
            rig.play_round(seed, fault)
        assert proxy.counts["503"] and proxy.counts["cut_body"]


def test_a_submitted_job_survives_the_loss_of_an_executor(s3_prefix, tmp_path, monkeypatch):
    monkeypatch.setenv("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC")
    with ExitStack() as stack:
        rig = cluster_rig(stack, s3_prefix, tmp_path)
        rig.fault_rate = 0
        rig.prepare(60)
        assert "exits [0, 0]" in rig.play_round(0, "kill an executor")
    logs = [path.read_bytes() for path in tmp_path.rglob("*") if path.name.endswith((".log", "stderr"))]
    assert len(logs) > 4
    assert not any(os.environ["AWS_SECRET_ACCESS_KEY"].encode() in log for log in logs)


def test_calls_take_few_requests_and_an_hour_few_bytes(s3_prefix, tmp_path):
    figures = scale.traffic(tmp_path, s3_prefix, [make_call(tmp_path / "call.wav", 180)] * 12)
    assert figures["requests for a three-minute call"] <= 4
    assert figures["most MB for an hour of wav"] <= 4


def test_a_rerun_classifies_only_the_new_hundredth(tmp_path):
    figures = scale.million(tmp_path, 500)
    assert (figures["large: recordings"], figures["1% more: recordings"]) == (500, 5)
    assert figures["driver MB, large run"] < 1000
