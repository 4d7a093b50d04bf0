"""An S3 object as a seekable file, for as few requests and bytes as its size and format allow."""

import io
import random
import time
from collections import deque
from collections.abc import Callable
from typing import Any, TypeVar

from botocore import exceptions

from codecdetect_core.storage.common import ONE_REQUEST_BYTES, Entry, traffic
from codecdetect_core.storage.s3_client import client, explained, locate

T = TypeVar("T")

_NEVER_WHOLE_BYTES = 16_000_000
_SHORT_WAV_S = 600
_FIRST_SPAN_BYTES = 24_000  # the hardest call is read at about 150 places, which must stay under 4 MB
_LONGEST_SPAN_BYTES = 4_000_000
_SPANS_KEPT = 4
_BODY_ATTEMPTS = 6


def retrying_body(request: Callable[[], T]) -> T:
    """botocore retries a request, but not a body that breaks off."""
    for attempt in range(_BODY_ATTEMPTS - 1):
        try:
            return request()
        except (exceptions.ResponseStreamingError, exceptions.IncompleteReadError, exceptions.ReadTimeoutError):
            time.sleep(random.uniform(0, 0.1 * 2**attempt))
    return request()


def get(uri: str, **options: str) -> tuple[bytes, dict[str, Any]]:
    def request() -> tuple[bytes, dict[str, Any]]:
        try:
            response = client().get_object(**locate(uri), **options)
        except exceptions.ClientError as error:
            if error.response["Error"].get("Code") == "InvalidRange":  # the object is empty
                return b"", {}
            raise
        return response["Body"].read(), response

    with explained("read", uri):
        data, response = retrying_body(request)
    traffic.add("bytes_read", len(data))
    return data, response


def _worth_reading_whole(head: bytes, size: int) -> bool:
    """WAV and MP3 seek in one step, so a long one is read in ranges. Other formats seek by searching."""
    if size <= ONE_REQUEST_BYTES or size > _NEVER_WHOLE_BYTES:
        return size <= ONE_REQUEST_BYTES
    if head.startswith(b"RIFF") and (format_at := head.find(b"fmt ")) > 0:
        bytes_per_second = int.from_bytes(head[format_at + 16 : format_at + 20], "little")
        return size <= bytes_per_second * _SHORT_WAV_S
    return head.startswith((b"fLaC", b"OggS", b"\x1aE\xdf\xa3", b"#!AMR"))


class S3File(io.RawIOBase):
    """Decoders swallow what their read callbacks raise, so leaving the `with` block raises a failed read again."""

    def __init__(self, entry: Entry) -> None:
        self.name = entry.path
        small = entry.size_bytes is not None and entry.size_bytes <= ONE_REQUEST_BYTES
        self._head, response = get(
            self.name, Range=f"bytes=0-{(ONE_REQUEST_BYTES if small else _FIRST_SPAN_BYTES) - 1}"
        )
        self._size = int(response.get("ContentRange", str(len(self._head))).rpartition("/")[2])
        self._etag = response.get("ETag", "")
        self._position = 0
        self._spans: deque[tuple[int, bytes]] = deque(maxlen=_SPANS_KEPT)
        self._failure: Exception | None = None
        if len(self._head) < self._size and _worth_reading_whole(self._head, self._size):
            self._head += self._fetch(len(self._head), self._size)

    def __exit__(self, *details: Any) -> None:
        self.close()
        if self._failure:
            raise self._failure

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def readall(self) -> bytes:
        return self.read(max(0, self._size - self._position))

    def readinto(self, buffer: Any) -> int:
        target = memoryview(buffer).cast("B")[: max(0, self._size - self._position)]
        filled = 0
        while filled < len(target) and (piece := self._piece(len(target) - filled)):
            target[filled : filled + len(piece)] = piece
            filled += len(piece)
            self._position += len(piece)
        return filled

    def _piece(self, wanted: int) -> memoryview:
        length = _FIRST_SPAN_BYTES
        for start, data in ((0, self._head), *self._spans):
            offset = self._position - start
            if 0 <= offset < len(data):
                return memoryview(data)[offset : offset + wanted]
            if offset == len(data):  # reading on in order: fetch further ahead each time
                length = min(len(data) * 3 // 2, _LONGEST_SPAN_BYTES)
        data = self._fetch(self._position, max(length, wanted, _FIRST_SPAN_BYTES))
        self._spans.append((self._position, data))
        return memoryview(data)[:wanted]

    def _fetch(self, start: int, length: int) -> bytes:
        if self._failure:
            raise self._failure
        try:
            return get(self.name, Range=f"bytes={start}-{min(start + length, self._size) - 1}", IfMatch=self._etag)[0]
        except Exception as error:
            self._failure = error
            raise
