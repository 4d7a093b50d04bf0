import json
import random
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from codecdetect_core import storage
from codecdetect_core.errors import CodecDetectError
from codecdetect_core.storage import Entry
from codecdetect_jobs.runner import Item, parts, run_step
from codecdetect_jobs.runner.output import Output
from tests.runner.steps import SCHEMA, Lines, listing, put, stored


@pytest.fixture
def inputs(tmp_path):
    return str(tmp_path / "in")


@pytest.fixture
def folder(tmp_path):
    return str(tmp_path / "out")


@pytest.fixture(params=["folder", "s3_prefix"])
def output(request):
    return request.getfixturevalue(request.param)


def run(inputs, output, step=None, **options):
    return run_step(step or Lines(), listing(inputs), output, **{"workers": 1} | options)


def test_a_rerun_does_only_what_is_new_changed_or_failed_in_passing(inputs, output):
    put(inputs, same="1 2", changed="3 4", empty="", gone="5", again="throttled")
    assert run(inputs, output).processed == 5
    put(inputs, changed="6", new="7")
    Path(inputs, "gone").unlink()
    summary = run(inputs, output)
    assert (summary.processed, summary.done_before, summary.pruned) == (3, 2, 0)
    kept = [("again", "transient"), ("changed", "6"), ("new", "7"), ("same", "1"), ("same", "2")]
    assert stored(output) == sorted([*kept, ("gone", "5")])
    assert run(inputs, output, prune=True).pruned == 1
    assert stored(output) == kept
    written = json.loads(storage.read_bytes(f"{output}/_summary.json"))
    assert (written["format_version"], written["processed"], written["bytes_read"]) == (1, 1, len("throttled"))


def test_spark_gives_the_same_rows_and_reads_them_back(spark, inputs, folder):
    put(inputs, **{f"f{n}": f"{n} x" for n in range(9)}, bad="crash")
    run(inputs, folder, master="local[2]")
    expected = sorted([("bad", "crashed"), *((f"f{n}", line) for n in range(9) for line in (str(n), "x"))])
    assert stored(folder) == expected
    assert spark.read.parquet(folder).count() == pq.read_table(folder).num_rows == 19


def test_an_input_that_crashes_or_hangs_costs_its_own_row(inputs, folder):
    put(inputs, a="1", b="crash", c="hang", d="2")
    run(inputs, folder)
    assert stored(folder) == [("a", "1"), ("b", "crashed"), ("c", "transient"), ("d", "2")]


def test_a_fault_in_the_step_stops_the_run_and_keeps_finished_parts(inputs, folder):
    put(inputs, a="1", b="bug")
    with pytest.raises(CodecDetectError, match="ZeroDivisionError"):
        run(inputs, folder, Lines(shard_size=1))
    assert stored(folder) == [("a", "1")]
    assert not Path(folder, "_summary.json").exists()


def test_another_identity_is_neither_mixed_in_nor_overwritten_unasked(inputs, output):
    put(inputs, a="1", b="2")
    run(inputs, output)
    Path(inputs, "b").unlink()
    with pytest.raises(CodecDetectError, match=r"differ in recipe.*--overwrite"):
        run(inputs, output, Lines({"recipe": 2}))
    assert stored(output) == [("a", "1"), ("b", "2")]
    run(inputs, output, Lines({"recipe": 2}), overwrite=True)
    assert stored(output) == [("a", "1")]


def test_a_failed_listing_overwrites_nothing(inputs, folder):
    def failing():
        raise CodecDetectError("matches nothing")
        yield

    put(inputs, a="1")
    run(inputs, folder)
    with pytest.raises(CodecDetectError):
        run_step(Lines(), failing(), folder, overwrite=True)
    assert stored(folder) == [("a", "1")]


def test_a_folder_of_other_files_is_refused_as_output(inputs):
    put(inputs, a="1")
    with pytest.raises(CodecDetectError, match="already holds other files"):
        run(inputs, inputs, overwrite=True)
    assert [entry.path for entry in storage.walk(inputs)] == [f"{inputs}/a"]


@pytest.mark.parametrize("moment", ["before its check", "after its check"])
def test_an_older_runs_write_never_lands_after_a_takeover(output, monkeypatch, moment):
    older, newer = Output(output, Lines()), Output(output, Lines())
    older.claim(overwrite=False)
    check_owner, seen = Output._check_owner, []

    def taken_over(self):
        if moment == "after its check":
            check_owner(self)
        if not seen:
            seen.append(newer.claim(overwrite=False))
        if moment == "before its check":
            check_owner(self)

    monkeypatch.setattr(Output, "_check_owner", taken_over)
    with pytest.raises(CodecDetectError, match="newer run has taken over"):
        older.write_part(next(older.part_names()), SCHEMA.empty_table(), {"a": "1"})
    assert seen == [[]]
    assert parts(output) == []


def test_pruning_spares_what_lies_under_a_folder_that_could_not_be_listed(inputs, folder):
    put(inputs, **{"locked/a": "1", "b": "2"})
    run(inputs, folder)
    run_step(Lines(), [Item(Entry(f"{inputs}/locked/"))], folder, prune=True, workers=1)
    assert stored(folder) == [("", "unreadable"), ("a", "1")]
    run(inputs, folder)
    assert stored(folder) == [("a", "1"), ("b", "2")]


def test_an_input_that_is_listed_but_out_of_reach_keeps_its_rows_until_pruned(inputs, folder):
    put(inputs, a="1")
    run(inputs, folder)
    Path(inputs, "a").unlink()
    listed = [Item(Entry(f"{inputs}/{name}")) for name in "ab"]
    assert run_step(Lines(), listed, folder, workers=1).processed == 1
    assert stored(folder) == [("a", "1"), ("b", "missing")]
    assert run_step(Lines(), listed, folder, workers=1, prune=True).processed == 2
    assert stored(folder) == [("a", "missing"), ("b", "missing")]


def test_a_damaged_part_is_named_and_redone_once_deleted(inputs, folder):
    put(inputs, a="1")
    run(inputs, folder)
    part = Path(parts(folder)[0].path)
    part.write_bytes(part.read_bytes()[:50])
    with pytest.raises(CodecDetectError, match=f"{part.name} is damaged"):
        run(inputs, folder)
    part.unlink()
    assert run(inputs, folder).processed == 1


def test_any_history_of_changes_ends_in_one_set_of_rows_for_each_input(inputs, folder):
    generator, expected = random.Random(0), {}
    for night in range(5):
        for name in generator.sample("abcdefghijklmnopqrst", 8):
            if generator.random() < 0.3:
                Path(inputs, name).unlink(missing_ok=True)
            else:
                expected[name] = [f"{night}.{line}" for line in range(generator.randrange(3))]
                put(inputs, **{name: " ".join(expected[name]) + " " * night})
        if prune := night % 2 == 1:
            expected = {name: lines for name, lines in expected.items() if Path(inputs, name).exists()}
        run_step(Lines(), listing(inputs) * 2, folder, prune=prune, workers=2)
        assert stored(folder) == sorted((name, line) for name, lines in expected.items() for line in lines)
