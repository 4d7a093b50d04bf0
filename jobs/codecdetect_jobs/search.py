"""A recipe's `[search]` table: what `tune` varies, and how."""

import copy
import itertools
import math
import random
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from codecdetect_core.settings import Settings

Point = dict[str, float]  # for each axis: the number drawn from its range, or the place in its list
CASE = "case"
_MOST_POINTS = 10_000


class Range(Settings):
    """Any value from `min` to `max`; a whole number when both are."""

    min: int | float
    max: int | float
    log: bool = False

    @model_validator(mode="after")
    def _is_usable(self) -> Self:
        if self.min >= self.max:
            raise ValueError("`min` must be below `max`")
        if self.log and self.min <= 0:
            raise ValueError("a `log` range must start above 0")
        return self

    @property
    def is_whole(self) -> bool:
        return isinstance(self.min, int) and isinstance(self.max, int)

    def draw(self, rng: random.Random) -> float:
        low, high = self.min, self.max + self.is_whole
        value = math.exp(rng.uniform(math.log(low), math.log(high))) if self.log else rng.uniform(low, high)
        return int(value) if self.is_whole else value


def _dotted(table: dict[str, Any]) -> dict[str, Any]:
    """TOML reads an unquoted `model.units` as a table within a table. A range, or a table with a `kind`, is a value."""
    flat: dict[str, Any] = {}
    for key, value in table.items():
        if isinstance(value, dict) and not value.keys() & {"min", "max"} and not isinstance(value.get("kind"), str):
            flat |= {f"{key}.{inner}": each for inner, each in _dotted(value).items()}
        else:
            flat[key] = value
    return flat


class Search(Settings):
    """docs/tuning.md describes each key."""

    space: dict[str, list[Any] | Range] = {}  # noqa: RUF012
    cases: list[dict[str, Any]] = []  # noqa: RUF012
    method: Literal["grid", "random", "bayes"] = "grid"
    trials: int = Field(10, ge=1, le=_MOST_POINTS)
    asha: bool = False
    grace_epochs: int = Field(1, ge=1)
    concurrent_trials: int | None = Field(None, ge=1)

    @field_validator("space", "cases", mode="before")
    @classmethod
    def _with_dotted_keys(cls, value: Any) -> Any:
        if isinstance(value, list):
            return [_dotted(case) if isinstance(case, dict) else case for case in value]
        return _dotted(value) if isinstance(value, dict) else value

    @model_validator(mode="after")
    def _is_usable(self) -> Self:
        if not self.axes:
            raise ValueError("a search needs a `space` or `cases`")
        for key, axis in self.space.items():
            if axis == []:
                raise ValueError(f"{key} has no values")
            if isinstance(axis, Range) and self.method == "grid":
                raise ValueError(f'a grid needs a list for {key}; a range needs method = "random" or "bayes"')
            if isinstance(axis, Range) and self.method == "bayes" and not key.startswith(("model.", "training.")):
                raise ValueError(f"{key} changes the data, which is made before the search starts: give it a list")
        if self.method != "random" and math.prod(map(len, self._marks())) > _MOST_POINTS:
            raise ValueError(f'the space has over {_MOST_POINTS:,} points; use method = "random"')
        return self

    @property
    def axes(self) -> dict[str, list[Any] | Range]:
        return ({CASE: self.cases} if self.cases else {}) | self.space

    def _marks(self) -> list[list[float]]:
        return [[axis.min, axis.max] if isinstance(axis, Range) else [*range(len(axis))] for axis in self.axes.values()]

    def points(self, seed: int) -> list[Point]:
        """What a grid or a random search tries, the same each time; for a Bayesian one, the corners of its space."""
        if self.method != "random":
            return [dict(zip(self.axes, marks, strict=True)) for marks in itertools.product(*self._marks())]
        rng = random.Random(seed)
        draws = (
            tuple(
                axis.draw(rng) if isinstance(axis, Range) else rng.randrange(len(axis)) for axis in self.axes.values()
            )
            for _ in range(20 * self.trials)
        )
        return [dict(zip(self.axes, draw, strict=True)) for draw in list(dict.fromkeys(draws))[: self.trials]]

    def values(self, point: Point) -> dict[str, Any]:
        """The recipe's dotted keys at a point."""
        chosen: dict[str, Any] = {
            key: point[key] if isinstance(axis, Range) else axis[int(point[key])] for key, axis in self.axes.items()
        }
        return copy.deepcopy(chosen.pop(CASE, {}) | chosen)
