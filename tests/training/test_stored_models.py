"""`model-format-1` is a tiny model of PCM against MP3, as the first release wrote it."""

import hashlib
from pathlib import Path

import numpy as np
import pytest
import torch

from codecdetect_core import Detector, round_trip
from codecdetect_core.models.folder import SHIPPED
from codecdetect_jobs.pipeline import Pipeline
from codecdetect_jobs.recipe import Recipe
from codecdetect_jobs.synthetic import RATE, speak
from codecdetect_jobs.train import resident
from codecdetect_jobs.train.epochs import build_classifier
from codecdetect_jobs.train.plan import make_plan

FIRST = Path(__file__).with_name("model-format-1")


@pytest.fixture(scope="module")
def pipeline(tmp_path_factory):
    recipe = Recipe(
        name="again",
        clip_s=1.5,
        corpora=[{"synthetic_speakers": 3, "synthetic_seconds": 4}],
        conditions=[{"name": "two", "copies": 4, "chain": [["pcm", "mp3"]]}],
    )
    pipeline = Pipeline(recipe, str(tmp_path_factory.mktemp("stored")))
    pipeline.transcode()
    pipeline.featurize()
    return pipeline


def test_a_model_of_the_first_format_still_answers():
    coded = round_trip(speak(50, 20)[::2], 8000, "mp3", bitrate_kbps=8)
    (result,) = Detector(FIRST).classify_samples(coded, 8000, timeline=True)
    assert (result.model, result.codec, result.bitrate_kbps) == ("tiny-16f16dc0", "mp3", 8)
    assert [segment.codec for segment in result.segments] == ["mp3"]


@pytest.mark.parametrize("folder", [FIRST, Path(SHIPPED)])
def test_the_hash_is_that_of_the_files(folder):
    files = [folder / name for name in ("model.onnx", "glance.onnx", "model.json") if (folder / name).exists()]
    assert Detector(folder).model_sha256 == hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()


@pytest.mark.parametrize("folder", [FIRST, Path(SHIPPED)])
def test_fine_tuning_starts_from_the_stored_network_whatever_shape_the_recipe_names(pipeline, folder):
    recipe = pipeline.recipe.changed({"training.start_from": str(folder), "training.window_s": 1, "model.embedding": 5})
    plan = make_plan(recipe, pipeline.folder("features"))
    features = recipe.features.frames(speak(51, 1), RATE)[None]
    probs = build_classifier(plan, plan.start_weights).eval()(torch.from_numpy(features)).exp().detach().numpy()
    assert np.allclose(probs, np.exp(Detector(folder).model.log_probs(features)), atol=1e-3)


def test_clips_kept_on_a_device_give_windows_of_the_clips_with_their_labels(pipeline):
    dataset = make_plan(pipeline.recipe, pipeline.folder("features")).dataset
    clips = [
        (clip.tobytes(), label)
        for group in dataset.train
        for clip, label in zip(dataset.clips(group), group.labels, strict=True)
    ]
    size = dataset.count_windows(dataset.train)
    windows, labels = next(
        resident.shuffled(dataset, dataset.train, size, np.random.default_rng(0), torch.device("cpu"))
    )
    sources = [
        next(at for at, (clip, own) in enumerate(clips) if own == label and window.numpy().tobytes() in clip)
        for window, label in zip(windows, labels.tolist(), strict=True)
    ]
    assert sorted(sources) == sorted([*range(len(clips))] * 2)
