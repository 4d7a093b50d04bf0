"""A recording in, one result for each channel out."""

import io
import os
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any, BinaryIO

import numpy as np

from codecdetect_core import storage
from codecdetect_core.audio import ArrayRecording, RawFormat, Recording, open_recording
from codecdetect_core.errors import RecordingError
from codecdetect_core.inquiry import MIN_SPEECH_S, Conclusion, Inquiry, investigate
from codecdetect_core.labels import PCM, UNKNOWN, display_name
from codecdetect_core.listener import Listener
from codecdetect_core.models.folder import SHIPPED, Model
from codecdetect_core.result import Result, Segment
from codecdetect_core.storage import Entry
from codecdetect_core.timeline import timelines

Source = str | os.PathLike[str] | bytes | bytearray | memoryview | BinaryIO

# The model hears nothing above 8 kHz, where high-rate MP3, AAC and Opus leave most of their traces.
_FULL_BAND_HZ, _FULL_BAND_CONFIDENCE = 8600, 0.5
_DOUBTED_IN_FULL_BAND = (PCM, "g722")  # what it takes them for
_CERTAIN = 0.9


@dataclass(frozen=True)
class Finding:
    result: Result
    windows: list[tuple[float, float]]  # the start and end, in seconds, of each that the answer rests on


class Detector:
    """The shipped model, or the one in the folder or S3 prefix `uri`. Threads may share a detector."""

    def __init__(self, uri: str | os.PathLike[str] | None = None) -> None:
        self.model = Model.load(SHIPPED if uri is None else os.fspath(uri))
        self.model_sha256 = self.model.sha256()
        self.model_id = f"{self.model.description.name}-{self.model_sha256[:8]}"
        self._full = Listener(self.model)
        self._glance = Listener(self.model.glance, self._full.chains) if self.model.glance else None

    def classify(
        self, source: Source, *, entry: Entry | None = None, timeline: bool = False, raw: RawFormat | None = None
    ) -> list[Result]:
        """One result for each channel of a path, an S3 object, a file's bytes or an open binary file.

        A recording that can't be read gives one result with the status `error`. `raw` describes a headerless file,
        and `entry` names bytes or an open file.
        """
        opened: AbstractContextManager[BinaryIO]
        try:
            if isinstance(source, str | os.PathLike):
                entry = entry or Entry(storage.absolute(source))
                entry = entry if entry.size_bytes is not None else storage.stat(entry.path)
                opened = storage.open_read(entry)
            elif isinstance(source, bytes | bytearray | memoryview):
                opened = io.BytesIO(source)
            else:
                opened = nullcontext(source)
            with opened as file, open_recording(file, name=entry.path if entry else None, raw=raw) as recording:
                return [finding.result for finding in self.examine(recording, timeline=timeline, entry=entry)]
        except RecordingError as error:
            return [self.error_result(entry, error)]

    def classify_samples(self, samples: np.ndarray, sample_rate: int, *, timeline: bool = False) -> list[Result]:
        """One result for each channel of int16 or float samples, shaped (n,) or (n, channels)."""
        try:
            return [finding.result for finding in self.examine(ArrayRecording(samples, sample_rate), timeline=timeline)]
        except RecordingError as error:
            return [self.error_result(None, error)]

    def error_result(self, entry: Entry | None, error: RecordingError) -> Result:
        message = f"{entry.path}: {error}" if entry and entry.path not in str(error) else str(error)
        return Result(**self._stamp(entry), status="error", error_kind=error.kind, message=message)

    def examine(self, recording: Recording, timeline: bool = True, *, entry: Entry | None = None) -> list[Finding]:
        """The results for an open recording, each with the windows that were judged."""
        inquiries = investigate(recording, self._full, self._glance)
        segments = timelines(recording, inquiries, self._glance or self._full, self._full) if timeline else {}
        findings = []
        for channel, inquiry in enumerate(inquiries):
            grid = inquiry.grid
            fields = self._answer(inquiry, inquiry.conclusion) if inquiry.conclusion else _no_speech(inquiry)
            if _is_full_band(fields.get("bandwidth_hz")):
                segments[channel] = [_doubted(each) for each in segments.get(channel, [])]
            copies = (f"the same sound as channel {at}" for at in range(channel) if inquiry.repeats(inquiries[at]))
            notes = [note for note in (fields.pop("message", None), next(copies, None), recording.damage) if note]
            result = Result(
                **self._stamp(entry),
                **fields,
                channel=channel,
                container_codec=recording.container_codec,
                g711_law=inquiry.law,
                sample_rate=recording.sample_rate,
                duration_s=recording.duration_s,
                analysed_s=round(len(inquiry.judged) * grid.share_s, 3),
                segments=segments.get(channel, []) if timeline else None,
                damaged=recording.damage is not None,
                message="; ".join(notes) or None,
            )
            findings.append(Finding(result, [grid.span_s(index) for index in sorted(inquiry.judged)]))
        return findings

    def _stamp(self, entry: Entry | None) -> dict[str, Any]:
        about = {"path": entry.path, "size_bytes": entry.size_bytes, "modified_at": entry.modified_at} if entry else {}
        return about | {"model": self.model_id, "classified_at": datetime.now(UTC)}

    def _answer(self, inquiry: Inquiry, conclusion: Conclusion) -> dict[str, Any]:
        verdict = conclusion.verdict
        codec, chain, confidence, scores = verdict.codec, list(verdict.chain), verdict.confidence, verdict.scores
        bandwidth_hz, message = inquiry.bandwidth_hz(), None
        if confidence < self.model.description.thresholds.named:
            message = f"the evidence is too weak; the likeliest is {display_name(codec)}, at {confidence:.0%}"
            certain = [last for last in chain[-1:] if last != UNKNOWN and scores[last] >= _CERTAIN]
            codec, chain, confidence = UNKNOWN, [UNKNOWN, *certain], scores[UNKNOWN]
        elif codec == UNKNOWN:
            message = "it was coded, but with none of the codecs that this model knows"
        elif codec in _DOUBTED_IN_FULL_BAND and _is_full_band(bandwidth_hz) and confidence > _FULL_BAND_CONFIDENCE:
            message = "full-band audio can hide MP3, AAC or Opus at a high bit rate"
            confidence = scores[codec] = _FULL_BAND_CONFIDENCE
        return {
            "status": "ok",
            "codec": codec,
            "bitrate_kbps": self._bitrate(inquiry, conclusion) if codec not in (PCM, UNKNOWN) else None,
            "confidence": round(confidence, 4),
            "chain": chain,
            "also_found": [conclusion.second.codec] if conclusion.second else [],
            "scores": {label: round(score, 4) for label, score in scores.items()},
            "bandwidth_hz": bandwidth_hz,
            "message": message,
        }

    def _bitrate(self, inquiry: Inquiry, conclusion: Conclusion) -> float | None:
        recording, verdict, description = inquiry.grid.recording, conclusion.verdict, inquiry.listener.description
        if verdict.chain == ("g711",):
            return 8 * recording.sample_rate / 1000 if inquiry.law else 64.0
        if recording.lossy and len(verdict.chain) == 1 and recording.bitrate_kbps:
            return float(recording.bitrate_kbps)
        if inquiry.listener.chains.chains[verdict.heard][:1] != verdict.chain[:1]:
            return None  # only the header named it
        assert inquiry.opinions
        strength = description.calibration.strength(float(conclusion.weights.sum()))
        bitrate, probability = inquiry.listener.chains.bitrate(
            inquiry.opinions, conclusion.weights, verdict.heard, strength
        )
        return bitrate if probability >= description.thresholds.bitrate else None


def _is_full_band(bandwidth_hz: float | None) -> bool:
    return bandwidth_hz is not None and bandwidth_hz > _FULL_BAND_HZ


def _doubted(stretch: Segment) -> Segment:
    most = _FULL_BAND_CONFIDENCE if stretch.codec in _DOUBTED_IN_FULL_BAND else 1
    return replace(stretch, confidence=min(stretch.confidence, most))


def _no_speech(inquiry: Inquiry) -> dict[str, Any]:
    if inquiry.grid.recording.duration_s < MIN_SPEECH_S:
        return {"status": "no_speech", "message": "the recording is under half a second long"}
    if not inquiry.judged:
        return {"status": "no_speech", "message": "only silence was found"}
    found = "under half a second of speech" if 0 < inquiry.speech_s < MIN_SPEECH_S else "only tones, music or noise"
    return {"status": "no_speech", "message": f"{found} was found"}
