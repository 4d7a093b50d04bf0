"""The whole path on real Spark, Ray and S3."""

import dataclasses
import json
import os
import signal
import threading
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
import soundfile
import torch

from codecdetect_core import CodecDetectError, Detector, round_trip, storage
from codecdetect_core.audio import ArrayRecording
from codecdetect_core.codecs.trips import resample
from codecdetect_core.models.folder import WEIGHTS
from codecdetect_jobs.pipeline import Pipeline
from codecdetect_jobs.recipe import load_recipe
from codecdetect_jobs.synthetic import RATE, speak
from codecdetect_jobs.train.epochs import build_classifier, run_epochs
from codecdetect_jobs.train.plan import make_plan, run_name

RECIPES = Path(__file__).parents[2] / "recipes"
SMALL = {
    "corpora.0.synthetic_speakers": 6,
    "corpora.0.synthetic_seconds": 9,
    "conditions.0.chain": [["pcm", "gsm_fr", {"codec": "mp3", "bitrate_kbps": 8}]],
    "conditions.0.copies": 12,
    "model.removes_pitch": True,
    "model.extra_layers": [0, 1, 1],
    "model.glance": {"waveform_channels": [8, 8, 8, 8], "spectrum_channels": 16, "joint_channels": 16},
    "training.workers": 2,
    "training.batch_size": 16,
    "training.epochs": 5,
}


def kill_a_worker_after_its_first_checkpoint(checkpoints, killed):
    deadline = time.monotonic() + 300
    while time.monotonic() < deadline and not any(entry.path.endswith(WEIGHTS) for entry in storage.walk(checkpoints)):
        time.sleep(0.1)
    time.sleep(0.5)
    for child in psutil.Process().children(recursive=True):
        if not killed and child.is_running() and child.name().startswith("ray::RayTrainW"):
            os.kill(child.pid, signal.SIGKILL)
            killed.append(child.pid)


@pytest.fixture(scope="module")
def finished(spark, ray, s3_bucket):
    """A run in S3 on two Ray workers, one of which was killed on the way."""
    pipeline = Pipeline(load_recipe(str(RECIPES / "demo.toml"), SMALL), f"{s3_bucket}/pipeline", master="local[2]")
    killed = []
    threading.Thread(
        target=kill_a_worker_after_its_first_checkpoint, args=(pipeline.folder("checkpoints"), killed), daemon=True
    ).start()
    pipeline.run()
    assert killed
    return pipeline


def test_a_run_ends_in_a_model_that_has_learnt(finished):
    (result,) = Detector(finished.folder("model")).classify_samples(
        round_trip(speak(50, 6)[::2], 8000, "mp3", bitrate_kbps=8), 8000
    )
    assert (result.codec, result.bitrate_kbps) == ("mp3", 8)
    assert any(entry.path.endswith(".png") for entry in storage.walk(finished.folder("evaluation")))


def test_the_glance_learns_too_and_settles_a_long_recording(finished):
    coded = round_trip(speak(50, 30)[::2], 8000, "mp3", bitrate_kbps=8)
    (finding,) = Detector(finished.folder("model")).examine(ArrayRecording(coded, 8000), timeline=False)
    assert finding.result.codec == "mp3" and {round(end - start, 2) for start, end in finding.windows} == {0.4}


def test_onnx_matches_torch_at_another_length(finished):
    plan = make_plan(finished.recipe, finished.folder("features"))
    classifier = build_classifier(plan, storage.read_bytes(storage.join(finished.folder("model"), WEIGHTS))).eval()
    features = finished.recipe.features.frames(speak(51, 1.1), RATE)[None]
    expected = classifier(torch.from_numpy(features)).detach().numpy()
    assert np.allclose(Detector(finished.folder("model")).model.log_probs(features), expected, atol=1e-3)


def test_a_second_run_does_nothing(finished, capsys):
    finished.run()
    assert capsys.readouterr().err.count("done before") == 4


def test_another_recipe_neither_overwrites_nor_resumes(finished):
    changed = dataclasses.replace(finished, recipe=finished.recipe.changed({"training.learning_rate": 0.001}))
    with pytest.raises(CodecDetectError, match="another recipe"):
        changed.run()
    assert run_name(changed.recipe, changed.folder("features")) != run_name(
        finished.recipe, finished.folder("features")
    )
    with pytest.raises(CodecDetectError, match="overwrite"):
        dataclasses.replace(finished, recipe=finished.recipe.changed({"seed": 1})).transcode()


def test_training_goes_on_from_a_checkpoint(finished, tmp_path):
    plan = make_plan(
        finished.recipe.changed({"training.workers": 1, "training.epochs": 2}), finished.folder("features")
    )
    first, save = next(run_epochs(plan))
    save(tmp_path)
    (second,) = (metrics for metrics, _ in run_epochs(plan, tmp_path))
    assert (first["epoch"], second["epoch"]) == (1, 2) and second["train_loss"] < first["train_loss"]


def test_the_test_split_is_never_trained_on(finished):
    dataset = make_plan(finished.recipe, finished.folder("features")).dataset
    assert {split for split, _ in dataset.corpora} == {"train", "validation"}


def test_fine_tuning_learns_the_users_labels_and_keeps_the_other_codecs(ray, tmp_path):
    """This user's trunk uses a codec that the shipped model never heard, and they want it called `unknown`."""

    def trunk(voice):
        return round_trip(resample(speak(voice, 8), RATE, 8000), 8000, "nellymoser")

    rows = ["path;Codec;split"]
    for voice in range(60, 66):
        soundfile.write(tmp_path / f"{voice}.wav", trunk(voice), 8000)
        rows.append(f"{voice}.wav;Unknown;{'validation' if voice == 60 else 'train'}")
    (tmp_path / "calls.csv").write_text("\n".join(rows))
    small = {
        "corpora.0.path": str(tmp_path / "calls.csv"),
        "corpora.0.copies": 12,
        "training.epochs": 4,
        "training.learning_rate": 0.001,
        "corpora.1.synthetic_speakers": 3,
        "corpora.1.synthetic_seconds": 6,
    }
    Pipeline(load_recipe(str(RECIPES / "finetune.toml"), small), str(tmp_path / "out")).run()

    shipped, tuned = Detector(), Detector(tmp_path / "out/model")
    before, after = (each.classify_samples(trunk(70), 8000)[0] for each in (shipped, tuned))
    assert after.codec == "unknown" and after.scores["unknown"] > before.scores["unknown"]
    assert tuned.classify_samples(round_trip(speak(71, 8)[::2], 8000, "g723_1"), 8000)[0].codec == "g723_1"
    assert str(tmp_path) not in json.dumps(json.loads((tmp_path / "out/model/recipe.json").read_text()))
