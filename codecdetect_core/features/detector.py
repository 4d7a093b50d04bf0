"""The detector's front end: for each 20 ms, the waveform, its LPC residual and a spectrum up to 8 kHz."""

from functools import cache
from typing import ClassVar, Literal

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from codecdetect_core.settings import Settings

Floats = NDArray[np.floating]  # float32 throughout

RATE, HOP, FRAME, ORDER = 8000, 160, 320, 12
LOW_BINS, HIGH_BINS = 160, 80

# The columns of a frame.
RESIDUAL = slice(0, HOP)
WAVEFORM = slice(HOP, 2 * HOP)
LOW_BAND = slice(2 * HOP, 2 * HOP + LOW_BINS)  # 0 to 4 kHz, against the frame's own power
HIGH_BAND = slice(LOW_BAND.stop, LOW_BAND.stop + HIGH_BINS)  # 4 to 8 kHz, likewise
LEVEL = HIGH_BAND.stop  # log10 of the frame's power

_FLOOR = np.float32(1e-8)
# Far below one step of 16-bit audio; it keeps digital silence finite.
_SILENCE = np.float32(1e-12)


@cache
def _analysis() -> tuple[Floats, Floats]:
    """The window, and the matrix from a power spectrum to its first autocorrelation lags."""
    window = np.kaiser(FRAME + 1, 8)[:-1]
    cosines = np.cos(np.outer(np.arange(FRAME // 2 + 1), np.arange(ORDER + 1)) * 2 * np.pi / FRAME)
    cosines[1:-1] *= 2
    cosines[:, 0] *= 1 + 3e-5  # a little white noise, so that the filter of a pure tone stays tame
    return (window / np.linalg.norm(window)).astype(np.float32), (cosines / FRAME).astype(np.float32)


def _split_bands(samples: Floats, sample_rate: int, length: int) -> tuple[Floats, Floats | None]:
    """Both 4 kHz bands at 8 kHz. A resampler would empty the band edge, where codecs differ most."""
    if sample_rate == RATE:
        return samples[:, :length], None
    spectrum = np.fft.rfft(samples[:, : round(length * sample_rate / RATE)], norm="forward")
    low = np.fft.irfft(spectrum[:, : length // 2 + 1], length, norm="forward")
    high = np.fft.irfft(spectrum[:, length // 2 : length + 1], length, norm="forward")
    return low, high


def _power(band: Floats, frames: int) -> Floats:
    row, step = band.strides
    framed = as_strided(band, (len(band), frames, FRAME), (row, HOP * step, step)) * _analysis()[0]
    # Scaled inside the transform, which is numpy's quick path for float32.
    squares = np.square(np.fft.rfft(framed, norm="forward").view(np.float32))
    return (squares[..., ::2] + squares[..., 1::2]) * np.float32(FRAME**2)


def _inverse_filters(lags: Floats) -> Floats:
    """Levinson-Durbin on every frame at once: (..., ORDER + 1) lags to taps, the oldest sample's first."""
    r = np.ascontiguousarray(lags.reshape(-1, ORDER + 1).T, np.float64)
    taps = np.zeros_like(r)
    taps[0] = 1
    error = r[0] + _SILENCE
    for order in range(1, ORDER + 1):
        reflection = np.einsum("ij,ij->j", taps[:order], r[order:0:-1]) / error
        taps[1 : order + 1] -= reflection * taps[order - 1 :: -1]
        error *= 1 - reflection * reflection
    return taps[::-1].T.astype(np.float32, order="C").reshape(lags.shape)


def _write_levelled(signal: Floats, out: Floats) -> None:
    """Divides each 10 ms by its own level."""
    halves = signal.reshape(*signal.shape[:2], 2, HOP // 2)
    gain = (np.einsum("...i,...i->...", halves, halves) * np.float32(2 / HOP) + _SILENCE) ** np.float32(-0.5)
    np.multiply(halves, gain[..., None], out=out.reshape(halves.shape))


def _write_log(ratio: Floats, out: Floats) -> None:
    """A power ratio on a scale where -80 dB is -2.3 and 0 dB is 1.4."""
    ratio += _FLOOR
    np.log(ratio, out=ratio)
    ratio *= np.float32(0.2)
    np.add(ratio, np.float32(1.4), out=out)


class DetectorFrontEnd(Settings):
    """Blind to gain, but for the column `LEVEL`. Plain NumPy, so that nothing is compiled at run time."""

    kind: Literal["detector"] = "detector"

    width: ClassVar[int] = LEVEL + 1
    hop_s: ClassVar[float] = HOP / RATE

    def frames(self, samples: Floats, sample_rate: int) -> Floats:
        """(n,) samples to (frames, width)."""
        return self.batch(samples[None], sample_rate)[0]

    def batch(self, windows: Floats, sample_rate: int) -> Floats:
        """(windows, n) samples to (windows, frames, width). A frame needs 10 ms on each side of its own 20."""
        frames = round(windows.shape[1] * RATE / sample_rate) // HOP - 1
        features = np.empty((len(windows), max(frames, 0), self.width), np.float32)
        if frames < 1:
            return features
        low, high = _split_bands(windows, sample_rate, (frames + 1) * HOP)
        power = _power(low, frames)
        lags = power @ _analysis()[1]
        row, step = low.strides
        history = as_strided(
            low[:, HOP // 2 - ORDER :], (len(low), frames, ORDER + 1, HOP), (row, HOP * step, step, step)
        )
        residual = _inverse_filters(lags)[:, :, None] @ history.copy()  # BLAS takes no overlapping rows
        _write_levelled(residual, features[..., RESIDUAL])
        _write_levelled(history[:, :, ORDER], features[..., WAVEFORM])

        level = lags[..., :1] + _SILENCE
        _write_log(power[..., 1:] / level, features[..., LOW_BAND])
        if high is None:
            features[..., HIGH_BAND] = np.log(_FLOOR) * 0.2 + 1.4
        else:
            power = _power(high, frames)
            _write_log((power[..., 1::2] + power[..., 2::2]) / (2 * level), features[..., HIGH_BAND])
        features[..., LEVEL] = np.log10(level[..., 0])
        return features
