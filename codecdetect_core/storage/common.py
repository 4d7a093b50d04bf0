"""What local folders and S3 have in common."""

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime

from codecdetect_core.errors import CodecDetectError, RecordingError

ONE_REQUEST_BYTES = 4_000_000  # an S3 object up to this size is fetched whole


@dataclass(frozen=True, slots=True)
class Entry:
    """A file or object. `path` is absolute or s3://, and always valid Unicode."""

    path: str
    size_bytes: int | None = None
    modified_at: datetime | None = None


class StorageError(RecordingError, CodecDetectError):
    """One file is out of reach. That costs a row where it is a recording, and ends the work where it is not."""


class Traffic:
    """Counts this process's `bytes_read` and S3 `requests`."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._lock = threading.Lock()

    def add(self, name: str, amount: int) -> None:
        with self._lock:
            self._counts[name] += amount

    def total(self) -> Counter[str]:
        with self._lock:
            return self._counts.copy()

    @contextmanager
    def uncounted(self) -> Iterator[None]:
        """Forget what is read meanwhile, by any thread."""
        before = self.total()
        try:
            yield
        finally:
            with self._lock:
                self._counts = before


traffic = Traffic()
