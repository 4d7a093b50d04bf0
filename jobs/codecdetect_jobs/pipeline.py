"""Takes a recipe through its steps, each into its own folder of one output, and skips what is done."""

import json
from dataclasses import dataclass

from rich.console import Console

from codecdetect_core import Detector, storage
from codecdetect_core.errors import require_named
from codecdetect_jobs.featurize import featurize
from codecdetect_jobs.ray_cluster import require_train_extra
from codecdetect_jobs.recipe import Recipe
from codecdetect_jobs.runner import Summary
from codecdetect_jobs.runner.spark import under_spark_submit
from codecdetect_jobs.terminal import printable
from codecdetect_jobs.transcode import read_clips, transcode, unreadable

_UNREADABLE_SHOWN = 10


def spark_master(option: str | None) -> str | None:
    """What `--master` means for the steps of a recipe, which run on an embedded Spark unless told otherwise."""
    if option == "none" or (option is None and under_spark_submit()):
        return None
    return option or "local[*]"


def _say(message: str) -> None:
    Console(stderr=True).print(printable(message), markup=False, highlight=False, soft_wrap=True)


def _report(step: str, summary: Summary, uri: str) -> None:
    _say(
        f"{step}: {summary.rows:,} new rows in {uri}" if summary.processed or summary.pruned else f"{step}: done before"
    )


@dataclass(frozen=True)
class Pipeline:
    recipe: Recipe
    output: str
    master: str | None = None
    ray_address: str | None = None
    overwrite: bool = False

    def __post_init__(self) -> None:
        require_named(self.output, "The output")

    def folder(self, name: str) -> str:
        return storage.join(storage.absolute(self.output), name)

    def transcode(self) -> None:
        clips = self.folder("clips")
        _report("transcode", transcode(self.recipe, clips, master=self.master, overwrite=self.overwrite), clips)
        failures = unreadable(clips)
        for path, message in failures[:_UNREADABLE_SHOWN]:
            _say(f"transcode: left out {path}: {message}")
        if len(failures) > _UNREADABLE_SHOWN:
            _say(f"transcode: and {len(failures) - _UNREADABLE_SHOWN:,} more; see the rows with a `message`")

    def featurize(self) -> None:
        clips, features = self.folder("clips"), self.folder("features")
        _report(
            "featurize",
            featurize(self.recipe.features, clips, features, master=self.master, overwrite=self.overwrite),
            features,
        )

    def train(self) -> None:
        require_train_extra()
        from codecdetect_jobs.train.job import train

        trained = train(
            self.recipe, self.folder("features"), self.output, ray_address=self.ray_address, overwrite=self.overwrite
        )
        _say(f"train: the model is in {self.folder('model')}" if trained else "train: done before")

    def evaluate(self) -> None:
        from codecdetect_jobs.evaluate import SCORES, evaluate_clips

        folder = self.folder("evaluation")
        scored = storage.join(folder, SCORES)
        scored_model = json.loads(storage.read_bytes(scored))["model_sha256"] if storage.exists(scored) else None
        if scored_model == Detector(self.folder("model")).model_sha256:
            _say("evaluate: done before")
        elif next(read_clips(self.folder("clips"), "test"), None) is None:
            _say("evaluate: skipped, since no clips are in the test split")
        else:
            scores = evaluate_clips(self.folder("model"), self.folder("clips"), "test", folder)
            _say(f"evaluate: {scores.accuracy:.1%} of {scores.count:,} test clips are right; see {folder}")

    def run(self) -> None:
        require_train_extra()
        self.transcode()
        self.featurize()
        self.train()
        self.evaluate()
