"""The answer for one channel of one recording."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from codecdetect_core.errors import ErrorKind

Status = Literal["ok", "no_speech", "error"]


@dataclass(frozen=True, slots=True)
class Segment:
    """A stretch of a channel that went through one first codec."""

    start_s: float
    end_s: float
    codec: str
    confidence: float


@dataclass(frozen=True, slots=True, kw_only=True)
class Result:
    """One channel's history. docs/results.md describes each field."""

    path: str | None = None
    size_bytes: int | None = None
    modified_at: datetime | None = None
    channel: int | None = None
    status: Status
    codec: str | None = None
    bitrate_kbps: float | None = None
    confidence: float | None = None
    chain: list[str] = field(default_factory=list)
    also_found: list[str] = field(default_factory=list)
    scores: dict[str, float] = field(default_factory=dict)
    container_codec: str | None = None
    g711_law: Literal["ulaw", "alaw"] | None = None
    sample_rate: int | None = None
    duration_s: float | None = None
    bandwidth_hz: float | None = None
    analysed_s: float | None = None
    segments: list[Segment] | None = None
    damaged: bool = False
    error_kind: ErrorKind | None = None
    message: str | None = None
    model: str
    classified_at: datetime
