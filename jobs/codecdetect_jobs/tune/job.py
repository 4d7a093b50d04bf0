"""The `tune` command's work."""

import io
import logging
import os
import sys
import uuid
from collections.abc import Callable
from contextlib import redirect_stdout
from typing import Any
from unittest import mock

from codecdetect_jobs.ray_cluster import ray_cluster

# isort: split
import optuna
import ray
import ray.tune
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search import BasicVariantGenerator
from ray.tune.search.optuna import OptunaSearch

from codecdetect_core import storage
from codecdetect_core.errors import CodecDetectError, require_named
from codecdetect_core.models.folder import DESCRIPTION, GRAPH, Model
from codecdetect_core.settings import digest
from codecdetect_jobs.recipe import Recipe
from codecdetect_jobs.runner.progress import progress
from codecdetect_jobs.search import Point, Range, Search
from codecdetect_jobs.terminal import printable
from codecdetect_jobs.train.plan import run_name
from codecdetect_jobs.tune.data import prepare
from codecdetect_jobs.tune.sweep import TABLE, Sweep, Trial
from codecdetect_jobs.tune.trial import needs_ray_train, recipe_at, run_trial


def tune(
    recipe: Recipe,
    output: str,
    *,
    cache: str | None = None,
    master: str | None = None,
    ray_address: str | None = None,
    overwrite: bool = False,
) -> Sweep:
    """Runs what is left of the recipe's search, and puts the best model in `output`/model. No test clip is read.

    `cache`, by default `output`, keeps the clips, features and trials; sweeps that share it share their work.
    """
    search = recipe.search
    if search is None:
        raise CodecDetectError(f"the recipe {recipe.name} has no [search] table; `codecdetect run` trains it as it is")
    require_named(output, "The output")
    output, cache = storage.absolute(output), storage.absolute(cache or output)
    points = search.points(recipe.seed)
    recipes = [recipe_at(recipe, point) for point in points]  # a misspelt key stops here, before any work
    earlier = _earlier_sweep(recipe, output, overwrite=overwrite)
    data = digest([run_name(each, features) for features, each in prepare(recipes, cache, master).items()])
    if earlier.is_complete and earlier.data == data and earlier.model_sha256 == _model_in(output):
        return earlier

    sweep = Sweep(recipe=earlier.recipe, data=data, model_sha256=earlier.model_sha256)
    if search.method == "bayes":
        points = [trial.point for trial in earlier.trials]
    sweep.trials = [Trial(point=point, values=search.values(point)) for point in points]
    sweep.save(output)
    count = search.trials if search.method == "bayes" else len(points)
    ended = _run_trials(recipe, recipes, sweep, count, output, cache, ray_address)
    if ended < count:
        raise CodecDetectError(
            f"the sweep is incomplete: {ended} of {count} trials have ended. Run the same command to go on."
        )
    best = sweep.ranked()[0]
    if best.model_folder is None:
        raise CodecDetectError(f"no trial finished; see {storage.join(output, TABLE)}. {best.describe()}")
    sweep.model_sha256 = _copy_model(best.model_folder, storage.join(output, "model"))
    sweep.is_complete = not sweep.having("failed")
    sweep.save(output)
    return sweep


def _model_in(output: str) -> str | None:
    folder = storage.join(output, "model")
    return Model.load(folder).sha256() if storage.exists(storage.join(folder, DESCRIPTION)) else None


def _earlier_sweep(recipe: Recipe, output: str, *, overwrite: bool) -> Sweep:
    """This recipe's sweep so far. Another's, or a model from elsewhere, gives way only to `overwrite`."""
    identity = digest(recipe.model_dump(exclude={"search": {"concurrent_trials"}}))
    found, model = Sweep.load(output), _model_in(output)
    sweep = found or Sweep(recipe=identity)
    if sweep.recipe == identity and model in (None, sweep.model_sha256):
        return sweep
    if not overwrite:
        raise CodecDetectError(
            f"{output} holds the sweep or model of another recipe. Choose another output, or add --overwrite, "
            "which still reuses the trials that the two have in common."
        )
    return Sweep(recipe=identity, model_sha256=model)


def _copy_model(source: str, target: str) -> str:
    model = Model.load(source)
    files = {entry.path.rpartition("/")[2]: entry.path for entry in storage.walk(source)}
    model.save(
        target, {name: storage.read_bytes(uri) for name, uri in files.items() if name not in (GRAPH, DESCRIPTION)}
    )
    return model.sha256()


def _domain(axis: list[Any] | Range) -> Any:
    if not isinstance(axis, Range):
        return ray.tune.choice(list(range(len(axis))))
    if axis.is_whole:
        return (ray.tune.lograndint if axis.log else ray.tune.randint)(int(axis.min), int(axis.max) + 1)
    return (ray.tune.loguniform if axis.log else ray.tune.uniform)(axis.min, axis.max)


def _tune_config(search: Search, seed: int, known: list[Point], count: int, room: int | None) -> ray.tune.TuneConfig:
    concurrent = search.concurrent_trials or room
    if search.method == "bayes":
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        # With the first run's seed, a resumed search would draw its opening points again.
        sampler = optuna.samplers.TPESampler(seed=seed + len(known), n_startup_trials=min(10, max(2, count // 3)))
        searcher: Any = OptunaSearch(sampler=sampler, points_to_evaluate=known)
    else:
        searcher, concurrent = BasicVariantGenerator(points_to_evaluate=known, max_concurrent=concurrent or 0), None
    asha = ASHAScheduler(time_attr="epoch", max_t=1 << 20, grace_period=search.grace_epochs, reduction_factor=2)
    return ray.tune.TuneConfig(
        metric="accuracy",
        mode="max",
        search_alg=searcher,
        scheduler=asha if search.asha else None,
        num_samples=count,
        max_concurrent_trials=concurrent,
        reuse_actors=room is None or not search.asha,  # a stopped Ray Train run ends only with its actor
        trial_dirname_creator=lambda trial: trial.trial_id,
    )


def _run_trials(
    recipe: Recipe, recipes: list[Recipe], sweep: Sweep, count: int, output: str, cache: str, ray_address: str | None
) -> int:
    """Returns how many trials came to an end. After Ctrl-C, Tune returns as if all had."""
    assert recipe.search
    workers = max(each.training.workers for each in recipes)
    # Without the dashboard, the workers of a Ray Train run that ASHA stops are never freed.
    dashboard = recipe.search.asha and any(needs_ray_train(each, cluster_has_gpus=_has_gpus()) for each in recipes)
    cpus = workers if workers > (os.cpu_count() or 1) else None
    with ray_cluster(ray_address, cpus=cpus, dashboard=dashboard), progress("tune", count) as advance:
        resources = ray.cluster_resources()
        has_gpus = resources.get("GPU", 0) >= workers

        def demand(point: Point) -> dict[str, float]:
            drives = needs_ray_train(recipe_at(recipe, point), cluster_has_gpus=has_gpus)
            return {"memory": 1 << 20} if drives else {"CPU": 1}  # a driver's CPU would be missed by its workers

        room = None  # Tune doesn't count what Ray Train's workers take
        if any(needs_ray_train(each, cluster_has_gpus=has_gpus) for each in recipes):
            room = max(1, int(resources.get("GPU" if has_gpus else "CPU", 0)) // workers)
        recorder = _Recorder(recipe.search, sweep, output, advance)
        trainable = ray.tune.with_parameters(run_trial, sweep=recipe, cache=cache, cluster_has_gpus=has_gpus)
        tuner = ray.tune.Tuner(
            ray.tune.with_resources(trainable, lambda point: ray.tune.PlacementGroupFactory([demand(point)])),
            param_space={key: _domain(axis) for key, axis in recipe.search.axes.items()},
            tune_config=_tune_config(recipe.search, recipe.seed, [each.point for each in sweep.trials], count, room),
            run_config=ray.tune.RunConfig(
                name=uuid.uuid4().hex[:12],
                storage_path=storage.join(cache, "ray"),
                failure_config=ray.tune.FailureConfig(max_failures=2),
                callbacks=[recorder],
                verbose=0,
            ),
        )
        logging.getLogger("ray.tune").setLevel(logging.CRITICAL)  # the recorder names each failure
        # Even when told to be silent, Tune prints a banner.
        with mock.patch.dict(os.environ, TUNE_DISABLE_AUTO_CALLBACK_LOGGERS="1"), redirect_stdout(io.StringIO()):
            tuner.fit()
    return recorder.ended


def _has_gpus() -> bool:
    import torch

    return torch.cuda.device_count() > 0


class _Recorder(ray.tune.Callback):
    """Keeps the table up to date, and the user informed."""

    def __init__(self, search: Search, sweep: Sweep, output: str, advance: Callable[[int], None]) -> None:
        self.search, self.sweep, self.output, self.advance = search, sweep, output, advance
        self.ended = 0

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its callbacks, only for a kind of resumption that isn't used here

    def _entry(self, trial: Any) -> Trial:
        if not any(each.point == trial.config for each in self.sweep.trials):
            self.sweep.trials.append(Trial(point=trial.config, values=self.search.values(trial.config)))
            self.sweep.save(self.output)
        return next(each for each in self.sweep.trials if each.point == trial.config)

    def on_trial_result(self, iteration: int, trials: list[Any], trial: Any, result: dict, **info: Any) -> None:
        self._note(self._entry(trial), result)
        self.advance(0)

    def on_trial_complete(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        entry = self._entry(trial)
        self._note(entry, trial.last_result)
        entry.status = "finished" if entry.model_folder else "failed" if entry.message else "stopped"
        self._end(entry)

    def on_trial_error(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        entry, error = self._entry(trial), trial.get_error()
        entry.status, entry.message = "failed", str(getattr(error, "cause", error)).strip().split("\n")[-1]
        self._end(entry)

    def _note(self, entry: Trial, result: dict[str, Any]) -> None:
        if "message" in result:
            entry.message = result["message"]
        elif entry.model_folder is None:  # a Bayesian search may come to one point twice
            entry.validation_accuracy, entry.validation_loss = result["accuracy"], result["loss"]
            entry.epochs, entry.model_folder = result.get("epoch", result.get("epochs")), result.get("model")

    def _end(self, entry: Trial) -> None:
        self.ended += 1
        self.sweep.save(self.output)
        print(printable(f"trial {self.ended}: {entry.describe()}"), file=sys.stderr, flush=True)
        self.advance(1)
