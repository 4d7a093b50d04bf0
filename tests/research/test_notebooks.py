"""The notebooks, and the papers' benchmark whose output one of them draws, at a small size."""

import json
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from benchmarks import papers
from benchmarks.papers_tables import EXPERIMENTS

NOTEBOOKS = Path(__file__).parents[2] / "notebooks"


def pictures_of(name):
    notebook = nbformat.read(NOTEBOOKS / f"{name}.ipynb", as_version=4)
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": NOTEBOOKS}}).execute()
    return sum("image/png" in output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", []))


@pytest.mark.parametrize(("name", "pictures"), [("tour", 1), ("codecs", 3)])
def test_a_notebook_runs_and_draws(name, pictures):
    assert pictures_of(name) == pictures


def test_each_sweep_is_an_experiment_with_a_published_figure_for_no_more_than_its_trials():
    assert {path.stem for path in papers.RECIPES.glob("*.toml")} == {*EXPERIMENTS, "speech", "thesis"}
    for name, experiment in EXPERIMENTS.items():
        recipe = papers.scaled_recipe(name, 0.5, {}, synthetic=False)
        assert len(experiment.published) <= len(recipe.search.points(0))


def test_the_papers_experiments_become_tables_and_figures(ray, tmp_path, monkeypatch):
    options = {"output": str(tmp_path), "synthetic": True}
    type_only = "search.cases=[{training.bitrates=true}, {training.bitrates=false}, {training.against_rest='pcm'}]"
    papers.main(["sharma"], size=0.6, changes=["clip_s=1", type_only], **options)
    small_gru = "search.cases=[{model={kind='gru', units=8}}]"
    papers.main(["thesis-best"], size=0.05, changes=["clip_s=3.2", "training.epochs=2", small_gru], **options)

    results = json.loads((tmp_path / "results.json").read_text())["experiments"]
    codec_type = results["sharma"]["trials"][1]
    assert codec_type["scores"]["test"]["chain"]["accuracy"] > 0.3
    assert codec_type["features"][0].startswith(("mean(", "variance(", "skewness(", "kurtosis("))
    tables = (tmp_path / "tables.md").read_text()
    assert f"| cart, bitrates false | 94.9% | {codec_type['scores']['held_out']['chain']['accuracy']:.1%} |" in tables
    assert "| gru | 3.2 s | 0.612 |" in tables
    monkeypatch.setenv("CODECDETECT_PAPERS", str(tmp_path))
    assert pictures_of("papers") == 5
