"""Objects in S3."""

from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from typing import Any, BinaryIO, cast

from botocore.exceptions import ClientError

from codecdetect_core.errors import CodecDetectError
from codecdetect_core.storage.common import Entry, StorageError
from codecdetect_core.storage.s3_client import client, explained, locate
from codecdetect_core.storage.s3_file import S3File, get

_LISTING_THREADS = 16
_LARGE_FOLDER_OBJECTS = 200
_UPLOAD_PART_BYTES = 1 << 30

_Request = dict[str, str]


def absolute(uri: str) -> str:
    return f"s3://{uri.partition('://')[2]}"


def _entry(bucket: str, key: str, size: int, described: dict[str, Any]) -> Entry:
    # HEAD gives whole seconds, and a listing must agree with it.
    return Entry(f"s3://{bucket}/{key}", size, described["LastModified"].replace(microsecond=0))


def stat(uri: str) -> Entry:
    place = locate(uri)
    with explained("read", uri):
        try:
            response = client().head_object(**place)
        except ClientError:
            get(uri, Range="bytes=0-0")  # HEAD has no body, so only GET tells a denied object from wrong credentials
            response = client().head_object(**place)
    return _entry(place["Bucket"], place["Key"], response["ContentLength"], response)


def _as_prefix(uri: str) -> _Request:
    place = locate(uri if uri.endswith("/") else f"{uri}/")
    return {"Bucket": place["Bucket"], "Prefix": place["Key"]}


def is_folder(uri: str) -> bool:
    with explained("list", uri):
        return bool(client().list_objects_v2(**_as_prefix(uri), MaxKeys=1).get("Contents"))


def open_read(entry: Entry) -> BinaryIO:
    return cast(BinaryIO, S3File(entry))


def read_bytes(uri: str) -> bytes:
    return get(uri)[0]


def write_bytes(uri: str, data: bytes, check: Callable[[], None] | None) -> None:
    with explained("write", uri):
        if check is None:
            client().put_object(**locate(uri), Body=data)
            return
        # A multipart upload, because another process can cancel it up to the moment when it appears.
        upload = locate(uri) | {"UploadId": client().create_multipart_upload(**locate(uri))["UploadId"]}
        try:
            parts = []
            for number, start in enumerate(range(0, max(1, len(data)), _UPLOAD_PART_BYTES), 1):
                sent = client().upload_part(**upload, PartNumber=number, Body=data[start : start + _UPLOAD_PART_BYTES])
                parts.append({"PartNumber": number, "ETag": sent["ETag"]})
            check()
            client().complete_multipart_upload(**upload, MultipartUpload={"Parts": parts})
        except (ClientError, CodecDetectError):
            with suppress(ClientError):
                client().abort_multipart_upload(**upload)
            raise


def cancel_writes(uri: str) -> None:
    folder = _as_prefix(uri)
    with explained("list the unfinished uploads in", uri):
        pages = client().get_paginator("list_multipart_uploads").paginate(**folder)
        uploads = [upload for page in pages for upload in page.get("Uploads", [])]
    for upload in uploads:
        try:
            with explained("cancel an unfinished upload in", uri):
                client().abort_multipart_upload(Bucket=folder["Bucket"], Key=upload["Key"], UploadId=upload["UploadId"])
        except StorageError as error:
            if error.kind != "missing":  # it finished meanwhile
                raise


def delete(uri: str) -> None:
    with explained("delete", uri):
        client().delete_object(**locate(uri))


def _list_page(request: _Request, enter: Callable[[str], bool]) -> tuple[list[Entry], list[_Request]]:
    """One page's objects, and the requests that follow from it."""
    bucket, prefix = request["Bucket"], request["Prefix"]
    with explained("list", f"s3://{bucket}/{prefix}"):
        page = client().list_objects_v2(**request)
    objects = [found for found in page.get("Contents", []) if not found["Key"].endswith("/")]
    following = []
    if page["IsTruncated"]:
        if request.keys() == {"Bucket", "Prefix"}:
            # Large folders are listed side by side. With a folder for each call, that would cost a request a call.
            names = (found["Key"].removeprefix(prefix).partition("/") for found in objects)
            folders = Counter(name for name, slash, _ in names if slash)
            unwanted = not all(enter(f"s3://{bucket}/{prefix}{name}") for name in folders)
            if folders and (unwanted or folders.total() >= _LARGE_FOLDER_OBJECTS * len(folders)):
                return [], [request | {"Delimiter": "/"}]
        following.append(request | {"ContinuationToken": page["NextContinuationToken"]})
    for below in page.get("CommonPrefixes", []):
        if enter(f"s3://{bucket}/{below['Prefix'][:-1]}"):
            following.append({"Bucket": bucket, "Prefix": below["Prefix"]})
    return [_entry(bucket, found["Key"], found["Size"], found) for found in objects], following


def walk(uri: str, enter: Callable[[str], bool]) -> Iterator[Entry]:
    """Pages of several prefixes are fetched at once, and no faster than they are consumed."""
    waiting = [_as_prefix(uri)]
    running: set[Future[tuple[list[Entry], list[_Request]]]] = set()
    with ThreadPoolExecutor(_LISTING_THREADS) as threads:
        while waiting or running:
            while waiting and len(running) < _LISTING_THREADS:
                running.add(threads.submit(_list_page, waiting.pop(), enter))
            finished, running = wait(running, return_when=FIRST_COMPLETED)
            for future in finished:
                entries, following = future.result()
                waiting += following
                yield from entries
