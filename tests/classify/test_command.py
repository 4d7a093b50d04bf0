import csv
import io
import json
import os
import shutil
import subprocess

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile

from benchmarks.calls import repeat
from codecdetect_core import Detector, storage
from codecdetect_core.errors import CodecDetectError, RecordingError
from codecdetect_core.models.folder import SHIPPED
from codecdetect_jobs.classify import FIELDS, Classifier, Job
from codecdetect_jobs.runner import Item, Summary

ODD_NAMES = ["a b.wav", "#1.wav", "100%25.wav", "[x].wav", "звонок.wav", os.fsdecode(b"caf\xe9.wav"), "-"]


def classify(*arguments, status=0, **options):
    done = subprocess.run(["codecdetect", "classify", *map(str, arguments)], capture_output=True, **options)
    assert done.returncode == status, done.stderr.decode()
    assert b"Traceback" not in done.stderr
    return done.stdout.decode(), done.stderr.decode()


def printed(*arguments, **options):
    return [json.loads(line) for line in classify(*arguments, "--format", "jsonl", **options)[0].splitlines()]


def verdict(row):
    return {name: row[name] for name in ("status", "codec", "confidence", "chain", "duration_s", "analysed_s")}


def comparable(rows):
    rows = (row | {"classified_at": None, "scores": dict(row["scores"])} for row in rows)
    return sorted(rows, key=lambda row: (row["path"], row["channel"] or 0))


@pytest.fixture
def archive(tmp_path, call):
    folder = tmp_path / "calls"
    folder.mkdir()
    for name in ODD_NAMES:
        shutil.copy(call, folder / name)
    samples, rate = soundfile.read(call)
    soundfile.write(folder / "stereo.flac", samples[:, None] * [1, 0], rate)
    (folder / "broken.wav").write_bytes(b"RIFF")
    (folder / "a b.json").write_text("{}")
    (folder / "loop").symlink_to(folder)
    return folder


def test_a_folder_gives_a_row_for_each_channel_whatever_the_names(archive, call):
    out, err = classify(archive, archive / "#1.wav", "--format", "jsonl", status=1)
    rows = [json.loads(line) for line in out.splitlines()]
    assert list(rows[0]) == list(FIELDS)
    assert err == "Recordings classified: 9; with errors: 1; sidecar files skipped: 1.\n"
    by_name = {(row["path"].removeprefix(f"{archive}/"), row["channel"]): row for row in rows}
    assert len(by_name) == len(rows) == 10
    assert by_name["broken.wav", None]["status"] == "error"
    assert by_name["stereo.flac", 1]["status"] == "no_speech"
    (expected,) = Detector().classify(call)
    for name in [*ODD_NAMES[:5], r"caf\xe9.wav", "-"]:
        assert verdict(by_name[name, 0]) == verdict({name: getattr(expected, name) for name in FIELDS})


def test_rows_are_the_same_printed_or_stored_with_or_without_spark(spark, archive, tmp_path):
    expected = comparable(Job([str(archive)], classifier=Classifier(timeline=True), workers=1).rows(Summary()))
    assert expected[0]["segments"]
    for master in (None, "local[2]"):
        job, output = (
            Job([str(archive)], classifier=Classifier(timeline=True), master=master),
            tmp_path / str(master)[:4],
        )
        job.store(str(output))
        assert comparable(pq.read_table(output).to_pylist()) == expected
        assert spark.read.parquet(str(output)).where("status = 'error'").count() == 1
    assert comparable(job.rows(Summary())) == expected


def test_disk_s3_standard_input_and_pipes_give_one_answer(call, s3_prefix):
    storage.write_bytes(f"{s3_prefix}/a #1.wav", call.read_bytes())
    command = 'codecdetect classify "$1" "$2" - <(cat "$1") --format jsonl < "$1"'
    lines = subprocess.check_output(["bash", "-c", command, "-", call, s3_prefix]).splitlines()
    rows = [json.loads(line) for line in lines]
    assert [row["path"] for row in rows[:3]] == [str(call), f"{s3_prefix}/a #1.wav", "-"]
    assert [verdict(row) for row in rows] == [verdict(rows[0])] * 4
    assert {row["size_bytes"] for row in rows} == {call.stat().st_size}


def test_headerless_input_needs_its_encoding_and_rate(call):
    samples = soundfile.read(call, dtype="int16")[0].astype(">i2").tobytes()
    assert printed("-", input=samples, status=1)[0]["error_kind"] == "unsupported"
    assert printed("-", "--encoding", "s16be", "--sample-rate", 8000, input=samples)[0]["duration_s"] == 4


def test_a_manifests_columns_pass_through_and_follow_its_edits(call, tmp_path):
    manifest, output = tmp_path / "list.csv", tmp_path / "out"
    manifest.write_text(f"path,trunk,codec\n{call},007,G.729\ngone.wav,,\n")
    out, _ = classify("--manifest", manifest, "--format", "csv", "--max-error-rate", 0.5)
    there, gone = csv.DictReader(io.StringIO(out))
    assert (there["trunk"], there["manifest_codec"], gone["error_kind"]) == ("007", "G.729", "missing")
    Job([], str(manifest)).store(str(output))
    shutil.copy(call, tmp_path / "gone.wav")
    manifest.write_text(manifest.read_text().replace("007", "008"))
    Job([], str(manifest)).store(str(output))
    stored = pq.read_table(output, columns=["trunk", "error_kind"]).sort_by("trunk")
    assert stored.to_pydict() == {"trunk": ["008", None], "error_kind": [None, None]}


def test_spark_reads_the_times_of_a_parquet_manifest(spark, call, tmp_path):
    columns = {"path": [str(call)], "began": pa.array([1_700_000_000_123_456_000], pa.timestamp("ns", "UTC"))}
    pq.write_table(pa.table(columns), tmp_path / "list.parquet")
    Job([], str(tmp_path / "list.parquet")).store(str(tmp_path / "out"))
    assert spark.read.parquet(str(tmp_path / "out")).selectExpr("unix_micros(began)").first()[0] % 10**6 == 123_456


def test_the_exit_status_and_summary_concern_the_runs_own_recordings(archive):
    output = archive / "results"
    assert "over --max-error-rate" in classify(archive, "--output", output, status=1)[1]
    summary = json.loads((output / "_summary.json").read_text())
    counts = summary["counts"]
    assert (summary["processed"], summary["rows"], counts["status.error"], counts["sidecars_skipped"]) == (9, 10, 1, 1)
    assert counts["audio_hours"] == pytest.approx(8 * 4 / 3600)
    assert sum(count for name, count in counts.items() if name.startswith("codec.")) == counts["status.ok"] == 8
    assert 0 < summary["bytes_read"] < 3 * sum(path.stat().st_size for path in archive.glob("*.*"))
    assert classify(archive, "--output", output) == (
        "",
        "Recordings classified: 0; done before: 9; sidecar files skipped: 1.\n",
    )
    assert "differ in timeline" in classify(archive, "--output", output, "--timeline", status=2)[1]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "Name a recording"),
        (["CALL", "nowhere.wav"], "nowhere.wav matches no file"),
        (["CALL", "--model", "nowhere"], "nowhere"),
        (["CALL", "--encoding", "ulaw"], "--sample-rate"),
        (["CALL", "--prune"], "need --output"),
        (["CALL", "--output", ""], "output is empty"),
        (["CALL", "--output", "CALL"], "call.wav"),
        (["CALL", "--output", "gs://results/calls"], "neither a local path nor an s3:// address"),
        (["--manifest", "nowhere.csv"], "nowhere.csv"),
        (["s3://no-such-bucket/calls"], "bucket does not exist"),
    ],
)
def test_what_cannot_run_exits_with_2_and_says_why(call, s3_client, arguments, words):
    out, err = classify(*(call if argument == "CALL" else argument for argument in arguments), status=2)
    assert out == ""
    assert words in err


def test_a_fault_in_reading_one_recording_costs_its_own_row(call, monkeypatch):
    entry = storage.stat(call)
    ((crashed,),) = Classifier()([Item(entry, failure=RecordingError("it crashed the decoder", "crashed"))])
    monkeypatch.setattr(Detector, "classify", lambda *_, **__: 1 / 0)
    ((failed,),) = Classifier()([Item(entry)])
    assert (crashed["path"], crashed["error_kind"], failed["error_kind"]) == (entry.path, "crashed", "transient")
    assert "ZeroDivisionError" in failed["message"]
    monkeypatch.setattr(Detector, "classify", lambda *_, **__: __import__("a_missing_decoder"))
    with pytest.raises(ImportError):
        Classifier()([Item(entry)])


def test_recordings_in_s3_keep_their_order_and_errors_whole_or_in_ranges(call, tmp_path, s3_prefix, monkeypatch):
    storage.write_bytes(f"{s3_prefix}/small", call.read_bytes())
    storage.write_bytes(f"{s3_prefix}/large", repeat(call, tmp_path / "long.wav", 700).read_bytes())
    small, large = storage.stat(f"{s3_prefix}/small"), storage.stat(f"{s3_prefix}/large")
    assert storage.is_fetched_whole(small) and not storage.is_fetched_whole(large)
    items = [Item(entry) for entry in (large, small, storage.Entry(f"{s3_prefix}/gone", 9), small)]
    answers = [(row["path"], row["status"], row["error_kind"]) for (row,) in Classifier()(items)]
    read = [(entry.path, "ok", None) for entry in (large, small)]
    assert answers == [*read, (f"{s3_prefix}/gone", "error", "missing"), read[1]]
    monkeypatch.setattr(storage, "open_read", lambda entry: 1 / 0)
    assert [row["error_kind"] for (row,) in Classifier()(items)] == ["transient"] * 4


def test_a_damaged_model_overwrites_nothing(call, tmp_path):
    Job([str(call)], workers=1).store(str(tmp_path / "out"))
    shutil.copytree(SHIPPED, tmp_path / "model")
    (tmp_path / "model/model.onnx").write_bytes(b"cut off")
    with pytest.raises(CodecDetectError, match="damaged"):
        Job([str(call)], classifier=Classifier(str(tmp_path / "model"))).store(str(tmp_path / "out"), overwrite=True)
    assert pq.read_table(tmp_path / "out").num_rows == 1


def test_a_reader_that_has_left_ends_the_run_quietly(call):
    with subprocess.Popen(["codecdetect", "classify", call], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as run:
        run.stdout.close()
        assert (run.stderr.read(), run.wait()) == (b"", 2)


def test_printing_one_local_file_loads_nothing_heavy(call):
    imports = classify(call, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})[1]
    loaded = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert "onnxruntime" in loaded
    assert not loaded & {"pyarrow", "pandas", "botocore", "pyspark", "ray", "torch", "scipy", "numba", "av"}
