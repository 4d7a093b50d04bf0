"""Objects in S3."""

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
_SPLIT_DEPTH = 3  # deeper prefixes are listed flat: a folder for each call would cost a request for each call
_MOST_PREFIXES_A_PAGE = 500
_UPLOAD_PART_BYTES = 1 << 30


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


def _as_prefix(uri: str) -> dict[str, str]:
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


def walk(uri: str) -> Iterator[Entry]:
    """Pages of several prefixes are fetched at once, and no more of them than are being consumed."""
    top = _as_prefix(uri)

    def list_page(request: dict[str, str]) -> tuple[list[Entry], list[dict[str, str]]]:
        with explained("list", uri):
            page = client().list_objects_v2(**request)
        prefixes = [below["Prefix"] for below in page.get("CommonPrefixes", [])]
        if len(prefixes) > _MOST_PREFIXES_A_PAGE and "ContinuationToken" not in request:
            return [], [top | {"Prefix": request["Prefix"]}]
        following = [request | {"ContinuationToken": page["NextContinuationToken"]}] if page["IsTruncated"] else []
        for prefix in prefixes:
            split = prefix.count("/") - top["Prefix"].count("/") < _SPLIT_DEPTH
            following.append(top | {"Prefix": prefix} | ({"Delimiter": "/"} if split else {}))
        objects = [found for found in page.get("Contents", []) if not found["Key"].endswith("/")]
        return [_entry(top["Bucket"], found["Key"], found["Size"], found) for found in objects], following

    waiting = [top | {"Delimiter": "/"}]
    running: set[Future[tuple[list[Entry], list[dict[str, str]]]]] = set()
    with ThreadPoolExecutor(_LISTING_THREADS) as threads:
        while waiting or running:
            while waiting and len(running) < _LISTING_THREADS:
                running.add(threads.submit(list_page, waiting.pop()))
            finished, running = wait(running, return_when=FIRST_COMPLETED)
            for future in finished:
                entries, following = future.result()
                waiting += following
                yield from entries
