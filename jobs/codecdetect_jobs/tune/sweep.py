"""What a sweep leaves in its output: `sweep.json` for programs, and `trials.csv` for people."""

import io
import math
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from codecdetect_core import storage
from codecdetect_core.errors import CodecDetectError
from codecdetect_jobs.terminal import write_csv

FORMAT_VERSION = 1
STATE, TABLE = "sweep.json", "trials.csv"


class Trial(BaseModel):
    point: dict[str, int | float]
    values: dict[str, Any]
    status: Literal["unfinished", "finished", "stopped", "failed"] = "unfinished"  # ASHA stops
    epochs: int | None = None
    validation_accuracy: float | None = None  # of whole clips once finished, and until then of windows
    validation_loss: float | None = None
    model_folder: str | None = None
    message: str | None = None

    def describe(self) -> str:
        settings = ", ".join(f"{key}={_rounded(value)}" for key, value in self.values.items()) or "the recipe as it is"
        if self.status == "finished":
            return f"{settings}: {self.validation_accuracy:.1%} of validation clips right"
        outcome = f"stopped after epoch {self.epochs}" if self.status == "stopped" else self.status
        return f"{settings}: {outcome}" + (f": {self.message}" if self.message else "")


class Sweep(BaseModel):
    format_version: int = FORMAT_VERSION
    recipe: str  # digests
    data: str = ""
    is_complete: bool = False
    model_sha256: str | None = None  # of what was last put in the output's model folder
    trials: list[Trial] = []

    @classmethod
    def load(cls, output: str) -> "Sweep | None":
        uri = storage.join(output, STATE)
        try:
            sweep = cls.model_validate_json(storage.read_bytes(uri)) if storage.exists(uri) else None
        except ValidationError:
            raise CodecDetectError(f"{uri} is not a sweep that this codecdetect can read.") from None
        if sweep and sweep.format_version > FORMAT_VERSION:
            raise CodecDetectError(f"{uri} was written by a newer codecdetect. Upgrade, or choose another output.")
        return sweep

    def save(self, output: str) -> None:
        keys = list(dict.fromkeys(key for trial in self.trials for key in trial.values))
        outcome = [name for name in Trial.model_fields if name not in ("point", "values")]
        trials = (trial.values | vars(trial) for trial in self.ranked())
        table = io.StringIO()
        write_csv(({name: _rounded(trial.get(name)) for name in keys + outcome} for trial in trials), outcome, table)
        storage.write_bytes(storage.join(output, TABLE), table.getvalue().encode())
        storage.write_bytes(storage.join(output, STATE), self.model_dump_json(indent=1).encode())

    def ranked(self) -> list[Trial]:
        """The best first: finished, then by validation accuracy, then by validation loss."""

        def rank(trial: Trial) -> tuple[bool, float, float]:
            loss = math.inf if trial.validation_loss is None else trial.validation_loss
            return trial.status != "finished", -(trial.validation_accuracy or 0), loss

        return sorted(self.trials, key=rank)

    def having(self, *statuses: str) -> list[Trial]:
        return [trial for trial in self.trials if trial.status in statuses]


def _rounded(value: Any) -> Any:
    return float(f"{value:.6g}") if isinstance(value, float) else value
