"""The notebooks, and the papers' benchmark whose output one of them draws, at a small size."""

import json
from pathlib import Path

import nbformat
import numpy as np
import pytest
from nbclient import NotebookClient

from benchmarks import papers
from benchmarks.papers_budget import BUDGETS
from benchmarks.papers_scoring import forced_choices
from benchmarks.papers_tables import EXPERIMENTS
from codecdetect_core.models.folder import Model
from codecdetect_jobs.cli.pipeline import parse_changes
from codecdetect_jobs.transcode import read_clips
from codecdetect_jobs.tune.data import clips_folder, features_folder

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


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_the_small_budget_keeps_every_trial_and_yields_to_the_user(name):
    recipe = papers.scaled_recipe(name, 0.5, {}, synthetic=False)
    small = BUDGETS[name].applied(recipe, {"training.learning_rate": 0.123})
    points = recipe.search.points(0)
    assert small.search.points(0) == points
    trials = [small.changed(small.search.values(point)) for point in points]
    assert len({trial.model_dump_json() for trial in trials}) == len(points)
    for point, trial in zip(points, trials, strict=True):
        assert trial.model.kind == recipe.changed(recipe.search.values(point)).model.kind
        assert trial.training.learning_rate == 0.123 or trial.model.kind in ("svm", "cart")


def test_the_papers_experiments_become_tables_and_figures(ray, tmp_path, monkeypatch):
    options = {"output": str(tmp_path), "synthetic": True}
    type_only = "search.cases=[{training.bitrates=true}, {training.bitrates=false}, {training.against_rest='pcm'}]"
    papers.main(["sharma"], size=0.6, changes=["clip_s=1", type_only], **options)
    small_gru = "search.cases=[{model={kind='gru', units=8}}]"
    few_clips = ["clip_s=3.2", "conditions.0.copies=1.2", "features.groups='production'"]
    papers.main(["thesis-best"], changes=[*few_clips, "training.epochs=2", small_gru], **options)

    results = json.loads((tmp_path / "results.json").read_text())["experiments"]
    codec_type = results["sharma"]["trials"][1]
    assert codec_type["scores"]["test"]["chain"]["accuracy"] > 0.3
    assert codec_type["features"][0].startswith(("mean(", "variance(", "skewness(", "kurtosis("))
    tables = (tmp_path / "tables.md").read_text()
    assert f"| cart, bitrates false | 94.9% | {codec_type['scores']['held_out']['chain']['accuracy']:.1%} |" in tables
    assert len(results["thesis-best"]["trials"][0]["epochs"]) == 2
    assert "Size 0.5, small budget" in tables
    (tmp_path / "tables.md").unlink()
    papers.main(shipped_only=True, output=str(tmp_path))
    assert (tmp_path / "tables.md").read_text() == tables

    gru = Model.load(str(tmp_path / "thesis-best/model"))
    recipe = papers.scaled_recipe("thesis-best", 0.5, parse_changes(few_clips), synthetic=True)
    clips = list(read_clips(clips_folder(recipe, str(tmp_path / "cache")), "test"))
    served = np.stack([gru.description.front_end.frames(clip["samples"] / np.float32(32768), 8000) for clip in clips])
    for first_s, frames in ((None, 200), (0.16, 10)):
        rows = forced_choices(gru, features_folder(recipe, str(tmp_path / "cache")), "test", first_s)
        expected = [gru.description.classes[best].codec for best in gru.log_probs(served[:, :frames]).argmax(1)]
        answers = zip((clip["codec"] for clip in clips), expected, strict=True)
        assert sorted((row["true_codec"], row["codec"]) for row in rows) == sorted(answers)

    monkeypatch.setenv("CODECDETECT_PAPERS", str(tmp_path))
    assert pictures_of("papers") == 5
