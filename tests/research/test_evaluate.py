import json
import subprocess
import sys

import numpy as np
import pyarrow.parquet as pq
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics
from typer.testing import CliRunner

from codecdetect_core import Detector, storage
from codecdetect_core.codecs import round_trip
from codecdetect_core.errors import CodecDetectError
from codecdetect_jobs import synthetic
from codecdetect_jobs.cli import app
from codecdetect_jobs.evaluate import evaluate
from codecdetect_jobs.scores import score, score_by, score_rows


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from("abcd")), min_size=1, max_size=40))
def test_scores_match_scikit_learn(pairs):
    truths, answers = zip(*pairs, strict=True)
    ours, labels = score(truths, answers), sorted(set(truths))
    assert ours.accuracy == pytest.approx(metrics.accuracy_score(truths, answers))
    assert ours.macro_f1 == pytest.approx(metrics.f1_score(truths, answers, labels=labels, average="macro"))
    matrices = metrics.multilabel_confusion_matrix(truths, answers, labels=labels)
    for label, ((rejections, false_alarms), (misses, hits)) in zip(labels, matrices, strict=True):
        rates = ours.classes[label]
        assert rates.hit_rate == pytest.approx(hits / (hits + misses))
        assert rates.false_negative_rate == pytest.approx(misses / (hits + misses))
        assert rates.false_positive_rate == pytest.approx(false_alarms / max(1, false_alarms + rejections))


def test_each_measure_asks_more_than_the_one_before():
    truth = {"true_codec": "amr_nb", "true_chain": ["amr_nb", "g711"], "true_bitrate_kbps": 12.2}
    right = truth | {
        "status": "ok",
        "codec": "amr_nb",
        "chain": ["amr_nb", "g711"],
        "bitrate_kbps": 12.2,
        "snr_db": 10.0,
    }
    rows = [
        right,
        right | {"true_bitrate_kbps": None},
        right | {"bitrate_kbps": 7.4, "snr_db": -5.0},
        right | {"chain": ["amr_nb"], "snr_db": 5.0},
        right | {"status": "no_speech", "codec": None, "chain": [], "bitrate_kbps": None, "snr_db": None},
    ]
    assert {name: each.accuracy for name, each in score_rows(rows).items()} == {
        "codec": 0.8,
        "chain": 0.6,
        "bitrate": 0.4,
    }
    by_snr = [(snr, each["chain"].accuracy) for snr, each in score_by(rows, "snr_db").items()]
    assert by_snr == [("-5", 1), ("5", 0), ("10", 1), ("none", 0)]


@pytest.fixture(scope="module")
def calls(tmp_path_factory):
    folder = tmp_path_factory.mktemp("calls")
    speech = synthetic.speak(0, 4)
    gsm = round_trip(speech, synthetic.RATE, "gsm_fr")
    soundfile.write(folder / "gsm.wav", gsm, synthetic.RATE)
    soundfile.write(folder / "stored.wav", gsm[::2], 8000, "ULAW")
    soundfile.write(folder / "one party.wav", np.column_stack([np.zeros_like(gsm), gsm]), synthetic.RATE)
    (folder / "broken.wav").write_bytes(b"not audio")
    return folder


def test_the_command_scores_a_manifest_as_a_spreadsheet_saves_it(calls, tmp_path):
    rows = [
        "Path;Codec;Chain;SNR dB",
        "gsm.wav;GSM;;7,5",
        "stored.wav;;G.729;",
        "one party.wav;AMR-NB;;",
        "broken.wav;PCMU;;",
    ]
    (calls / "labels.csv").write_text("\r\n".join([*rows, rows[1]]), encoding="utf-8-sig")
    done = CliRunner().invoke(app, ["evaluate", str(calls / "labels.csv"), "--output", str(tmp_path), "--workers", "1"])
    assert done.exit_code == 1, done.output
    assert "broken.wav" in done.stderr

    answers = {row["path"].rpartition("/")[2]: row for row in pq.read_table(tmp_path / "answers.parquet").to_pylist()}
    assert answers["stored.wav"]["true_chain"] == ["g729", "g711"]
    assert answers["one party.wav"]["channel"] == 1
    assert answers["broken.wav"]["status"] == "error"
    truths = {"gsm.wav": "gsm_fr", "stored.wav": "g729", "one party.wav": "amr_nb"}
    expected = {truth: {Detector().classify(calls / name)[-1].codec: 1} for name, truth in truths.items()}
    report = json.loads((tmp_path / "scores.json").read_text())
    assert report["scores"]["codec"]["confusion"] == expected
    assert (report["unreadable"], report["scores"]["chain"]["count"], list(report["by"]["snr_db"])) == (
        1,
        1,
        ["7.5", "none"],
    )
    assert f"First codec: {report['scores']['codec']['accuracy']:.1%} of 3 right" in done.stdout
    assert (tmp_path / "confusion.png").read_bytes().startswith(b"\x89PNG")


def test_it_reads_and_writes_s3_and_replaces_other_scores_only_when_asked(calls, s3_prefix):
    storage.write_bytes(f"{s3_prefix}/a.wav", (calls / "one party.wav").read_bytes())
    for name in ("first", "second"):
        storage.write_bytes(f"{s3_prefix}/{name}.csv", b"path,channel,codec\na.wav,0,pcm\na.wav,1,gsm\na.wav,2,gsm\n")
    evaluation = evaluate(f"{s3_prefix}/first.csv", f"{s3_prefix}/out", workers=1)
    assert evaluation.scores["codec"].confusion["pcm"] == {"no_speech": 1}
    assert evaluation.errors == [f"{s3_prefix}/a.wav has no channel 2; they count from 0"]
    with pytest.raises(CodecDetectError, match="--overwrite"):
        evaluate(f"{s3_prefix}/second.csv", f"{s3_prefix}/out")
    evaluate(f"{s3_prefix}/second.csv", f"{s3_prefix}/out", workers=1, overwrite=True)
    assert json.loads(storage.read_bytes(f"{s3_prefix}/out/scores.json"))["source"].endswith("second.csv")


@pytest.mark.parametrize(
    ("manifest", "message"),
    [
        ("path,codec\na.wav,G.792", "a.wav.*G.792"),
        ("path,label\na.wav,gsm", "needs a `codec` or a `chain`"),
        ("path,codec\na.wav,gsm\na.wav,amr", "two labels"),
        ("path,codec,channel\na.wav,gsm,left", "'left', is no number"),
        ("path,codec\n", "lists no recordings"),
        ("path,codec\na.wav,gsm", "None of the recordings could be read.*a.wav"),
    ],
)
def test_a_manifest_that_cannot_be_scored_says_why(tmp_path, manifest, message):
    (tmp_path / "labels.csv").write_text(manifest)
    with pytest.raises(CodecDetectError, match=message):
        evaluate(str(tmp_path / "labels.csv"), str(tmp_path / "out"), workers=1)
    assert not (tmp_path / "out").exists()


def test_it_needs_only_the_base_install():
    code = "import sys, codecdetect_jobs.evaluate; assert not {'scipy', 'numba', 'torch', 'ray'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
