"""The errors that users are meant to read."""

from typing import Literal

ErrorKind = Literal["unreadable", "unsupported", "limit", "missing", "denied", "archived", "transient", "crashed"]


class CodecDetectError(Exception):
    """The work can't be done at all. The message says why, in plain words; the command exits with status 2."""


class RecordingError(Exception):
    """One recording can't be read. It costs its own row and nothing else."""

    def __init__(self, message: str, kind: ErrorKind = "unreadable") -> None:
        super().__init__(message)
        self.kind = kind


def require_named(place: str, role: str) -> None:
    """An empty path would mean the current folder."""
    if not place:
        raise CodecDetectError(f"{role} is empty. Is a shell variable unset?")
