"""One trial. Its folder, named after its recipe and data, is the only record of how far it has come.

So a sweep that starts again, after whatever end, runs each trial anew: the trial repeats its earlier reports, which
gives ASHA and the Bayesian search their knowledge back, and goes on from its checkpoint.
"""

import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

from codecdetect_jobs import ray_cluster  # noqa: F401  sets the switches that Ray reads on import

# isort: split
import ray.tune
from ray.tune.integration.ray_train import TuneReportCallback

from codecdetect_core import storage
from codecdetect_core.errors import CodecDetectError
from codecdetect_core.models.folder import WEIGHTS
from codecdetect_core.models.paper_settings import PaperEstimator
from codecdetect_jobs.recipe import Recipe
from codecdetect_jobs.search import Point
from codecdetect_jobs.train.distributed import fit_on_ray
from codecdetect_jobs.train.epochs import Metrics, run_epochs
from codecdetect_jobs.train.plan import Plan, run_name
from codecdetect_jobs.train.publish import fit_and_publish_estimator, publish_network
from codecdetect_jobs.tune.data import features_folder, trial_plan

FORMAT_VERSION = 1
RECORD = "trial.json"
_CHECKPOINT, _EPOCHS = "checkpoint.tar", "epochs.json"


def recipe_at(recipe: Recipe, point: Point) -> Recipe:
    assert recipe.search
    return recipe.changed(recipe.search.values(point))


def needs_ray_train(recipe: Recipe, *, cluster_has_gpus: bool) -> bool:
    """A single CPU worker trains in the trial itself, which saves Ray Train's slow start."""
    training = recipe.training
    on_gpu = cluster_has_gpus if training.gpu is None else training.gpu
    return not isinstance(recipe.model, PaperEstimator) and (training.workers > 1 or on_gpu)


def run_trial(point: Point, *, sweep: Recipe, cache: str, cluster_has_gpus: bool) -> None:
    """Reports each epoch's validation metrics, then the finished model's folder and its accuracy on whole clips."""
    try:
        outcome = _finish(recipe_at(sweep, point), cache, cluster_has_gpus)
    except CodecDetectError as error:  # raising would make Tune try again, as it should only after a crash
        outcome = {"accuracy": 0.0, "message": str(error)}
    ray.tune.report(outcome)  # with no `epoch`, ASHA lets it pass


def _finish(recipe: Recipe, cache: str, cluster_has_gpus: bool) -> dict[str, Any]:
    folder = storage.join(cache, "trials", run_name(recipe, features_folder(recipe, cache)))
    model = storage.join(folder, "model")
    epochs: list[Metrics]
    if storage.exists(storage.join(folder, RECORD)):
        record = json.loads(storage.read_bytes(storage.join(folder, RECORD)))
        _report(record["epochs"], recipe)
    else:
        plan = trial_plan(recipe, cache)
        if isinstance(recipe.model, PaperEstimator):
            epochs, accuracy = [], fit_and_publish_estimator(plan, model)
        else:
            fit = _fit_on_workers if needs_ray_train(recipe, cluster_has_gpus=cluster_has_gpus) else _fit_here
            weights, epochs = fit(plan, folder)
            accuracy = publish_network(plan, weights, model)
        record = {"format_version": FORMAT_VERSION, "accuracy": accuracy, "epochs": epochs}
        storage.write_bytes(storage.join(folder, RECORD), json.dumps(record).encode())
        storage.delete(storage.join(folder, _CHECKPOINT))
    last: dict[str, Any] = record["epochs"][-1] if record["epochs"] else {}
    return {"accuracy": record["accuracy"], "loss": last.get("loss"), "epochs": last.get("epoch"), "model": model}


def _report(epochs: list[Metrics], recipe: Recipe) -> None:
    for metrics in epochs:
        if metrics["epoch"] < recipe.training.epochs:  # after the last, there is nothing to save by stopping
            ray.tune.report(metrics)


def _fit_here(plan: Plan, folder: str) -> tuple[bytes, list[Metrics]]:
    stored = storage.join(folder, _CHECKPOINT)  # one file, so that it changes whole or not at all
    with tempfile.TemporaryDirectory() as scratch:
        checkpoint, archive = Path(scratch, "checkpoint"), Path(scratch, _CHECKPOINT)
        checkpoint.mkdir()
        epochs = []
        if storage.exists(stored):
            archive.write_bytes(storage.read_bytes(stored))
            shutil.unpack_archive(archive, checkpoint, filter="data")
            epochs = json.loads((checkpoint / _EPOCHS).read_text())
        _report(epochs, plan.recipe)
        for metrics, save in run_epochs(plan, checkpoint if epochs else None):
            epochs.append(metrics)
            save(checkpoint)
            (checkpoint / _EPOCHS).write_text(json.dumps(epochs))
            shutil.make_archive(str(archive.with_suffix("")), "tar", checkpoint)
            storage.write_bytes(stored, archive.read_bytes())
            _report([metrics], plan.recipe)
        return (checkpoint / WEIGHTS).read_bytes(), epochs


class _ReportEarlyEpochs(TuneReportCallback):
    def __init__(self, epochs: int) -> None:
        super().__init__()
        self.epochs = epochs

    def after_report(self, run_context: Any, metrics: list[dict[str, Any]], checkpoint: Any) -> None:
        if metrics[0]["epoch"] < self.epochs:
            super().after_report(run_context, metrics, checkpoint)


def _fit_on_workers(plan: Plan, folder: str) -> tuple[bytes, list[Metrics]]:
    weights, last = fit_on_ray(plan, folder, [_ReportEarlyEpochs(plan.recipe.training.epochs)])
    return weights, [last]
