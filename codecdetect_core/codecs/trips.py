"""Speech through a codec and back, in step with what went in."""

from collections.abc import Sequence

import numpy as np
import soxr
from numpy.typing import ArrayLike, NDArray
from pydantic import ValidationError

from codecdetect_core.codecs.choice import CodecChoice
from codecdetect_core.codecs.encoders import decoded_rate, encode_and_decode, require_encoders
from codecdetect_core.codecs.table import CODECS, Coding
from codecdetect_core.errors import CodecDetectError
from codecdetect_core.labels import PCM

Samples = NDArray[np.floating]
# Silence after the clip pushes its last frames through the encoder's look-ahead.
_FLUSH_S = 0.1


def to_int16(samples: Samples) -> NDArray[np.int16]:
    return np.clip(np.rint(samples * 32768), -32768, 32767).astype(np.int16)


def resample(samples: Samples, sample_rate: float, to_rate: float) -> Samples:
    return samples if sample_rate == to_rate else soxr.resample(samples, sample_rate, to_rate)


def fit_length(samples: Samples, length: int) -> Samples:
    return np.pad(samples[:length], (0, max(0, length - len(samples))))


def round_trips(clips: Sequence[Samples], codings: Sequence[Coding]) -> list[Samples]:
    """Mono clips, each at its coding's sample rate. They come back as long as they were, at `decoded_rate`."""
    padded = [
        np.pad(to_int16(clip), (0, round(_FLUSH_S * coding.sample_rate)))
        for clip, coding in zip(clips, codings, strict=True)
    ]
    results = []
    for clip, coding, decoded in zip(clips, codings, encode_and_decode(padded, codings), strict=True):
        rate = decoded_rate(coding)
        delay = CODECS[coding.codec].delays.get(rate, 0)
        length = round(len(clip) * rate / coding.sample_rate)
        results.append(fit_length(decoded[delay:].astype(np.float32) / 32768, length))
    return results


def round_trip(
    samples: ArrayLike, sample_rate: int, codec: str, *, bitrate_kbps: float | None = None, dtx: bool = False
) -> Samples:
    """Encodes and decodes with the real codec, as for augmenting training data.

    `samples` is int16, or float with full scale ±1, of shape (n,) or (n, channels). The result is float32 of the
    same shape and sample rate, with the codec's delay taken out. Each channel is coded on its own, at the codec's
    sample rate nearest to `sample_rate`.
    """
    audio = np.asarray(samples)
    if audio.ndim not in (1, 2) or (audio.dtype != np.int16 and audio.dtype.kind != "f"):
        raise CodecDetectError("samples must be int16 or float, of shape (n,) or (n, channels)")
    if not np.isfinite(audio).all():
        raise CodecDetectError("samples must be finite")
    audio = audio.astype(np.float32) / (32768 if audio.dtype == np.int16 else 1)
    try:
        choice = CodecChoice(codec=codec, bitrate_kbps=[bitrate_kbps] if bitrate_kbps else [], dtx=float(dtx))
    except ValidationError as error:
        raise CodecDetectError(error.errors()[0]["msg"].removeprefix("Value error, ")) from None
    if choice.codec == PCM or not audio.size:
        return audio
    require_encoders([choice.codec])
    nearest = min((rate for rate, _ in choice.modes()), key=lambda rate: abs(rate - sample_rate))
    coding = choice.model_copy(update={"sample_rate": [nearest]}).draw()
    channels = [resample(channel, sample_rate, nearest) for channel in audio.reshape(len(audio), -1).T]
    decoded = [
        fit_length(resample(channel, decoded_rate(coding), sample_rate), len(audio))
        for channel in round_trips(channels, [coding] * len(channels))
    ]
    return np.column_stack(decoded).reshape(audio.shape)
