"""The pictures and sound that an explain page carries."""

import io
from dataclasses import dataclass

import numpy as np
import soundfile
import soxr
from matplotlib.image import imsave

from codecdetect_core.audio import Recording
from codecdetect_core.result import Result

_COLUMNS = 1600
_FRAME_S = 0.032
_FRAMES_PER_COLUMN = 6
_RANGE_DB = 66
_BLOCK_SAMPLES = 1 << 20
_PLAYABLE_RATE = 48_000
_WHOLE_UP_TO_SAMPLES = 20_000_000  # some 25 MB of page
_EXCERPT_S, _MOST_EXCERPTS = 30, 6


@dataclass(frozen=True)
class Clip:
    start_s: float
    end_s: float
    flac: bytes


def spectrograms(recording: Recording, top_hz: float) -> list[bytes]:
    """A JPEG picture of each channel, from 0 Hz to `top_hz`."""
    length = round(_FRAME_S * recording.sample_rate)
    bins = round(top_hz * _FRAME_S) + 1
    window = np.kaiser(length, 9).astype(np.float32)
    step = recording.frames / _COLUMNS
    block_frames = _BLOCK_SAMPLES // recording.channels
    # A column is the mean of a few frames from its stretch, or from the stretch's opening when that is very long.
    within = np.linspace(0, min(step, block_frames), min(_FRAMES_PER_COLUMN, int(2 * step / length) + 1), False)
    starts = (np.arange(_COLUMNS)[:, None] * step + within - length / 2).astype(int).clip(0)
    together = int(np.clip(block_frames / max(step, length * len(within)), 1, _COLUMNS))

    power = []
    for group in np.split(starts, range(together, _COLUMNS, together)):
        first, count = int(group.min()), int(np.ptp(group)) + length
        block = recording.read(first, count)
        block = np.pad(block, ((0, count - len(block)), (0, 0))).T
        spectra = np.fft.rfft(block[:, (group - first)[..., None] + np.arange(length)] * window)[..., :bins]
        power.append((np.abs(spectra) ** 2).mean(axis=2))
    return [_picture(10 * np.log10(channel.T + 1e-14)) for channel in np.concatenate(power, axis=1)]


def _picture(decibels: np.ndarray) -> bytes:
    loudest = max(float(np.percentile(decibels, 99.9)), -30)
    file = io.BytesIO()
    options = {"origin": "lower", "format": "jpeg", "pil_kwargs": {"quality": 88}}
    imsave(file, decibels, vmin=loudest - _RANGE_DB, vmax=loudest, cmap="gray_r", **options)  # type: ignore[arg-type]
    return file.getvalue()


def clips(recording: Recording, result: Result, windows: list[tuple[float, float]]) -> list[Clip]:
    """The channel in one clip; or, of a long recording, the first judged speech in each of the longest stretches."""
    spans = [(0.0, recording.duration_s)]
    budget_s = _WHOLE_UP_TO_SAMPLES / recording.channels / recording.sample_rate
    if recording.duration_s > budget_s:
        longest = sorted(result.segments or [], key=lambda segment: segment.start_s - segment.end_s)[:_MOST_EXCERPTS]
        stretches = sorted((segment.start_s, segment.end_s) for segment in longest) or spans
        excerpt_s = min(_EXCERPT_S, budget_s / len(stretches))
        spans = []
        for start_s, end_s in stretches:
            start_s = next((judged_s for judged_s, _ in windows if start_s <= judged_s < end_s), start_s)
            spans.append((start_s, min(start_s + excerpt_s, end_s)))
    return [Clip(*span, _flac(recording, result.channel or 0, *span)) for span in spans]


def _flac(recording: Recording, channel: int, start_s: float, end_s: float) -> bytes:
    rate = recording.sample_rate
    start, stop, step = round(start_s * rate), round(end_s * rate), _BLOCK_SAMPLES // recording.channels
    resampler = soxr.ResampleStream(rate, _PLAYABLE_RATE, 1) if rate > _PLAYABLE_RATE else None
    file = io.BytesIO()
    with soundfile.SoundFile(file, "w", min(rate, _PLAYABLE_RATE), 1, "PCM_16", format="FLAC") as flac:
        for position in range(start, stop, step):
            samples = np.ascontiguousarray(recording.read(position, min(step, stop - position))[:, channel])
            if resampler:
                samples = resampler.resample_chunk(samples, last=position + step >= stop)
            flac.write(np.round(samples * 32768).clip(-32768, 32767).astype(np.int16))
    return file.getvalue()
