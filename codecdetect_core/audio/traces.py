"""What arithmetic can prove about samples, with no model."""

from functools import cache
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from codecdetect_core.audio.encodings import G711_LEVELS

Law = Literal["ulaw", "alaw"]

_MAGNITUDES: dict[Law, NDArray[np.float64]] = {
    "ulaw": np.unique(np.abs(G711_LEVELS["pcm_mulaw"])).astype(float) * 32768,
    "alaw": np.unique(np.abs(G711_LEVELS["pcm_alaw"])).astype(float) * 32768,
}
# The lowest 16 µ-law values are evenly spaced, like any coarse PCM.
_FEWEST_VALUES = 24
_ROUNDING = 1.01


def find_g711(samples: NDArray[np.float32]) -> Law | None:
    """The law whose 256 values are the only ones in `samples`, even after a change of gain."""
    values = np.unique(samples) * 32768.0
    if len(values) > 258:
        return None
    # Lost packets leave zeros, which A-law lacks, and the largest value may have been clipped.
    magnitudes = np.unique(np.abs(values[values != 0]))[:-1]
    if len(magnitudes) < _FEWEST_VALUES or magnitudes[-1] < 6 * len(magnitudes):
        return None
    errors = {}
    for law, levels in _MAGNITUDES.items():
        if np.isin(magnitudes, levels).all():
            return law
        gains = magnitudes[-1] / levels[_FEWEST_VALUES:, None]
        nearest = levels[np.searchsorted((levels[1:] + levels[:-1]) / 2, magnitudes / gains)]
        errors[law] = np.abs(nearest * gains - magnitudes).max(1).min()
    best = min(errors, key=errors.__getitem__)
    return best if errors[best] <= _ROUNDING else None


# Decoders that leave the low bits empty, by their step. FFmpeg's own AMR decoders don't, so its absence proves nothing.
_STEPS = {8: ("gsm_fr", "amr_nb"), 4: ("g726", "amr_wb")}
_COMB, _NO_COMB, _FEWEST_PAIRS = 2.0, 1.25, 200


def _combing(values: NDArray[np.int64]) -> float:
    """How much more often two values are equal than one apart: about 1, unless only some values can occur."""
    counts = np.bincount(values)[32:]  # small values are crowded together in any audio
    return float((counts @ (counts - 1) + _FEWEST_PAIRS) / (counts[1:] @ counts[:-1] + _FEWEST_PAIRS))


def find_decoders(samples: NDArray[np.float32]) -> tuple[str, ...]:
    """The codecs whose decoders give sample values like these, if nothing has touched them since."""
    scaled = np.clip(samples * 32768, -32768, 32767)
    values = scaled.astype(np.int64)
    if (values != scaled).any() or values.max() < 64:
        return ()
    bits = int(np.bitwise_or.reduce(values[np.abs(values) < 32767]))
    if not bits & 1:
        return _STEPS.get(bits & -bits, ())
    # IMA ADPCM moves by a few hundred possible steps, to anywhere.
    is_ima = _combing(np.abs(np.diff(values))) > _COMB and _combing(np.abs(values)) < _NO_COMB
    return ("ima_adpcm",) * bool(is_ima)


_BAND_HZ = 62.5
_DEPTH_DB = 62.0


@cache
def _taper(length: int) -> NDArray[np.float32]:
    return np.blackman(length).astype(np.float32)


def measure_bandwidth(windows: NDArray[np.float32], sample_rate: int) -> float:
    """Where the spectrum of (windows, n) samples of speech ends, in Hz."""
    length = 2 * round(sample_rate / _BAND_HZ / 2)
    frames = windows[:, : windows.shape[1] // length * length].reshape(-1, length)
    parts = np.fft.rfft(frames * _taper(length), norm="forward").view(np.float32)
    power = np.einsum("fn,fn->n", parts, parts)
    levels = 10 * np.log10(power[::2] + power[1::2] + 1e-30)
    peak = levels[3:].max()
    threshold = peak - _DEPTH_DB
    # A flat shelf far below the speech is dither or hiss that came after upsampling.
    shelf = levels[len(levels) * 5 // 8 : len(levels) * 7 // 8]
    if sample_rate > 8000 and shelf.max() < peak - 35 and np.ptp(shelf) < 4:
        threshold = max(threshold, shelf.max() + 4)
    return float(np.flatnonzero(levels >= threshold)[-1] * sample_rate / length)
