"""Everything that a training run needs, settled before any worker starts."""

import json
from dataclasses import dataclass

import numpy as np

from codecdetect_core import storage
from codecdetect_core.errors import CodecDetectError
from codecdetect_core.labels import PCM
from codecdetect_core.models.folder import (
    RECIPE,
    SHIPPED,
    WEIGHTS,
    Calibration,
    Description,
    Glance,
    Model,
    ModelClass,
    Targets,
)
from codecdetect_core.models.settings import Architecture, DetectorModel
from codecdetect_core.settings import digest
from codecdetect_jobs.recipe import Recipe
from codecdetect_jobs.runner import parts
from codecdetect_jobs.train.dataset import Dataset, Label, index_features


@dataclass(frozen=True)
class Plan:
    recipe: Recipe
    run: str  # differs whenever the recipe or the data do, so that such a run never resumes another
    architecture: Architecture  # the recipe's, or that of the detector to start from
    dataset: Dataset
    description: Description
    targets: Targets
    start_weights: bytes | None

    @property
    def steps_per_epoch(self) -> int:
        training = self.recipe.training
        return max(1, self.dataset.count_windows(self.dataset.train) // (training.batch_size * training.workers))


def run_name(recipe: Recipe, features: str) -> str:
    data = sorted((part.path.rsplit("/", 1)[1], part.size_bytes, part.modified_at) for part in parts(features))
    base = recipe.training.start_from and _base_model(recipe)[0].sha256()
    return f"{recipe.name}-{digest([recipe.model_dump(exclude={'search', 'credits', 'thresholds'}), data, base])}"


def _base_model(recipe: Recipe) -> tuple[Model, str]:
    uri = SHIPPED if recipe.training.start_from == "shipped" else str(recipe.training.start_from)
    return Model.load(uri), uri


def _stored_network(uri: str, wanted: DetectorModel) -> DetectorModel:
    """Weights fit one shape of network only, so that comes with them. Dropout is no part of the shape."""
    record = json.loads(storage.read_bytes(storage.join(uri, RECIPE)))
    return DetectorModel(**record.get("network", record["recipe"].get("model", {})) | {"dropout": wanted.dropout})


def _fitting(label: Label, classes: tuple[ModelClass, ...]) -> tuple[list[bool], list[bool]]:
    """The classes that a label fits exactly, or else as nearly as any do, and those with its first codec."""
    chain = label[0]
    codec = [each.chain[:1] == chain[:1] for each in classes]
    same_chain = [each.chain == chain for each in classes]
    exact = [(each.chain, each.bitrate_kbps) == label for each in classes]
    return next((mask for mask in (exact, same_chain) if any(mask)), codec), codec


def make_plan(recipe: Recipe, features: str) -> Plan:
    dataset = index_features(features, recipe.features, recipe.window_s, recipe.training)
    for split, groups in (("train", dataset.train), ("validation", dataset.validation)):
        if not groups:
            raise CodecDetectError(
                f"no clips are in the {split} split. Give the corpus more speakers, or a `split` column"
            )
    architecture, start_weights, calibration, glance = recipe.model, None, Calibration(), None
    if recipe.training.start_from:
        base, uri = _base_model(recipe)
        if base.description.front_end != recipe.features:
            raise CodecDetectError(f"the model in {uri} was trained on other features than this recipe's")
        classes, start_weights = base.description.classes, storage.read_bytes(storage.join(uri, WEIGHTS))
        calibration, glance = base.description.calibration, base.description.glance
        architecture = _stored_network(uri, architecture) if isinstance(architecture, DetectorModel) else architecture
    else:
        if isinstance(architecture, DetectorModel) and architecture.glance:
            glance = Glance(window_s=architecture.glance.window_s)
        classes = tuple(
            ModelClass(chain=chain, bitrate_kbps=bitrate, prior=float(f"{count / dataset.counts.total():.4g}"))
            for (chain, bitrate), count in sorted(
                dataset.counts.items(), key=lambda item: (item[0][0], item[0][1] or 0)
            )
        )
    if glance and glance.window_s > recipe.window_s:
        raise CodecDetectError(f"training.window_s must be at least the glance's, which is {glance.window_s:g}")
    if sum(each.is_speech for each in classes) < 2:
        raise CodecDetectError("the training clips all have one label, so there is nothing to tell apart")
    exact, codec = np.array([_fitting(label, classes) for label in dataset.labels]).transpose(1, 0, 2)
    if not codec.any(1).all():
        chain = dataset.labels[codec.any(1).argmin()][0]
        lacking = "the model to start from doesn't know it" if start_weights else "only validation clips have it"
        raise CodecDetectError(f"can't train for {chain[0] if chain else PCM}: {lacking}")
    description = Description(
        format_version=2 if glance else 1,
        name=recipe.name,
        front_end=recipe.features,
        window_s=recipe.window_s,
        classes=classes,
        calibration=calibration,
        thresholds=recipe.thresholds,
        glance=glance,
    )
    run = run_name(recipe, features)
    return Plan(recipe, run, architecture, dataset, description, Targets(exact, codec), start_weights)
