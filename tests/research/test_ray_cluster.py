import os
import subprocess
import sys
import textwrap

import pytest

from codecdetect_core.errors import CodecDetectError
from codecdetect_jobs import ray_cluster

EMBEDDED = """
    import os
    from pathlib import Path

    import ray  # too early on purpose: a caller may have done so
    import psutil
    from codecdetect_jobs.ray_cluster import ray_cluster

    @ray.remote
    def home():
        return (Path.home() / ".aws/credentials").read_text(), (Path.home() / "ray_bootstrap_config.yaml").exists()

    before = dict(os.environ)
    with ray_cluster(cpus=1):
        with ray_cluster():
            assert ray.get(home.remote()) == ("mine", True)
        assert ray.is_initialized()
        assert os.environ["HOME"] == before["HOME"]
        family = [psutil.Process(), *psutil.Process().children(recursive=True)]
        hosts = {c.laddr.ip for p in family for c in p.net_connections() if c.status == "LISTEN"}
        assert hosts and hosts <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}, hosts
    assert not ray.is_initialized()
    assert dict(os.environ) == before
    with ray_cluster(cpus=1):  # a second one has another token
        assert ray.get(ray.put("again")) == "again"
"""


def test_an_embedded_ray_stays_on_loopback_and_leaves_the_caller_as_it_was(tmp_path):
    (tmp_path / ".aws").mkdir()
    (tmp_path / ".aws/credentials").write_text("mine")
    environment = {name: value for name, value in os.environ.items() if name != "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"}
    command = [sys.executable, "-c", textwrap.dedent(EMBEDDED)]
    done = subprocess.run(command, env=environment | {"HOME": str(tmp_path)}, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    assert [path.name for path in tmp_path.iterdir()] == [".aws"]
    assert (tmp_path / ".aws/credentials").read_text() == "mine"


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(CodecDetectError, match=r"ray.*codecdetect\[train\]"), ray_cluster.ray_cluster():
        pass
