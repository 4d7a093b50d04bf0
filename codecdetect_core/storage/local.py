"""Files on this machine. Uses `os` rather than pathlib, which would triple the cost of a large listing."""

# ruff: noqa: PTH100, PTH103, PTH105, PTH108, PTH112, PTH116, PTH118, PTH123, PTH206, PTH208

import errno
import io
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from stat import S_ISDIR, S_ISREG
from typing import Any, BinaryIO

from codecdetect_core.errors import ErrorKind
from codecdetect_core.storage.common import Entry, StorageError, traffic

_PENDING = "_pending-"
_ESCAPE = re.compile(rb"\\x(5c|[89a-f][0-9a-f])")
# Taken for a relative path, an output at such an address would quietly land in a local folder named `gs:`.
_ADDRESS = re.compile(r"[A-Za-z][\w+.-]+://|(file|dbfs|s3a?):/")
_KINDS: dict[int | None, ErrorKind] = {
    errno.ENOENT: "missing",
    errno.ENOTDIR: "missing",
    errno.EACCES: "denied",
    errno.EPERM: "denied",
    errno.EISDIR: "unreadable",
    errno.ELOOP: "unreadable",
    errno.ENAMETOOLONG: "unreadable",
}


def as_text(native: str) -> str:
    r"""Parquet and JSON hold only Unicode, so a byte that is no UTF-8 is written `\xNN`."""
    if native.isascii() and "\\" not in native:
        return native
    return _ESCAPE.sub(rb"\\x5cx\1", native.encode(errors="surrogateescape")).decode(errors="backslashreplace")


def native_path(path: str) -> str:
    """The name under which the operating system knows `path`."""
    if "\0" in path:
        raise StorageError(f"{path!r} is no file name", "missing")
    if _ADDRESS.match(path):
        raise StorageError(f"{as_text(path)} is neither a local path nor an s3:// address", "unsupported")
    if sys.getfilesystemencoding() == "ascii":  # as under cron, where names are UTF-8 all the same
        path = os.fsdecode(path.encode(errors="surrogateescape"))
    if "\\x" in path:
        unescaped = os.fsdecode(_ESCAPE.sub(lambda match: bytes([int(match[1], 16)]), os.fsencode(path)))
        if os.path.lexists(unescaped):
            return unescaped
    return path


def absolute(path: str) -> str:
    if _ADDRESS.match(path):
        return as_text(path)
    native = path if "\0" in path else native_path(path)
    if ".." in native.split(os.sep):  # `link/..` is not the folder that holds the link
        head, _, tail = native.rpartition(f"..{os.sep}")
        native = os.path.join(os.path.realpath(f"{head}.."), tail) if head else native
    return as_text(os.path.abspath(native))


@contextmanager
def _explained(verb: str, path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        kind = _KINDS.get(error.errno, "transient")
        raise StorageError(f"can't {verb} {absolute(path)}: {error.strerror}", kind) from error


def _entry(native: str, status: os.stat_result) -> Entry:
    return Entry(as_text(native), status.st_size, datetime.fromtimestamp(status.st_mtime, UTC))


def stat(path: str) -> Entry:
    with _explained("read", path):
        status = os.stat(native_path(path))
    return Entry(absolute(path), status.st_size, datetime.fromtimestamp(status.st_mtime, UTC))


def is_folder(path: str) -> bool:
    return "\0" not in path and not _ADDRESS.match(path) and os.path.isdir(native_path(path))


class _CountedFile(io.FileIO):
    """Unbuffered, since recordings are read in scattered pieces, and tables in large ones."""

    _bytes_read = 0

    def read(self, size: int | None = -1, /) -> bytes:
        data = super().read(size)
        self._bytes_read += len(data)
        return data

    def readinto(self, buffer: Any, /) -> int:
        count = super().readinto(buffer)
        self._bytes_read += count
        return count

    def __exit__(self, *details: Any) -> None:
        self.close()
        traffic.add("bytes_read", self._bytes_read)


def open_read(entry: Entry) -> BinaryIO:
    native = native_path(entry.path)
    with _explained("read", entry.path):
        mode = os.stat(native).st_mode
        if not S_ISREG(mode) and not S_ISDIR(mode):  # opening a pipe could wait for ever
            raise StorageError(f"{entry.path} is not a regular file")
        return _CountedFile(native)


def read_bytes(path: str) -> bytes:
    with _explained("read", path), _CountedFile(native_path(path)) as file:
        return file.read()


def write_bytes(path: str, data: bytes, check: Callable[[], None] | None) -> None:
    folder, name = os.path.split(os.path.abspath(native_path(path)))
    folder = native_path(folder)
    pending = os.path.join(folder, f"{_PENDING}{os.urandom(8).hex()}")
    with _explained("write", path):
        os.makedirs(folder, exist_ok=True)
        try:
            with open(pending, "xb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            if check:
                check()
            os.replace(pending, os.path.join(folder, name))
        finally:
            with suppress(FileNotFoundError):
                os.unlink(pending)


def cancel_writes(folder: str) -> None:
    with _explained("list", folder):
        names = os.listdir(native_path(folder))
    for name in names:
        if name.startswith(_PENDING):
            delete(os.path.join(folder, name))


def delete(path: str) -> None:
    with _explained("delete", path), suppress(FileNotFoundError):
        os.unlink(native_path(path))


def walk(path: str, enter: Callable[[str], bool]) -> Iterator[Entry]:
    """Links to folders are followed last and in order, so each folder is listed once, under the same name each time."""
    top = native_path(absolute(path))
    if not os.path.isdir(top):
        return
    walked: set[str] = set()
    links = [top]
    for link in links:  # grows as links are found
        real = os.path.join(os.path.realpath(link), "")
        leads_back = link != top and os.path.join(os.path.realpath(top), "").startswith(real)
        if not leads_back and not any(real[: end + 1] in walked for end in range(len(real)) if real[end] == os.sep):
            found: list[str] = []
            yield from _walk_tree(link, real, walked, found, enter)
            walked.add(real)
            links += sorted(found)


def _walk_tree(
    folder: str, real: str, walked: set[str], links: list[str], enter: Callable[[str], bool]
) -> Iterator[Entry]:
    below = []
    try:
        with os.scandir(folder) as children:
            for child in children:
                try:
                    status = child.stat()
                except OSError:  # a broken link, or a file that just vanished: opening it will say which
                    yield Entry(as_text(child.path))
                    continue
                if S_ISREG(status.st_mode):
                    yield _entry(child.path, status)
                elif S_ISDIR(status.st_mode) and enter(as_text(child.path)):
                    if child.is_symlink():
                        links.append(child.path)
                    else:
                        below.append(child.name)
    except OSError:
        yield Entry(as_text(os.path.join(folder, "")))
    for name in below:
        if (real_child := os.path.join(real, name, "")) not in walked:
            yield from _walk_tree(os.path.join(folder, name), real_child, walked, links, enter)
