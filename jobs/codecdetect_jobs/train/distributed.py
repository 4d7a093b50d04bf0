"""Data-parallel training on Ray Train, with a checkpoint after each epoch."""

import contextlib
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from codecdetect_jobs import ray_cluster  # noqa: F401  sets the switches that Ray reads on import

# isort: split
import ray
import ray.train
import ray.train.torch

from codecdetect_core import storage
from codecdetect_core.errors import CodecDetectError
from codecdetect_core.models.folder import WEIGHTS
from codecdetect_jobs.train.epochs import Metrics, run_epochs
from codecdetect_jobs.train.plan import Plan

_RESTARTS = 3


def _work(config: dict[str, Any]) -> None:
    rank = ray.train.get_context().get_world_rank()
    latest = ray.train.get_checkpoint()
    with latest.as_directory() if latest else contextlib.nullcontext() as restored:
        epochs = run_epochs(
            config["plan"], Path(restored) if restored else None, rank=rank, parallelise=ray.train.torch.prepare_model
        )
        for metrics, save in epochs:
            with tempfile.TemporaryDirectory() as folder:
                if rank == 0:
                    save(Path(folder))
                ray.train.report(metrics, ray.train.Checkpoint.from_directory(folder) if rank == 0 else None)


def fit_on_ray(plan: Plan, checkpoints: str, callbacks: Sequence[Any] = ()) -> tuple[bytes, Metrics]:
    """The trained weights and the last epoch's metrics. The same plan goes on from its last checkpoint."""
    workers, resources = plan.recipe.training.workers, ray.cluster_resources()
    use_gpu = plan.recipe.training.gpu if plan.recipe.training.gpu is not None else resources.get("GPU", 0) >= workers
    trainer = ray.train.torch.TorchTrainer(
        _work,
        train_loop_config={"plan": plan},
        scaling_config=ray.train.ScalingConfig(num_workers=workers, use_gpu=use_gpu),
        run_config=ray.train.RunConfig(
            name=plan.run,
            storage_path=storage.absolute(checkpoints),
            failure_config=ray.train.FailureConfig(max_failures=_RESTARTS),
            checkpoint_config=ray.train.CheckpointConfig(num_to_keep=2),
            callbacks=list(callbacks),
        ),
    )
    try:
        result = trainer.fit()
    except ray.train.TrainingFailedError as error:
        raise CodecDetectError(
            f"training failed, and will go on from its last checkpoint when run again: {error}"
        ) from None
    assert result.checkpoint and result.metrics
    with result.checkpoint.as_directory() as folder:
        return Path(folder, WEIGHTS).read_bytes(), result.metrics
