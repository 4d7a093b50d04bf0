"""What a newcomer does: the README's examples, the wheel, help and completion."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import zipfile
from importlib.metadata import version
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

from codecdetect_core import Detector
from codecdetect_jobs.cli import app

ROOT = Path(__file__).parents[2]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("home")
    subprocess.run([sys.executable, ROOT / "scripts/make_examples.py", "examples"], cwd=folder, check=True)
    return folder


def test_the_examples_are_named_rightly(home):
    detector = Detector()
    chains = {path.name: [each.chain for each in detector.classify(path)] for path in (home / "examples").iterdir()}
    assert chains == {
        "mobile.wav": [["amr_nb", "g711"]],
        "trunk.mp3": [["g729", "mp3"]],
        "two-channels.wav": [["gsm_fr", "g711"], ["g711"]],
        "upsampled.flac": [["g723_1"]],
        "wideband.wav": [["amr_wb"]],
        "ringing.wav": [[]],
    }


def test_the_readme_shows_what_the_demo_prints(home):
    printed = subprocess.check_output(["codecdetect", "classify", "examples"], cwd=home, text=True)
    names = re.compile(r"[a-z][\w.-]+")  # the figures may move a little with the encoders' versions
    assert names.findall(printed) == names.findall(blocks("README.md", "text")[0])


def test_the_readmes_commands_run(home):
    subprocess.run(["bash", "-e", "-c", blocks("README.md", "sh")[1]], cwd=home, check=True)
    assert "AMR-NB" in (home / "mobile.html").read_text() and "G.729" in (home / "report.html").read_text()


@pytest.mark.parametrize("block", blocks("README.md", "python") + blocks("docs/training.md", "python"), ids=len)
def test_python_examples_run(home, block):
    assert subprocess.run([sys.executable, "-c", block], cwd=home).returncode == 0


@pytest.mark.parametrize(
    "line", re.findall(r"^codecdetect (.*)", (ROOT / "docs/training.md").read_text(), re.MULTILINE)
)
def test_the_training_pages_commands_parse(line):
    """tests/training runs the same recipes, at a smaller size."""
    name, *arguments = shlex.split(line)
    assert typer.main.get_command(app).commands[name].make_context(name, arguments).params


def test_links_in_the_manual_lead_somewhere():
    pages = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]
    links = [page.parent / link for page in pages for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text())]
    assert links and [link for link in links if not link.exists()] == []


def test_the_command_gives_its_version():
    assert CliRunner().invoke(app, ["--version"]).output == f"codecdetect {version('codecdetect')}\n"


def test_the_shell_completes_commands():
    asking = {"_CODECDETECT_COMPLETE": "complete_bash", "COMP_WORDS": "codecdetect cla", "COMP_CWORD": "1"}
    assert subprocess.check_output(["codecdetect"], env=os.environ | asking, text=True).split() == ["classify"]


def test_the_wheel_classifies_without_the_extras_or_any_system_program(home, tmp_path):
    for name in ("codecdetect_core", "jobs"):
        shutil.copytree(ROOT / name, tmp_path / "source" / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, tmp_path / "source")
    subprocess.run([sys.executable, "-m", "build", "-q", "--wheel", "-o", tmp_path, tmp_path / "source"], check=True)
    (wheel,) = tmp_path.glob("*.whl")
    assert wheel.stat().st_size < 10_000_000
    zipfile.ZipFile(wheel).extractall(tmp_path / "site")
    for extra in ("torch", "ray", "pyspark", "scipy", "numba", "pandas", "sklearn", "onnx"):
        (tmp_path / "site" / f"{extra}.py").write_text("raise ModuleNotFoundError('not in the base install')")

    start = "import codecdetect_jobs.cli as cli; assert '/site/' in cli.__file__; cli.main()"
    printed = subprocess.check_output(
        [sys.executable, "-c", start, "classify", "examples/trunk.mp3", "--format", "jsonl"],
        cwd=home,
        env={"PYTHONPATH": str(tmp_path / "site"), "PATH": ""},
    )
    assert json.loads(printed)["chain"] == ["g729", "mp3"]

    training = [sys.executable, "-c", start, "run", ROOT / "recipes/demo.toml", "--output", tmp_path / "out"]
    refused = subprocess.run(training, env={"PYTHONPATH": str(tmp_path / "site")}, capture_output=True, text=True)
    assert refused.returncode == 2 and "codecdetect[train]" in refused.stderr and "Traceback" not in refused.stderr
