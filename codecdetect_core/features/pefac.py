"""PEFAC pitch (Gonzalez and Brookes 2011): on a log-frequency axis, one comb finds the harmonics of any pitch.

The trained voicing model is left out, since it is tied to one absolute scale; the comb's own strength picks the frames
that set the running median. The tracker's transition cost is left out too: it never exceeds 1.3e-4.
"""

import functools

import numpy as np
import scipy.fft
import scipy.ndimage
import scipy.sparse
from numpy.lib.stride_tricks import sliding_window_view

from codecdetect_core.features import framewise
from codecdetect_core.features.papers import RATE
from codecdetect_core.features.speech_spectrum import ltass_db

_WINDOW = np.hamming(724).astype(np.float32)  # 90.5 ms
_GRID_HZ = 5
_AXIS_HZ = np.geomspace(10, RATE / 2, 801)
_PITCHES_HZ = _AXIS_HZ[(_AXIS_HZ >= 60) & (_AXIS_HZ <= 400)]
_PEAK_GAP = 11  # steps of the axis that 5 Hz spans at 60 Hz
_CANDIDATES = 3
_MEDIAN_PULL = 0.825


def pitch_hz(samples: np.ndarray, *, hop: int) -> np.ndarray:
    """A pitch from 60 to 400 Hz, voiced or not, at the middle of each `hop` samples at 8 kHz."""
    frames = framewise.frame(samples, size=len(_WINDOW), hop=hop, centre=(len(_WINDOW) - hop) // 2)
    power = np.abs(scipy.fft.rfft(frames * _WINDOW, RATE // _GRID_HZ)) ** 2
    to_axis, speech, comb = _constants()
    spectra = _whitened(np.ascontiguousarray((to_axis @ power.T).T), speech, frames_per_s=RATE / hop)
    response = spectra @ comb
    is_peak = response == scipy.ndimage.maximum_filter1d(response, 2 * _PEAK_GAP + 1, mode="nearest")
    peaks = np.where(is_peak, response, -np.inf)
    best = np.argsort(-peaks, axis=1, kind="stable")[:, :_CANDIDATES]
    heights, pitches = np.take_along_axis(peaks, best, axis=1), _PITCHES_HZ[best]

    strength = heights[:, 0] / np.maximum(spectra.mean(1), framewise.FLOOR)
    usual = _recent_median(pitches[:, 0], strength >= np.median(strength), frames=2 * RATE // hop)[:, None]
    cost = _MEDIAN_PULL * np.abs(pitches - usual) / usual - heights / np.maximum(heights[:, :1], framewise.FLOOR)
    return pitches[np.arange(len(pitches)), cost.argmin(1)]


def _whitened(spectra: np.ndarray, speech: np.ndarray, *, frames_per_s: float) -> np.ndarray:
    """The spectra, filtered so that they average to the spectrum of speech, which weakens steady noise."""
    if len(spectra) < 7 * frames_per_s:
        average = spectra.mean(0, keepdims=True)
    else:
        average = scipy.ndimage.uniform_filter1d(spectra, round(3 * frames_per_s), axis=0)
    return spectra * (speech / np.maximum(scipy.ndimage.uniform_filter1d(average, 21), framewise.FLOOR**2))


def _recent_median(values: np.ndarray, counts: np.ndarray, *, frames: int) -> np.ndarray:
    """The median of the values that count among the last `frames`; a frame's own value where none does."""
    padded = np.concatenate([np.full(frames - 1, np.inf), np.where(counts, values, np.inf)])
    recent = np.sort(sliding_window_view(padded, frames))
    median = recent[np.arange(len(values)), np.isfinite(recent).sum(1) // 2]
    return np.where(np.isfinite(median), median, values)


@functools.cache
def _constants() -> tuple[scipy.sparse.csr_array, np.ndarray, np.ndarray]:
    """The map from the 5 Hz grid to the log axis, speech on that axis, and one comb for each pitch."""
    widths = np.gradient(_AXIS_HZ)
    grid = np.arange(0, RATE / 2 + 1, _GRID_HZ)
    to_axis = np.maximum(0, 1 - np.abs(_AXIS_HZ[:, None] - grid) / _GRID_HZ) * widths[:, None]

    ratio = _AXIS_HZ[:, None] / _PITCHES_HZ
    inside = (ratio > 0.5) & (ratio < 10.5)
    teeth = 1 / (1.8 - np.cos(2 * np.pi * ratio))
    teeth -= (teeth * ratio * inside).sum(0) / (ratio * inside).sum(0)  # so that white noise gives nothing
    speech = 10 ** (ltass_db(_AXIS_HZ) / 10) * widths
    return (
        scipy.sparse.csr_array(to_axis, dtype=np.float32),
        speech.astype(np.float32),
        (teeth * inside).astype(np.float32),
    )
