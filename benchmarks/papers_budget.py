"""The small budget: what each experiment gives up so that all of them fit into an hour or so on one core."""

from dataclasses import dataclass, field, replace
from typing import Any

from codecdetect_jobs.recipe import Recipe

Keys = dict[str, Any]

_QUICK = {"training.optimizer": "muon", "training.schedule": "one_cycle", "training.learning_rate": 0.005}
_FEED_FORWARD = _QUICK | {"training.epochs": 20, "training.weight_decay": 0.1}
_WHOLE_CLIPS = _QUICK | {"training.epochs": 3, "training.batch_size": 32}
# Crops take a dozen steps for the price of one on whole clips. The mean of the states then judges a clip of any length.
_CROPS = _QUICK | {
    "training.epochs": 2,
    "training.batch_size": 64,
    "training.learning_rate": 0.01,
    "training.window_s": 0.8,
    "model.readout": "mean",
    "model.units": 64,
}
_ONE_EPOCH = _CROPS | {"training.epochs": 1}


@dataclass(frozen=True)
class Budget:
    size: float = 0.15  # experiments of one size share their clips
    recurrent: Keys = field(default_factory=lambda: _CROPS)
    feed_forward: Keys = field(default_factory=lambda: _FEED_FORWARD)
    every_model: Keys = field(default_factory=dict)

    def applied(self, recipe: Recipe, chosen: Keys) -> Recipe:
        """The recipe with cheaper cases. Keys that the user has `chosen`, or that the search varies, stay."""
        assert recipe.search
        by_kind = dict.fromkeys(("gru", "lstm", "combined"), self.recurrent) | {"feed_forward": self.feed_forward}
        cases = []
        for case in recipe.search.cases:
            cheaper = self.every_model | by_kind.get(recipe.changed(case).model.kind, {})
            cases.append(case | {key: chosen.get(key, value) for key, value in cheaper.items()})
        return recipe.changed({"search.cases": cases})


# The thesis gives its baseline half the clips, and this size leaves none to spare.
_FROM_BASELINE = Budget(every_model={"training.share": 1})
BUDGETS = {
    "sharma": Budget(size=1),
    "thesis-best": Budget(
        size=0.5, recurrent=_WHOLE_CLIPS | {"training.epochs": 6}, feed_forward=_FEED_FORWARD | {"training.epochs": 60}
    ),
    "thesis-baseline": replace(_FROM_BASELINE, recurrent=_WHOLE_CLIPS),
    "thesis-width": _FROM_BASELINE,
    "thesis-activation": _FROM_BASELINE,
    "thesis-dropout": _FROM_BASELINE,
    "thesis-frame-size": _FROM_BASELINE,
    "thesis-training-size": Budget(),
    "thesis-lstm": Budget(),
    "thesis-feature-alone": Budget(size=0.5, recurrent=_ONE_EPOCH, every_model={"training.share": 0.5}),
    "thesis-feature-removed": Budget(recurrent=_ONE_EPOCH),
    "thesis-production": Budget(),
    "thesis-short-input": Budget(every_model={"clip_s": 9.6}),  # the others' clips
    "thesis-tandem": Budget(size=0.1, recurrent=_CROPS | {"training.epochs": 4}),
}
