import re
import shlex
import subprocess
from pathlib import Path

import pytest
import typer

from codecdetect_core import storage
from codecdetect_jobs.cli import app

DOCS = Path(__file__).parents[2] / "docs"


def examples(language):
    pages = [(DOCS / name).read_text() for name in ("classifying.md", "cluster.md")]
    return [block for page in pages for block in re.findall(rf"```{language}\n(.*?)```", page, re.DOTALL)]


@pytest.fixture
def readers_folder(tmp_path, monkeypatch, call, s3_client):
    monkeypatch.chdir(tmp_path)
    for bucket in ("archive", "codec-results"):
        s3_client.create_bucket(Bucket=bucket)
    for path in ("call.wav", "calls/monday/a.wav", "s3://archive/2026/a.wav"):
        storage.write_bytes(path, call.read_bytes())
    storage.write_bytes("call.raw", call.read_bytes()[100:])


@pytest.mark.parametrize("block", examples("sh"), ids=lambda block: block[:40])
def test_shell_examples(readers_folder, block):
    if submitted := re.search(r"submit\.py classify (.*)", block):  # test_benchmarks.py starts that cluster
        assert (
            typer.main.get_command(app)
            .commands["classify"]
            .make_context("", shlex.split(submitted[1]))
            .params["output"]
        )
    else:
        subprocess.run(["bash", "-e", "-c", block], check=True)


@pytest.mark.parametrize("block", examples("python"), ids=lambda block: block[:20])
def test_python_examples(readers_folder, spark, block, capsys):
    exec(block, {"spark": spark})
    assert capsys.readouterr().out
