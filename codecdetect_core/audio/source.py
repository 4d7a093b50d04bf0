"""A recording's bytes, shared between the readers that look at them."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO


class Source:
    """Reads by offset, and remembers a failure of the storage.

    The decoding libraries take an exception in their read callback for the end of the file. An outage would then be
    stored as a cut-off recording and never be tried again, so views keep the exception here for `raise_failure`.
    """

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.size = file.seek(0, io.SEEK_END)
        self.failure: BaseException | None = None
        self._kept: dict[tuple[int, int], bytes] = {}
        self._keeping = False

    def read_at(self, offset: int, size: int) -> bytes:
        size = min(size, self.size - offset)
        if size <= 0:
            return b""
        if chunk := self._kept.get((offset, size)):
            return chunk
        self._file.seek(offset)
        chunk = self._file.read(size)
        while len(chunk) < size and (more := self._file.read(size - len(chunk))):
            chunk += more
        if self._keeping:
            self._kept[offset, size] = chunk
        return chunk

    @contextmanager
    def keeping(self) -> Iterator[None]:
        """What is read within is kept until the next time, so that reading it again asks nothing of the storage."""
        self._kept, self._keeping = {}, True
        try:
            yield
        finally:
            self._keeping = False

    def raise_failure(self) -> None:
        if self.failure:
            raise self.failure


class View:
    """A nameless file of the source's bytes from `start` on, behind `prefix`, with a position of its own."""

    def __init__(self, source: Source, start: int = 0, prefix: bytes = b"") -> None:
        self._source, self._prefix = source, prefix
        self._shift = start - len(prefix)
        self._position = 0

    def read(self, size: int) -> bytes:
        chunk = self._prefix[self._position : self._position + size]
        try:
            chunk += self._source.read_at(self._position + len(chunk) + self._shift, size - len(chunk))
        except BaseException as failure:
            self._source.failure = failure
        self._position += len(chunk)
        return chunk

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._source.size - self._shift)[whence])
        return self._position

    def tell(self) -> int:
        return self._position
