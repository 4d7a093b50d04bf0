"""Runs the papers' experiments through `tune`, scores every trial, and sets the published figures beside ours.

    python -m benchmarks.papers                      # the headline experiments, on the small budget
    python -m benchmarks.papers all                  # every experiment, on the small budget
    python -m benchmarks.papers all --size 1         # every experiment with the papers' own size and training
    python -m benchmarks.papers --shipped-only       # score a new shipped model on the clips of an earlier run

It goes on from where it stopped. OUTPUT gets results.json, which notebooks/papers.ipynb draws, and tables.md.
"""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from benchmarks.papers_budget import BUDGETS
from benchmarks.papers_scoring import score_shipped, score_trial
from benchmarks.papers_tables import EXPERIMENTS, Result, tables
from codecdetect_core import storage
from codecdetect_core.errors import CodecDetectError
from codecdetect_jobs.cli.pipeline import Changes, RayAddress, parse_changes
from codecdetect_jobs.ray_cluster import ray_cluster
from codecdetect_jobs.recipe import Recipe, load_recipe
from codecdetect_jobs.tune.data import clips_folder
from codecdetect_jobs.tune.job import tune

RECIPES = Path(__file__).parents[1] / "recipes/papers"
FORMAT_VERSION = 1
_SYNTHETIC = [{"synthetic_speakers": 8, "synthetic_seconds": 30, "held_out_speakers": 0.3}]


def scaled_recipe(name: str, size: float, changes: dict[str, Any], *, synthetic: bool) -> Recipe:
    recipe = load_recipe(str(RECIPES / f"{name}.toml"), changes)
    if synthetic:
        noisy = [index for index, condition in enumerate(recipe.conditions) if condition.noise]
        sounds = {f"conditions.{index}.noise.kinds": ["hum", "hiss"] for index in noisy}
        recipe = recipe.changed({"corpora": [dict(corpus) for corpus in _SYNTHETIC], "noise": None, **sounds})
    return recipe.changed({f"corpora.{index}.copies": each.copies * size for index, each in enumerate(recipe.corpora)})


def run_experiment(
    name: str, output: str, size: float | None, changes: list[str], *, synthetic: bool, master: str | None
) -> Result:
    cache, experiment, chosen = _cache(output), EXPERIMENTS[name], parse_changes(changes)
    settings = {"size": size or BUDGETS[name].size, "small": size is None, "changes": changes, "synthetic": synthetic}
    recipe = scaled_recipe(name, size or BUDGETS[name].size, chosen, synthetic=synthetic)
    assert recipe.search
    search = recipe.search  # its values name the trials, without the budget's
    if size is None:
        recipe = BUDGETS[name].applied(recipe, chosen)
    trials = [
        {"values": search.values(trial.point)}
        | (
            score_trial(recipe.changed(trial.values), trial.model_folder, cache, short_inputs=experiment.short_inputs)
            if trial.model_folder
            else {"failure": trial.message}
        )
        for trial in tune(recipe, storage.join(output, name), cache=cache, master=master, overwrite=True).trials
    ]
    shipped = {"shipped": score_shipped(clips_folder(recipe, cache), cache)} if experiment.beside_shipped else {}
    return settings | {"trials": trials} | shipped


def _cache(output: str) -> str:
    return storage.absolute(storage.join(output, "cache"))


def _load(output: str) -> dict[str, Result]:
    stored = storage.join(output, "results.json")
    return json.loads(storage.read_bytes(stored))["experiments"] if storage.exists(stored) else {}


def _save(output: str, results: dict[str, Result]) -> None:
    report = {"format_version": FORMAT_VERSION, "experiments": results}
    storage.write_bytes(storage.join(output, "results.json"), json.dumps(report).encode())
    storage.write_bytes(storage.join(output, "tables.md"), tables(results).encode())


def rescore_shipped(output: str) -> str:
    results = _load(output)
    earlier = {name: result for name, result in results.items() if "clips" in result.get("shipped", {})}
    if not earlier:
        raise CodecDetectError(f"{output} names no clips to score the shipped model on. Run without --shipped-only.")
    for result in earlier.values():
        result["shipped"] = score_shipped(result["shipped"]["clips"], _cache(output))
    _save(output, results)
    return tables(earlier)


def main(
    names: Annotated[list[str] | None, typer.Argument(help=f"all, or some of: {', '.join(EXPERIMENTS)}.")] = None,
    output: Annotated[str, typer.Option(metavar="URI")] = "out/papers",
    size: Annotated[
        float | None,
        typer.Option(min=0.001, help="Train as the papers do, on this share of their clips, not on the small budget."),
    ] = None,
    changes: Changes = None,
    shipped_only: Annotated[bool, typer.Option(help="Only score the shipped model again.")] = False,
    synthetic: Annotated[bool, typer.Option(help="Synthesise the speech and noise. Only shows that it runs.")] = False,
    master: Annotated[str | None, typer.Option(metavar="URL", help="A Spark cluster; plain processes if none.")] = None,
    ray_address: RayAddress = None,
) -> None:
    names = list(EXPERIMENTS) if names == ["all"] else names or ["sharma", "thesis-best"]
    if unknown := set(names) - set(EXPERIMENTS):
        raise typer.BadParameter(f"{min(unknown)} is none of {', '.join(EXPERIMENTS)}")
    try:
        if shipped_only:
            print(rescore_shipped(output))
            return
        results = _load(output)
        with ray_cluster(ray_address):
            for name in names:
                results[name] = run_experiment(name, output, size, changes or [], synthetic=synthetic, master=master)
                _save(output, results)
    except CodecDetectError as error:
        raise SystemExit(str(error)) from None
    print(tables({name: results[name] for name in names}))


if __name__ == "__main__":
    typer.run(main)
