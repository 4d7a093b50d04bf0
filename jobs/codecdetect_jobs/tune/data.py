"""Where a sweep keeps what its trials share. Each folder is named after the settings that make it."""

from collections.abc import Iterable

from codecdetect_core import storage
from codecdetect_core.settings import digest
from codecdetect_jobs.featurize import featurize
from codecdetect_jobs.pipeline import Pipeline
from codecdetect_jobs.recipe import Recipe
from codecdetect_jobs.transcode import Transcode


def _data_folder(recipe: Recipe, cache: str) -> str:
    corpora = [corpus.model_dump(exclude_defaults=True) for corpus in recipe.corpora]
    return storage.join(cache, f"data-{digest([Transcode(recipe).identity, corpora])}")


def clips_folder(recipe: Recipe, cache: str) -> str:
    return storage.join(_data_folder(recipe, cache), "clips")


def features_folder(recipe: Recipe, cache: str) -> str:
    return storage.join(_data_folder(recipe, cache), f"features-{digest(recipe.features.model_dump())}")


def prepare(recipes: Iterable[Recipe], cache: str, master: str | None) -> dict[str, Recipe]:
    """Makes each distinct set of clips and of features once. Returns each folder of features, with a recipe of it."""
    distinct = {features_folder(recipe, cache): recipe for recipe in recipes}
    for folder, recipe in {_data_folder(recipe, cache): recipe for recipe in distinct.values()}.items():
        Pipeline(recipe, folder, master).transcode()
    for folder, recipe in distinct.items():
        featurize(recipe.features, clips_folder(recipe, cache), folder, master=master)
    return distinct
