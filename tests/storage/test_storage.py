import os
import random
import struct
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from benchmarks.proxy import Proxy
from benchmarks.servers import free_port
from codecdetect_core import storage
from codecdetect_core.errors import CodecDetectError, RecordingError
from codecdetect_core.storage import StorageError, s3
from codecdetect_core.storage.s3_client import client, locate

ODD_NAMES = ["a b.wav", "#1?.wav", "100%25 %.wav", "[x]*.wav", "звонок 電話.wav", "a+b&c=d.wav"]


@pytest.fixture
def local_folder(tmp_path):
    return str(tmp_path)


@pytest.fixture(params=["local_folder", "s3_prefix"])
def place(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def proxy(s3_client, monkeypatch):
    with Proxy(os.environ["AWS_ENDPOINT_URL"]) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
        monkeypatch.setattr("time.sleep", lambda seconds: None)
        yield proxy


def names(entries, folder):
    return sorted(entry.path.removeprefix(f"{folder}/") for entry in entries)


def wav(size, bytes_per_second):
    return (b"RIFF\0\0\0\0WAVEfmt " + struct.pack("<IHHII", 16, 7, 1, 8000, bytes_per_second)).ljust(size, b"x")


def test_odd_names_are_written_listed_and_read(place):
    for name in ODD_NAMES:
        storage.write_bytes(storage.join(place, "sub folder", name), name.encode())
    entries = list(storage.walk(place))
    assert names(entries, f"{place}/sub folder") == sorted(ODD_NAMES)
    for entry in entries:
        assert storage.stat(entry.path) == entry
        with storage.open_read(entry) as file:
            assert entry.path.endswith(file.read().decode())


def test_what_is_missing_says_so(place):
    path = storage.join(place, "empty")
    storage.write_bytes(path, b"")
    with storage.open_read(path) as file:
        assert file.read() == b""
    assert storage.exists(path) and storage.exists(place) and not storage.is_folder(path)
    storage.delete(path)
    storage.delete(path)
    assert not storage.exists(path)
    assert list(storage.walk(path)) == []
    for action in (storage.stat, storage.open_read, storage.read_bytes):
        with pytest.raises(StorageError, match="empty") as caught:
            action(path)
        assert caught.value.kind == "missing"


@pytest.mark.parametrize("address", ["gs://b/a", "hdfs:///a", "S3://b/a", "s3:/b/a", "file:///a", "dbfs:/a"])
def test_another_kind_of_address_is_never_taken_for_a_local_path(address, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert storage.absolute(address) == address and not storage.is_folder(address)
    for action in (storage.stat, storage.open_read, lambda uri: storage.write_bytes(uri, b"x")):
        with pytest.raises(StorageError, match="neither a local path") as caught:
            action(address)
        assert caught.value.kind == "unsupported"
    assert not list(tmp_path.iterdir())


def test_names_that_are_no_utf8_get_distinct_unicode_paths_that_open(tmp_path):
    raw_names = [b"caf\xe9.wav", rb"caf\xe9.wav", rb"caf\x5cxe9.wav", b"\\\xff"]
    for name in raw_names:
        (tmp_path / os.fsdecode(name)).write_bytes(name)
    paths = {entry.path.encode().decode() for entry in storage.walk(tmp_path)}
    assert sorted(map(storage.read_bytes, paths)) == sorted(raw_names)
    assert storage.stat(tmp_path / os.fsdecode(raw_names[0])).path == rf"{tmp_path}/caf\xe9.wav"


def test_names_are_utf8_in_an_ascii_locale_too(tmp_path):
    code = r"""
import sys
from codecdetect_core import storage
path = sys.argv[1] + "/Jos\xe9/\u96fb.wav"
storage.write_bytes(path, b"x")
assert [entry.path for entry in storage.walk(sys.argv[1])] == [storage.stat(path).path] == [path]
assert not storage.exists("a\0b")
"""
    ascii_locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    subprocess.run([sys.executable, "-c", code, tmp_path], env=os.environ | ascii_locale, check=True)
    assert (tmp_path / "José/電.wav").exists()


def test_links_are_followed_once_and_loops_end(tmp_path):
    top = tmp_path / "top"
    for path in ("top/real/a", "outside/deep/b", "sibling"):
        storage.write_bytes(tmp_path / path, b"x")
    links = {"real/loop": top, "up": tmp_path, "alias": top / "real", "0deep": tmp_path / "outside/deep"}
    for name, target in (links | {"out": tmp_path / "outside", "broken": "nowhere", "self": "self"}).items():
        (top / name).symlink_to(target)
    os.mkfifo(top / "pipe")
    assert names(storage.walk(top), top) == ["0deep/b", "broken", "real/a", "self"]
    assert storage.absolute(f"{top}/0deep/../deep/b") == f"{tmp_path}/outside/deep/b"
    with pytest.raises(RecordingError, match="not a regular file"):
        storage.open_read(top / "pipe")


def test_a_listing_splits_large_folders_but_not_small_ones(s3_prefix, monkeypatch):
    keys = [f"{day}/{call}/a.wav" for day in "abc" for call in range(12)] + ["top.wav"]
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda key: storage.write_bytes(f"{s3_prefix}/{key}", b""), keys))
    asked, real = [], client().list_objects_v2
    monkeypatch.setattr(s3, "_LARGE_FOLDER_OBJECTS", 3)
    monkeypatch.setattr(
        client(), "list_objects_v2", lambda **request: asked.append(request) or real(**request, MaxKeys=5)
    )
    assert names(storage.walk(s3_prefix), s3_prefix) == sorted(keys)
    assert {request["Prefix"].partition("/")[2] for request in asked} == {"", "a/", "b/", "c/"}
    only_b = storage.walk(s3_prefix, enter=lambda folder: folder.startswith(f"{s3_prefix}/b"))
    assert names(only_b, s3_prefix) == sorted(key for key in keys if key[0] in "bt")


@pytest.mark.parametrize(
    ("data", "most_requests", "most_bytes"),
    [
        pytest.param(wav(1_440_000, 8000), 1, 1_440_000, id="three minutes of G.711"),
        pytest.param(wav(5_760_000, 32_000), 2, 5_760_000, id="three minutes of stereo PCM"),
        pytest.param(wav(5_850_000, 1625), 7, 250_000, id="an hour of GSM"),
        pytest.param(b"ID3".ljust(7_200_000), 7, 250_000, id="an hour of MP3"),
    ],
)
def test_size_and_format_choose_between_one_get_and_ranges(s3_prefix, data, most_requests, most_bytes):
    storage.write_bytes(f"{s3_prefix}/a", data)
    entry, before = storage.stat(f"{s3_prefix}/a"), storage.traffic.total()
    with storage.open_read(entry) as file:
        for start in range(100_000, len(data), len(data) // 6):
            file.seek(start)
            assert file.read(12_000) == data[start : start + 12_000]
    used = storage.traffic.total() - before
    assert used["requests"] <= most_requests and used["bytes_read"] <= most_bytes


def test_any_reads_give_the_objects_bytes_through_503s_and_cuts(s3_prefix, proxy):
    generator = random.Random(1)
    data = generator.randbytes(4_500_000)
    proxy.fault_rate = 0.3
    storage.write_bytes(f"{s3_prefix}/a", data)
    with storage.open_read(f"{s3_prefix}/a") as file:
        for _ in range(120):
            start = file.seek(generator.choice([file.tell(), generator.randrange(len(data) + 9), len(data) - 5]))
            count = generator.choice([0, 1, 9000, 70_000])
            assert file.read(count) == data[start : start + count]
    assert proxy.counts["503"] and proxy.counts["cut_body"]


def test_an_object_that_changes_under_a_reader_fails_even_if_a_decoder_swallows_it(s3_prefix):
    storage.write_bytes(f"{s3_prefix}/a", bytes(4_100_000))
    with pytest.raises(StorageError, match="changed") as caught, storage.open_read(f"{s3_prefix}/a") as file:
        storage.write_bytes(f"{s3_prefix}/a", b"x" * 4_100_000)
        file.seek(2_000_000)
        with suppress(StorageError):
            file.read(1)
    assert caught.value.kind == "transient"


def test_an_archived_object_is_one_recordings_error(s3_prefix, s3_client):
    s3_client.put_object(**locate(f"{s3_prefix}/a"), Body=b"x", StorageClass="GLACIER")
    with pytest.raises(RecordingError, match="Glacier") as caught:
        storage.open_read(f"{s3_prefix}/a")
    assert caught.value.kind == "archived"


@pytest.mark.parametrize("action", [storage.stat, storage.open_read])
@pytest.mark.parametrize(
    ("status", "code", "kind", "words"),
    [
        (403, "AccessDenied", "denied", "denied"),
        (503, "SlowDown", "transient", "SlowDown"),
        (403, "InvalidAccessKeyId", None, "credentials are wrong"),
        (403, "SignatureDoesNotMatch", None, "credentials are wrong"),
        (400, "ExpiredToken", None, "expired"),
        (404, "NoSuchBucket", None, "bucket does not exist"),
    ],
)
def test_refusals_cost_a_row_or_stop_the_run(proxy, action, status, code, kind, words):
    proxy.refusal = (status, code)
    with pytest.raises(CodecDetectError, match=words) as caught:
        action("s3://tests/a")
    assert getattr(caught.value, "kind", None) == kind
    assert "Credential=" not in str(caught.value)


def test_no_server_or_no_credentials_stop_the_run(monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    with pytest.raises(CodecDetectError, match="can't be reached"):
        storage.read_bytes("s3://tests/a")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    with pytest.raises(CodecDetectError, match="no AWS credentials"):
        storage.read_bytes("s3://tests/a")
