"""One worker's training, epoch by epoch. Ray Train and Ray Tune both drive it."""

import itertools
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch

from codecdetect_core.errors import CodecDetectError
from codecdetect_core.models.fitting import Batch, Classifier, Fitter
from codecdetect_core.models.folder import WEIGHTS
from codecdetect_core.models.paper_settings import PaperEstimator
from codecdetect_jobs.train import resident
from codecdetect_jobs.train.dataset import read_ahead
from codecdetect_jobs.train.plan import Plan

Metrics = dict[str, float]
_OPTIMIZER = "optimizer.pt"
_SAMPLE_GROUPS = 96  # enough to standardise by, and to watch the validation loss


def build_classifier(plan: Plan, weights: bytes | None) -> Classifier:
    architecture = plan.architecture
    assert not isinstance(architecture, PaperEstimator)
    torch.manual_seed(plan.recipe.seed)
    classifier = Classifier(architecture, plan.recipe.features.width, plan.description.classes)
    if weights:
        try:
            classifier.load_weights(weights)
        except RuntimeError:
            raise CodecDetectError("the recipe's [model] is not that of the model to start from") from None
    elif classifier.standardises:
        sample = plan.dataset.in_order(plan.dataset.train[:_SAMPLE_GROUPS])
        classifier.standardise_like(np.concatenate([features for features, _ in sample]))
    return classifier


def run_epochs(
    plan: Plan,
    checkpoint: Path | None = None,
    *,
    rank: int = 0,
    parallelise: Callable[[torch.nn.Module], torch.nn.Module] = lambda network: network,
) -> Iterator[tuple[Metrics, Callable[[Path], None]]]:
    """After each epoch: its metrics, and a function that writes a checkpoint into a folder."""
    training, dataset, steps = plan.recipe.training, plan.dataset, plan.steps_per_epoch
    classifier = build_classifier(plan, (checkpoint / WEIGHTS).read_bytes() if checkpoint else plan.start_weights)
    fitter = Fitter(classifier, parallelise(classifier), training, plan.targets, steps * training.epochs)
    if checkpoint:
        fitter.restore((checkpoint / _OPTIMIZER).read_bytes())
    rng = np.random.default_rng([plan.recipe.seed, rank, fitter.step])
    torch.manual_seed(int(rng.integers(2**31)))
    own = dataset.train[rank :: training.workers] or dataset.train
    batches: Iterator[Batch]
    if is_resident := resident.fits(dataset, own, fitter.device):
        batches = resident.shuffled(dataset, own, training.batch_size, rng, fitter.device)
    else:
        batches = dataset.shuffled(own, training, rng)
    waited_s = 0.0

    def timed(source: Iterator[Batch]) -> Iterator[Batch]:
        nonlocal waited_s
        asked = time.perf_counter()
        for batch in source:
            waited_s += time.perf_counter() - asked
            yield batch
            asked = time.perf_counter()

    def save(folder: Path) -> None:
        (folder / WEIGHTS).write_bytes(classifier.weights())
        (folder / _OPTIMIZER).write_bytes(fitter.state())

    for epoch in range(fitter.step // steps, training.epochs):
        started, waited_s = time.perf_counter(), 0.0
        train_loss = fitter.train(timed((itertools.islice if is_resident else read_ahead)(batches, steps)))
        epoch_s = time.perf_counter() - started
        metrics = fitter.validate(dataset.in_order(dataset.validation[:_SAMPLE_GROUPS]))
        timing = {"epoch_s": epoch_s, "data_wait_share": waited_s / epoch_s}
        yield {"epoch": epoch + 1, "train_loss": train_loss, **metrics, **timing}, save
