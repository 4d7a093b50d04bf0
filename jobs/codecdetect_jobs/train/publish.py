"""Writes the model folder: the graph, its description, a card, the recipe and the weights to fine-tune from."""

import json
from typing import Any

import numpy as np

from codecdetect_core.labels import LABELS
from codecdetect_core.models.export import export
from codecdetect_core.models.folder import CARD, RECIPE, WEIGHTS, Glance, Model
from codecdetect_core.models.paper_settings import PaperEstimator
from codecdetect_jobs.recipe import Recipe, path_keys
from codecdetect_jobs.train.calibrate import calibrate
from codecdetect_jobs.train.epochs import build_classifier
from codecdetect_jobs.train.plan import Plan


def shareable(recipe: Recipe) -> dict[str, Any]:
    """The recipe with only the last name of each path, since a model is passed on to people who shouldn't see them."""
    table = recipe.model_dump(mode="json", exclude={"search"}, exclude_defaults=True)
    for holder, key in path_keys(table):
        holder[key] = holder[key].rstrip("/").rsplit("/", 1)[-1]
    return table


def _card(plan: Plan, accuracy: float) -> str:
    recipe, classes = plan.recipe, plan.description.classes
    codecs = [label for label in LABELS if any(each.codec == label for each in classes)]
    corpora = [
        f"| {corpus or '(unnamed)'} | {split} | {clips:,} |"
        for (split, corpus), clips in sorted(plan.dataset.corpora.items())
    ]
    origin = " It was fine-tuned from another model, whose card holds for it too." * bool(plan.start_weights)
    glance = plan.description.glance
    quick = (
        f" A smaller network takes the first look at long recordings, {glance.window_s:g} s at a time."
        if glance
        else ""
    )
    lines = [
        f"# {recipe.name}",
        "",
        f"A codecdetect model: `{recipe.model.kind}` on `{recipe.features.kind}` features, judging "
        f"{recipe.window_s:g} s at a time.{quick} `{RECIPE}` holds its recipe.{origin}",
        "",
        f"Its {len(classes)} classes are chains and bit rates that start with `{'`, `'.join(codecs)}`. "
        "Any other codec may be taken for one of these.",
        "",
        f"It names the first codec of {accuracy:.1%} of its validation clips, which also calibrated it. That figure "
        "reflects how hard the recipe's conditions are; `codecdetect evaluate` scores it on your own calls.",
        "",
        "## Data",
        "",
        "| Corpus | Split | Clips |",
        "|---|---|---|",
        *corpora,
        "",
        recipe.credits.strip(),
    ]
    return "\n".join(lines).rstrip() + "\n"


def _publish(plan: Plan, model: Model, uri: str, extras: dict[str, bytes]) -> float:
    calibration, accuracy = calibrate(model, plan)
    glance = model.glance and Glance(
        window_s=model.glance.description.window_s, calibration=calibrate(model.glance, plan)[0]
    )
    model.description = model.description.model_copy(update={"calibration": calibration, "glance": glance})
    record = {
        "format_version": model.description.format_version,
        "run": plan.run,
        "recipe": shareable(plan.recipe),
        "network": plan.architecture.model_dump(mode="json"),
    }
    model.save(uri, extras | {CARD: _card(plan, accuracy).encode(), RECIPE: json.dumps(record).encode() + b"\n"})
    return accuracy


def publish_network(plan: Plan, weights: bytes, uri: str) -> float:
    """Returns the validation accuracy."""
    examples, _ = next(plan.dataset.in_order(plan.dataset.validation))
    weights = build_classifier(plan, weights).weights(compact=True)
    return _publish(plan, export(build_classifier(plan, weights), plan.description, examples), uri, {WEIGHTS: weights})


def fit_and_publish_estimator(plan: Plan, uri: str) -> float:
    """The SVM and CART take one short vector per clip, and are fitted in memory. Returns the validation accuracy."""
    assert isinstance(plan.recipe.model, PaperEstimator)
    features, labels = map(np.concatenate, zip(*plan.dataset.in_order(plan.dataset.train), strict=True))
    graph = plan.recipe.model.fit(features, plan.targets.exact[labels].argmax(1), len(plan.description.classes))
    return _publish(plan, Model(graph.SerializeToString(), plan.description), uri, {})
