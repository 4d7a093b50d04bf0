"""The `train` step."""

import json
import threading
from typing import Any

from codecdetect_jobs.ray_cluster import ray_cluster

# isort: split
import ray
import ray.train
from ray.util.queue import Queue
from rich.console import Console

from codecdetect_core import storage
from codecdetect_core.errors import CodecDetectError
from codecdetect_core.models.folder import DESCRIPTION, RECIPE
from codecdetect_core.models.paper_settings import PaperEstimator
from codecdetect_jobs.recipe import Recipe
from codecdetect_jobs.runner.progress import progress
from codecdetect_jobs.train.distributed import fit_on_ray
from codecdetect_jobs.train.epochs import build_classifier
from codecdetect_jobs.train.plan import Plan, make_plan, run_name
from codecdetect_jobs.train.publish import fit_and_publish_estimator, publish_network, shareable


class _Relay(ray.train.UserCallback):
    """Runs in Ray's controller, and hands each epoch's metrics to the user's terminal."""

    def __init__(self, queue: Queue) -> None:
        self.queue = queue

    def after_report(self, run_context: Any, metrics: list[dict[str, Any]], checkpoint: Any) -> None:
        self.queue.put(metrics[0])


def _show_epochs(queue: Queue, epochs: int) -> None:
    shown, console = 0, Console(stderr=True, highlight=False)
    with progress("train", epochs) as advance:
        while metrics := queue.get():
            advance(metrics["epoch"] - shown)
            shown = metrics["epoch"]
            console.print(
                "epoch {epoch}: loss {train_loss:.3f}; validation loss {loss:.3f}, {accuracy:.1%} of windows right; "
                "{epoch_s:.0f} s, {data_wait_share:.0%} waiting for data".format(**metrics),
                soft_wrap=True,
            )


def _fit(plan: Plan, checkpoints: str, ray_address: str | None) -> bytes:
    if plan.start_weights:
        build_classifier(plan, plan.start_weights)  # refuses another architecture before any worker starts
    with ray_cluster(ray_address, cpus=None if ray_address else plan.recipe.training.workers):
        queue = Queue(actor_options={"num_cpus": 0})
        display = threading.Thread(target=_show_epochs, args=(queue, plan.recipe.training.epochs), daemon=True)
        display.start()
        try:
            return fit_on_ray(plan, checkpoints, [_Relay(queue)])[0]
        finally:
            queue.put(None)
            display.join()
            queue.shutdown()


def train(
    recipe: Recipe, features: str, output: str, *, ray_address: str | None = None, overwrite: bool = False
) -> bool:
    """Trains into `output`/model, with checkpoints in `output`/checkpoints. False when that model is there already."""
    folder = storage.join(output, "model")
    if storage.exists(storage.join(folder, DESCRIPTION)):
        has_record = storage.exists(storage.join(folder, RECIPE))
        record = json.loads(storage.read_bytes(storage.join(folder, RECIPE))) if has_record else {}
        same_recipe = record.get("recipe") == shareable(recipe)
        if same_recipe and record["run"] == run_name(recipe, features):
            return False
        if not same_recipe and not overwrite:
            raise CodecDetectError(
                f"{folder} holds a model of another recipe. Choose another output, or add --overwrite"
            )
    plan = make_plan(recipe, features)
    if isinstance(recipe.model, PaperEstimator):
        fit_and_publish_estimator(plan, folder)
    else:
        publish_network(plan, _fit(plan, storage.join(output, "checkpoints"), ray_address), folder)
    return True
