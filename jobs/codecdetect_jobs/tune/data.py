"""Where a sweep keeps what its trials share. Each folder is named after the settings that make it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from codecdetect_core import storage
from codecdetect_core.features import FrontEnd
from codecdetect_core.features.papers import THESIS_COLUMNS, ThesisFrontEnd
from codecdetect_core.settings import digest
from codecdetect_jobs.featurize import featurize
from codecdetect_jobs.pipeline import Pipeline
from codecdetect_jobs.recipe import Recipe
from codecdetect_jobs.train.dataset import Dataset, Group
from codecdetect_jobs.train.plan import Plan, make_plan
from codecdetect_jobs.transcode import Transcode

_MOST_GROUPS_KEPT = 4096  # of moments, which take longer to read again than to train on; about 100 MB


def stored_front_end(front_end: FrontEnd) -> FrontEnd:
    """Trials that take only some of the thesis's features share one copy of them all."""
    if isinstance(front_end, ThesisFrontEnd):
        return front_end.model_copy(update={"groups": tuple(THESIS_COLUMNS), "without": ()})
    return front_end


def stored_columns(front_end: FrontEnd) -> list[int] | slice:
    """Where this front end's features lie among the stored ones."""
    stored = stored_front_end(front_end)
    if isinstance(front_end, ThesisFrontEnd) and isinstance(stored, ThesisFrontEnd) and front_end != stored:
        return list(map(stored.columns.index, front_end.columns))
    return slice(None)


@dataclass
class _SharedDataset(Dataset):
    """Takes its front end's columns from the stored features."""

    kept: dict[tuple[str, int, int], list[np.ndarray]] = field(default_factory=dict, init=False)

    def read(self, groups: Sequence[Group]) -> Iterator[list[np.ndarray]]:
        stored, columns = Dataset(stored_front_end(self.front_end), self.window_frames), stored_columns(self.front_end)
        return ([clip[:, columns] for clip in clips] for clips in stored.read(groups))

    def clips(self, group: Group) -> list[np.ndarray]:
        key = group.part.path, group.index, int(group.rows[0])
        clips = self.kept.get(key) or super().clips(group)
        if self.window_frames == 1 and len(self.kept) < _MOST_GROUPS_KEPT:
            self.kept[key] = clips
        return clips


def _data_folder(recipe: Recipe, cache: str) -> str:
    corpora = [corpus.model_dump(exclude_defaults=True) for corpus in recipe.corpora]
    return storage.join(cache, f"data-{digest([Transcode(recipe).identity, corpora])}")


def clips_folder(recipe: Recipe, cache: str) -> str:
    return storage.join(_data_folder(recipe, cache), "clips")


def features_folder(recipe: Recipe, cache: str) -> str:
    name = digest(stored_front_end(recipe.features).model_dump())
    return storage.join(_data_folder(recipe, cache), f"features-{name}")


def trial_plan(recipe: Recipe, cache: str) -> Plan:
    plan = make_plan(recipe, features_folder(recipe, cache))
    return replace(plan, dataset=_SharedDataset(**vars(plan.dataset)))


def prepare(recipes: Iterable[Recipe], cache: str, master: str | None) -> dict[str, Recipe]:
    """Makes each distinct set of clips and of features once. Returns each folder of features, with a recipe of it."""
    distinct = {features_folder(recipe, cache): recipe for recipe in recipes}
    for folder, recipe in {_data_folder(recipe, cache): recipe for recipe in distinct.values()}.items():
        Pipeline(recipe, folder, master).transcode()
    for folder, recipe in distinct.items():
        featurize(stored_front_end(recipe.features), clips_folder(recipe, cache), folder, master=master)
    return distinct
