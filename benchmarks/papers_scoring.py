"""Scores a trial as the papers do, and the shipped detector as `classify` does, on the same clips."""

import json
from collections.abc import Callable, Iterator
from dataclasses import asdict
from typing import Any

import numpy as np
import onnx

from benchmarks.papers_tables import SPLITS, Result
from codecdetect_core import Detector, storage
from codecdetect_core.models.folder import Model
from codecdetect_core.models.paper_estimators import IMPORTANCE_KEY
from codecdetect_core.settings import digest
from codecdetect_jobs.evaluate import BREAKDOWNS, ClipJudge, clip_truth
from codecdetect_jobs.featurize import stored_type
from codecdetect_jobs.recipe import Recipe
from codecdetect_jobs.runner import Item, parts
from codecdetect_jobs.scores import Row, score_by, score_rows
from codecdetect_jobs.train.dataset import index_features
from codecdetect_jobs.transcode import open_parquet
from codecdetect_jobs.tune.data import features_folder, stored_columns, stored_front_end
from codecdetect_jobs.tune.trial import RECORD

SHORT_INPUTS_S = (12.8, 9.6, 6.4, 3.2)


def _kept_scores(cache: str, key: list[Any], answer: Callable[[], list[Row]]) -> Result:
    """Whole, and by SNR, noise, condition and corpus."""
    kept = storage.join(cache, "scores", f"{digest(key)}.json")
    if not storage.exists(kept):
        rows = answer()
        report = score_rows(rows) | {"by": {name: score_by(rows, name) for name in BREAKDOWNS}}
        storage.write_bytes(kept, json.dumps(report, default=asdict).encode())
    return json.loads(storage.read_bytes(kept))


def _row_groups(features: str, split: str) -> Iterator[list[Row]]:
    for part in parts(features):
        with storage.open_read(part) as file:
            table = open_parquet(file)
            for group in range(table.num_row_groups):
                if split in table.read_row_group(group, ["split"], use_threads=False)["split"].to_pylist():
                    clips = table.read_row_group(group, use_threads=False).to_pylist()
                    yield [clip for clip in clips if clip["split"] == split]


def forced_choices(model: Model, features: str, split: str, first_s: float | None = None) -> list[Row]:
    """The likeliest class of each clip, or of its start: no search for speech, and no `unknown` for weak evidence."""
    front_end, classes = model.description.front_end, model.description.classes
    dtype, width, columns = stored_type(front_end), stored_front_end(front_end).width, stored_columns(front_end)
    length = round(first_s / front_end.hop_s) if first_s else None
    rows = []
    for clips in _row_groups(features, split):
        frames = np.stack([np.frombuffer(clip["features"], dtype).reshape(-1, width) for clip in clips])
        choices = model.log_probs(frames[:, :length, columns].astype(np.float32)).argmax(1)
        for clip, best in zip(clips, (classes[choice] for choice in choices), strict=True):
            answer = {"status": "ok", "codec": best.codec, "chain": list(best.chain), "bitrate_kbps": best.bitrate_kbps}
            rows.append(clip_truth(clip, classes) | answer)
    return rows


def _important_features(model: Model) -> list[str]:
    """Those that a CART uses, the most important first."""
    notes = {each.key: each.value for each in onnx.load_from_string(model.graph).metadata_props}
    columns = getattr(model.description.front_end, "columns", ())
    return [columns[int(index)] for index in json.loads(notes.get(IMPORTANCE_KEY, "{}"))]


def score_trial(recipe: Recipe, model_folder: str, cache: str, *, short_inputs: bool) -> Result:
    model, features = Model.load(model_folder), features_folder(recipe, cache)

    def scores(split: str, first_s: float | None = None) -> Result:
        key = [model.sha256(), parts(features), split, first_s]
        return _kept_scores(cache, key, lambda: forced_choices(model, features, split, first_s))

    dataset = index_features(features, recipe.features, recipe.window_s, recipe.training)
    record = json.loads(storage.read_bytes(storage.join(model_folder.rpartition("/")[0], RECORD)))
    lengths_s = [seconds for seconds in SHORT_INPUTS_S if short_inputs and seconds <= recipe.clip_s]
    return {
        "kind": recipe.model.kind,
        "training_clips": dataset.counts.total(),
        "epochs": record["epochs"],
        "features": _important_features(model),
        "scores": {split: scores(split) for split in SPLITS},
        "short_inputs": {f"{s:g}": {split: scores(split, s) for split in SPLITS} for s in lengths_s},
    }


def score_shipped(clips: str, cache: str) -> Result:
    """On the test split only: it was trained on the held-out speakers."""
    detector, items = Detector(), [Item(part) for part in parts(clips)]
    scores = _kept_scores(cache, [detector.model_sha256, parts(clips)], lambda: ClipJudge(split="test")(items))
    return {"model": detector.model_id, "clips": clips, "scores": {"test": scores}}
