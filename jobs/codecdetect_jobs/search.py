"""A recipe's `[search]` table: what `tune` varies, and how."""

import math
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from codecdetect_core.settings import Settings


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


class Search(Settings):
    # A recipe key, such as "model.units", to the values that it takes: a list, or a range.
    space: dict[str, list[Any] | Range] = Field(min_length=1)
    method: Literal["grid", "random", "bayes"] = "grid"
    trials: int = Field(10, ge=1)  # of a random or Bayesian search; a grid tries each point once
    asha: bool = False  # stop the trials that fall behind
    grace_epochs: int = Field(1, ge=1)  # before ASHA may stop a trial
    concurrent_trials: int | None = Field(None, ge=1)  # by default, as many as the cluster has room for

    @field_validator("space", mode="before")
    @classmethod
    def _dotted(cls, space: object) -> object:
        """TOML reads an unquoted `model.units` as a table within a table."""
        if not isinstance(space, dict):
            return space
        flat = {}
        for key, values in space.items():
            if isinstance(values, dict) and not values.keys() & {"min", "max"}:
                flat |= {f"{key}.{inner}": value for inner, value in cls._dotted(values).items()}  # type: ignore[attr-defined]
            else:
                flat[key] = values
        return flat

    @model_validator(mode="after")
    def _is_usable(self) -> Self:
        for key, values in self.space.items():
            if values == []:
                raise ValueError(f"{key!r} has no values")
            if isinstance(values, Range) and self.method == "grid":
                raise ValueError(
                    f'a grid needs a list of values for {key!r}; a range needs method = "random" or "bayes"'
                )
        return self

    @property
    def trial_count(self) -> int:
        if self.method != "grid":
            return self.trials
        return math.prod(len(values) for values in self.space.values() if isinstance(values, list))
