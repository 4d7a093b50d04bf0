import csv
import io
import json
import signal

import numpy as np
import pytest
import soundfile
from typer.testing import CliRunner

from codecdetect_core import Detector, storage
from codecdetect_core.errors import CodecDetectError
from codecdetect_jobs.cli import app
from codecdetect_jobs.evaluate import evaluate_clips
from codecdetect_jobs.recipe import load_recipe
from codecdetect_jobs.transcode import read_clips
from codecdetect_jobs.tune import job
from codecdetect_jobs.tune.data import clips_folder, prepare, trial_plan
from codecdetect_jobs.tune.sweep import Sweep, Trial

RECIPE = """
name = "tiny"
clip_s = 1.0
corpora = [{ synthetic_speakers = 8, synthetic_seconds = 8 }]
conditions = [{ name = "two", copies = 3, chain = [["g711", { codec = "mp3", sample_rate = 8000, bitrate_kbps = 8 }]] }]
features = { kind = "thesis" }
model = { kind = "gru", units = 8, readout = "mean" }
training = { epochs = 4, batch_size = 8, learning_rate = 0.01 }

[search]
"""
FEED_FORWARD = '{ model = { kind = "feed_forward", units = 16, dropout = 0 }, features.moments = true }'


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return str(tmp_path_factory.mktemp("cache"))


def write_recipe(folder, search):
    (folder / "recipe.toml").write_text(RECIPE + search)
    return str(folder / "recipe.toml")


def table(output):
    return list(csv.DictReader(io.StringIO(storage.read_bytes(storage.join(output, "trials.csv")).decode())))


def test_each_kind_of_model_is_trained_and_served(ray, cache, tmp_path):
    cases = [
        "{ training.workers = 2, training.batch_size = 4 }",  # the GRU, through Ray Train
        FEED_FORWARD,
        '{ model = { kind = "svm" }, features.moments = true }',
        '{ model = { kind = "cart" }, features = { kind = "sharma" }, training.against_rest = "MP3" }',
    ]
    path, output = write_recipe(tmp_path, f"cases = [{', '.join(cases)}]"), str(tmp_path / "out")
    command = ["tune", path, "--output", output, "--cache", cache, "--master", "none"]
    done = CliRunner().invoke(app, command, catch_exceptions=False)
    assert done.exit_code == 0, done.output

    clips = clips_folder(load_recipe(path), cache)
    mp3 = [clip for clip in read_clips(clips, "test") if clip["codec"] == "mp3"]
    for number, clip in enumerate(mp3):
        soundfile.write(tmp_path / f"{number}.wav", clip["samples"], clip["sample_rate"])
    rows = table(output)
    assert [row["status"] for row in rows] == ["finished"] * 4
    for row in rows:
        classify = [
            "classify",
            f"{tmp_path}/*.wav",
            "--model",
            row["model_folder"],
            "--format",
            "jsonl",
            "--workers",
            "1",
        ]
        codecs = [json.loads(line)["codec"] for line in CliRunner().invoke(app, classify).stdout.splitlines()]
        assert codecs.count("mp3") > 0.7 * len(mp3), row
    tree = next(row["model_folder"] for row in rows if row["training.against_rest"])
    scores = evaluate_clips(tree, clips, "test", str(tmp_path / "scores"))
    assert list(scores.classes) == ["mp3", "unknown"]
    assert scores.accuracy > 0.8

    accuracies = [float(row["validation_accuracy"]) for row in rows]
    assert accuracies[0] == max(accuracies) > 0.8
    assert Detector(f"{output}/model").model_sha256 == Detector(rows[0]["model_folder"]).model_sha256
    assert "trial 1:" not in CliRunner().invoke(app, command).stderr
    with pytest.raises(CodecDetectError, match="another recipe"):
        job.tune(load_recipe(path, {"training.epochs": 5}), output)


def test_an_interrupted_sweep_in_s3_says_so_and_goes_on_from_its_checkpoint(ray, tmp_path, s3_prefix, monkeypatch):
    search = (
        'method = "bayes"\ntrials = 2\nconcurrent_trials = 1\nspace.model.l2 = { min = 1e-6, max = 1e-3, log = true }'
    )
    recipe = load_recipe(write_recipe(tmp_path, search), {"training.epochs": 6, "corpora.0.synthetic_speakers": 3})
    reports, note = [], job._Recorder._note

    def interrupt_once(self, entry, result):
        note(self, entry, result)
        reports.append(result.get("epoch_s"))
        if len(reports) == 2:
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(job._Recorder, "_note", interrupt_once)
    with pytest.raises(CodecDetectError, match="incomplete: 0 of 2"):
        job.tune(recipe, s3_prefix)
    (begun,) = Sweep.load(s3_prefix).trials
    assert begun.status == "unfinished"
    assert not storage.exists(f"{s3_prefix}/model")

    first, second = job.tune(recipe, s3_prefix).trials
    assert first.point == begun.point != second.point
    epochs = json.loads(storage.read_bytes(first.model_folder.removesuffix("model") + "trial.json"))["epochs"]
    assert [epoch["epoch"] for epoch in epochs] == [1, 2, 3, 4, 5, 6]
    assert [epoch["epoch_s"] for epoch in epochs[:2]] == reports[:2]  # the very same epochs, not new ones
    assert Detector(f"{s3_prefix}/model").model_id.startswith("tiny")


def test_asha_stops_a_hopeless_trial_and_a_failed_one_costs_only_itself(ray, cache, tmp_path):
    cases = "cases = [{}, { training.learning_rate = 1e-9 }, { training.against_rest = 'opus' }]"
    path = write_recipe(tmp_path, f"asha = true\ngrace_epochs = 2\nconcurrent_trials = 1\n{cases}")
    done = CliRunner().invoke(app, ["tune", path, "--output", str(tmp_path), "--cache", cache, "--master", "none"])
    assert (done.exit_code, "incomplete: 1 failed" in done.stderr) == (1, True), done.output
    rows = table(tmp_path)
    assert [(row["status"], row["epochs"]) for row in rows] == [("finished", "4"), ("stopped", "2"), ("failed", "")]
    assert "one label" in rows[2]["message"]
    assert (tmp_path / "model/model.onnx").exists()


@pytest.mark.parametrize("moments", [False, True])
def test_trials_of_some_features_share_one_copy_and_get_what_their_front_end_gives(cache, tmp_path, moments):
    changes = {"features.moments": moments, "model": {"kind": "svm" if moments else "gru"}}
    whole = load_recipe(write_recipe(tmp_path, "space.seed = [0]"), changes)
    some = whole.changed({"features.groups": ["residual", "lpc", "energy"], "features.without": "energy"})
    assert len(prepare([whole, some], cache, None)) == 1
    dataset = trial_plan(some, cache).dataset
    for _ in range(2):  # the second time, moments come from memory
        for split, groups in (("train", dataset.train), ("validation", dataset.validation)):
            clips = read_clips(clips_folder(some, cache), split)
            served = [some.features.frames(clip["samples"] / np.float32(32768), 8000) for clip in clips]
            found = [clip for group in groups for clip in dataset.clips(group)]
            by_value = [sorted(each, key=lambda clip: clip.sum()) for each in (found, served)]
            np.testing.assert_allclose(*by_value, rtol=1e-4, atol=1e-9)


def test_a_misspelt_key_stops_the_sweep_before_any_work(tmp_path):
    recipe = load_recipe(write_recipe(tmp_path, "space.model.unit = [8, 16]"))
    with pytest.raises(CodecDetectError, match="did you mean units"):
        job.tune(recipe, str(tmp_path / "out"))
    assert not (tmp_path / "out").exists()


def test_the_table_of_trials_keeps_text_from_running_in_a_spreadsheet(tmp_path):
    trial = Trial(point={}, values={"name": "=1+1", "shift": -0.123456789}, status="failed", message="@A1")
    Sweep(recipe="", trials=[trial]).save(str(tmp_path))
    (row,) = table(str(tmp_path))
    assert (row["name"], row["shift"], row["message"], row["epochs"]) == ("'=1+1", "-0.123457", "'@A1", "")
