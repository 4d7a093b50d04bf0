"""Runs the papers' experiments through `tune`, scores every trial, and sets the published figures beside ours.

    python -m benchmarks.papers                      # the headline experiments, small
    python -m benchmarks.papers all --size 1         # every experiment at the papers' size

It goes on from where it stopped. OUTPUT gets results.json, which notebooks/papers.ipynb draws, and tables.md.
"""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from benchmarks.papers_tables import EXPERIMENTS, SPLITS, tables
from codecdetect_core import Detector, storage
from codecdetect_core.errors import CodecDetectError
from codecdetect_core.settings import digest
from codecdetect_jobs.cli.pipeline import Changes, RayAddress, parse_changes
from codecdetect_jobs.evaluate import ClipJudge
from codecdetect_jobs.ray_cluster import ray_cluster
from codecdetect_jobs.recipe import Recipe, load_recipe
from codecdetect_jobs.runner import Item, parts
from codecdetect_jobs.scores import score_by, score_rows
from codecdetect_jobs.train.dataset import index_features
from codecdetect_jobs.tune.data import clips_folder, features_folder
from codecdetect_jobs.tune.job import tune
from codecdetect_jobs.tune.sweep import Trial
from codecdetect_jobs.tune.trial import RECORD

RECIPES = Path(__file__).parents[1] / "recipes/papers"
FORMAT_VERSION = 1
SHORT_INPUTS_S = (12.8, 9.6, 6.4, 3.2)
_SYNTHETIC = [{"synthetic_speakers": 8, "synthetic_seconds": 30, "held_out_speakers": 0.3}]


def scaled_recipe(name: str, size: float, changes: dict[str, Any], *, synthetic: bool) -> Recipe:
    recipe = load_recipe(str(RECIPES / f"{name}.toml"), changes)
    if synthetic:
        noisy = [index for index, condition in enumerate(recipe.conditions) if condition.noise]
        sounds = {f"conditions.{index}.noise.kinds": ["hum", "hiss"] for index in noisy}
        recipe = recipe.changed({"corpora": [dict(corpus) for corpus in _SYNTHETIC], "noise": None, **sounds})
    return recipe.changed({f"corpora.{index}.copies": each.copies * size for index, each in enumerate(recipe.corpora)})


def judged(judge: ClipJudge, clips: str, cache: str) -> dict[str, Any]:
    """Scores, whole and by SNR, noise and condition. They are kept for as long as the model and the clips last."""
    key = digest([Detector(judge.model).model_sha256, judge.model_dump(), parts(clips)])
    kept = storage.join(cache, "scores", f"{key}.json")
    if not storage.exists(kept):
        rows = judge([Item(part) for part in parts(clips)])
        report = score_rows(rows) | {"by": {name: score_by(rows, name) for name in ("snr_db", "noise", "condition")}}
        storage.write_bytes(kept, json.dumps(report, default=asdict).encode())
    return json.loads(storage.read_bytes(kept))


def important_features(model: str, recipe: Recipe) -> list[str]:
    """Those that a CART uses, the most important first."""
    import onnx

    from codecdetect_core.models.paper_estimators import IMPORTANCE_KEY

    notes = {each.key: each.value for each in onnx.load_from_string(Detector(model).model.graph).metadata_props}
    columns = getattr(recipe.features, "columns", ())
    return [columns[int(index)] for index in json.loads(notes.get(IMPORTANCE_KEY, "{}"))]


def score_trial(sweep: Recipe, trial: Trial, cache: str, *, short_inputs: bool) -> dict[str, Any]:
    if trial.model_folder is None:
        return {"values": trial.values, "failure": trial.message}
    recipe = sweep.changed(trial.values)
    clips = clips_folder(recipe, cache)

    def scores(first_s: float | None = None) -> dict[str, Any]:
        judges = (
            ClipJudge(model=trial.model_folder, split=split, forced_choice=True, first_s=first_s) for split in SPLITS
        )
        return {judge.split: judged(judge, clips, cache) for judge in judges}

    dataset = index_features(features_folder(recipe, cache), recipe.features, recipe.window_s, recipe.training)
    record = json.loads(storage.read_bytes(storage.join(trial.model_folder.rpartition("/")[0], RECORD)))
    return {
        "values": trial.values,
        "kind": recipe.model.kind,
        "training_clips": dataset.counts.total(),
        "epochs": record["epochs"],
        "features": important_features(trial.model_folder, recipe),
        "scores": scores(),
        "short_inputs": {f"{s:g}": scores(s) for s in SHORT_INPUTS_S if short_inputs and s <= recipe.clip_s},
    }


def run_experiment(name: str, recipe: Recipe, output: str, master: str | None) -> dict[str, Any]:
    cache, experiment = storage.absolute(storage.join(output, "cache")), EXPERIMENTS[name]
    sweep = tune(recipe, storage.join(output, name), cache=cache, master=master, overwrite=True)
    result: dict[str, Any] = {
        "trials": [score_trial(recipe, trial, cache, short_inputs=experiment.short_inputs) for trial in sweep.trials]
    }
    if experiment.beside_shipped:  # on the test split only: it was trained on the held-out speakers
        scores = judged(ClipJudge(split="test"), clips_folder(recipe, cache), cache)
        result["shipped"] = {"model": Detector().model_id, "scores": {"test": scores}}
    return result


def main(
    names: Annotated[list[str] | None, typer.Argument(help=f"all, or some of: {', '.join(EXPERIMENTS)}.")] = None,
    output: Annotated[str, typer.Option(metavar="URI")] = "out/papers",
    size: Annotated[float, typer.Option(min=0.001, help="The share of the papers' number of clips.")] = 0.05,
    changes: Changes = None,
    synthetic: Annotated[bool, typer.Option(help="Synthesise the speech and noise. Only shows that it runs.")] = False,
    master: Annotated[str | None, typer.Option(metavar="URL", help="A Spark cluster; plain processes if none.")] = None,
    ray_address: RayAddress = None,
) -> None:
    names = list(EXPERIMENTS) if names == ["all"] else names or ["sharma", "thesis-best"]
    if unknown := set(names) - set(EXPERIMENTS):
        raise typer.BadParameter(f"{min(unknown)} is none of {', '.join(EXPERIMENTS)}")
    stored = storage.join(output, "results.json")
    results = json.loads(storage.read_bytes(stored))["experiments"] if storage.exists(stored) else {}
    try:
        with ray_cluster(ray_address):
            for name in names:
                recipe = scaled_recipe(name, size, parse_changes(changes), synthetic=synthetic)
                settings = {"size": size, "changes": changes or [], "synthetic": synthetic}
                results[name] = settings | run_experiment(name, recipe, output, master)
                report = {"format_version": FORMAT_VERSION, "experiments": results}
                storage.write_bytes(stored, json.dumps(report).encode())
                storage.write_bytes(storage.join(output, "tables.md"), tables(results).encode())
    except CodecDetectError as error:
        raise SystemExit(str(error)) from None
    print(tables({name: results[name] for name in names}))


if __name__ == "__main__":
    typer.run(main)
