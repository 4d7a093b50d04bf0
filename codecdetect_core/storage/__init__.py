"""Local paths and S3 behind one small interface.

A file that is out of reach raises `StorageError`, which is a `RecordingError` and a `CodecDetectError` at once.
What would fail for every file, such as wrong credentials, raises a plain `CodecDetectError`.
"""

import os
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import BinaryIO

from codecdetect_core.storage import local
from codecdetect_core.storage.common import ONE_REQUEST_BYTES, Entry, StorageError, traffic

__all__ = [
    "Entry",
    "StorageError",
    "Uri",
    "absolute",
    "cancel_writes",
    "delete",
    "exists",
    "is_fetched_whole",
    "is_folder",
    "is_s3",
    "join",
    "open_read",
    "read_bytes",
    "stat",
    "traffic",
    "walk",
    "write_bytes",
]

Uri = str | os.PathLike[str]


def is_s3(uri: Uri) -> bool:
    """Spark users write s3a://, which means the same here."""
    return os.fspath(uri).startswith(("s3://", "s3a://"))


def _backend(uri: Uri) -> ModuleType:
    if not is_s3(uri):
        return local
    from codecdetect_core.storage import s3  # botocore takes 0.2 s to import

    return s3


def absolute(uri: Uri) -> str:
    """The one spelling of `uri` that entries and results use."""
    return _backend(uri).absolute(os.fspath(uri))


def join(uri: Uri, *names: str) -> str:
    return "/".join([os.fspath(uri).rstrip("/"), *names]) if os.fspath(uri) else "/".join(names)


def stat(uri: Uri) -> Entry:
    return _backend(uri).stat(os.fspath(uri))


def is_folder(uri: Uri) -> bool:
    """Whether `uri` is a folder, or a prefix with objects under it."""
    return _backend(uri).is_folder(os.fspath(uri))


def exists(uri: Uri) -> bool:
    """Whether `uri` is a file, an object or a folder."""
    try:
        stat(uri)
    except StorageError as error:
        if error.kind != "missing":
            raise
        return is_folder(uri)
    return True


def open_read(source: Uri | Entry) -> BinaryIO:
    """A seekable file. Use it in a `with` block, whose end raises any failed read that a decoder swallowed."""
    entry = source if isinstance(source, Entry) else Entry(os.fspath(source))
    return _backend(entry.path).open_read(entry)


def is_fetched_whole(entry: Entry) -> bool:
    """Whether it lies in S3, and is so small that nothing is left to wait for once `open_read` has returned."""
    return is_s3(entry.path) and entry.size_bytes is not None and entry.size_bytes <= ONE_REQUEST_BYTES


def read_bytes(uri: Uri) -> bytes:
    return _backend(uri).read_bytes(os.fspath(uri))


def write_bytes(uri: Uri, data: bytes, *, check: Callable[[], None] | None = None) -> None:
    """Write a file so that it appears whole or not at all, making folders as needed.

    `check` runs last before the file appears, and may raise to prevent that. From before `check` until the file
    appears, `cancel_writes` in any process makes the write fail.
    """
    _backend(uri).write_bytes(os.fspath(uri), data, check)


def cancel_writes(folder: Uri) -> None:
    """Make the checked writes under way in `folder` fail, and clear away those that a dead process left."""
    _backend(folder).cancel_writes(os.fspath(folder))


def delete(uri: Uri) -> None:
    """Remove one file, if it is there."""
    _backend(uri).delete(os.fspath(uri))


def walk(uri: Uri, *, enter: Callable[[str], bool] = lambda folder: True) -> Iterator[Entry]:
    """Every file under a folder or prefix, in no set order; nothing if there is no such folder.

    What can't be examined comes without a size: a broken link, or a folder, whose path then ends in `/`.
    Folders that `enter` turns down are left out where that saves work.
    """
    return _backend(uri).walk(os.fspath(uri), enter)
