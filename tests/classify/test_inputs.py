import glob
import os
import random
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from codecdetect_core import storage
from codecdetect_core.errors import CodecDetectError
from codecdetect_core.storage import Entry
from codecdetect_jobs.inputs import Listing, Manifest

RECORDINGS = ["a.wav", "b [1].WAV", "no extension", "2026/01/c#%.mp3", "2026/02/d.wav", "2026/e.wav"]
SIDECARS = ["a.json", "a.wav.XML", "notes.txt", ".DS_Store", "._a.wav", "2026/01/Thumbs.db"]


@pytest.fixture(scope="module", params=["local", "s3"])
def archive(request, tmp_path_factory):
    top = request.getfixturevalue("s3_bucket") if request.param == "s3" else tmp_path_factory.mktemp("inputs")
    for name in RECORDINGS + SIDECARS:
        storage.write_bytes(f"{top}/archive/{name}", b"x")
    storage.write_bytes(f"{top}/archive-old/f.wav", b"x")
    return f"{top}/archive"


def found(archive, *inputs, **options):
    with Listing(**options) as listing:
        items = list(listing.of_inputs(f"{archive}{name}" for name in inputs))
    return sorted(item.entry.path.removeprefix(f"{archive}/") for item in items), listing.counts["sidecars_skipped"]


@pytest.mark.parametrize(
    ("name", "expected", "skipped"),
    [
        ("", RECORDINGS, 6),
        ("/", RECORDINGS, 6),
        ("/*", RECORDINGS, 6),
        ("/*.wav", ["a.wav"], 1),
        ("/**/*.wav", ["a.wav", "2026/02/d.wav", "2026/e.wav"], 1),
        ("/20??/0[2-9]", ["2026/02/d.wav"], 0),
        ("/2026/*/", ["2026/01/c#%.mp3", "2026/02/d.wav"], 1),
        ("/b [1].WAV", ["b [1].WAV"], 0),
        ("/notes.txt", ["notes.txt"], 0),
        ("/*.txt", ["notes.txt"], 0),
    ],
)
def test_inputs_give_their_recordings_and_count_sidecars(archive, name, expected, skipped):
    assert found(archive, name) == (sorted(expected), skipped)


@pytest.mark.parametrize("name", ["/missing.wav", "/missing/", "/*.flac", "/*/Thumbs*", "/2026/01/Th*"])
def test_an_input_that_matches_nothing_is_an_error(archive, name):
    with pytest.raises(CodecDetectError, match="matches no"):
        found(archive, "/a.wav", name)


def test_an_output_inside_an_input_is_left_out(archive):
    assert found(archive, "/2026", outside=f"{archive}/2026/01") == (["2026/02/d.wav", "2026/e.wav"], 0)


def test_globs_agree_with_the_standard_library(tmp_path, monkeypatch):
    generator = random.Random(0)
    top = tmp_path / "odd [name]"
    for _ in range(40):
        storage.write_bytes(top.joinpath(*generator.choices(["a", "ab", "b"], k=generator.randrange(4)), "f.wav"), b"")
    monkeypatch.chdir(top)
    for _ in range(60):
        folders = generator.choices(["a", "a*", "?", "[b]", "**"], k=generator.randrange(3))
        pattern = "/".join([*folders, "*.wav"])
        if expected := {str(top / path) for path in glob.glob(pattern, recursive=True)}:  # noqa: PTH207
            assert sorted(entry.path for entry in Listing().entries(pattern)) == sorted(expected), pattern


def test_a_manifests_columns_keep_their_types_and_never_hide_a_result(tmp_path):
    (tmp_path / "a.wav").write_bytes(b"abc")
    columns = {"Path": ["a.wav", "gone.wav"], "trunk": [7, None], "Status": ["new", "old"], "manifest_status": [1.5, 2]}
    pq.write_table(pa.table(columns), tmp_path / "list.parquet")
    manifest = Manifest(str(tmp_path / "list.parquet"), reserved=["path", "status"])
    assert pa.schema(manifest.fields()) == pa.schema(
        {"trunk": pa.int64(), "manifest_manifest_Status": pa.string(), "manifest_status": pa.float64()}
    )
    there, gone = manifest.items()
    assert (there.entry.size_bytes, there.columns["trunk"]) == (3, 7)
    assert gone.entry == Entry(f"{tmp_path}/gone.wav")


def test_a_trusted_manifest_stands_in_for_a_look_at_each_recording(tmp_path):
    listed = tmp_path / "list.csv"
    listed.write_text("path,size_bytes,modified_at\ns3://calls/a.wav,44.0,2026-03-01T10:00:00.000Z\n")
    (item,) = Manifest(str(listed), reserved=[], trusted=True).items()
    assert (item.entry, item.columns) == (Entry("s3://calls/a.wav", 44, datetime(2026, 3, 1, 10, tzinfo=UTC)), {})
    listed.write_text("path,size_bytes,modified_at\na.wav,44,yesterday\n")
    with pytest.raises(CodecDetectError, match="yesterday"):
        list(Manifest(str(listed), reserved=[], trusted=True).items())
    listed.write_text("path,size_bytes\na.wav,44\n")
    with pytest.raises(CodecDetectError, match="modified_at"):
        Manifest(os.fspath(listed), reserved=[], trusted=True)
