"""The active speech level of ITU-T P.56, method B."""

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import maximum_filter1d
from scipy.signal import lfilter

_TIME_CONSTANT_S, _HANGOVER_S, _MARGIN_DB = 0.03, 0.2, 15.9
_THRESHOLDS = 2.0 ** np.arange(-15, 0)


def active_level_db(samples: NDArray[np.floating], sample_rate: int) -> float | None:
    """In dB below full scale, leaving out the pauses. None when nothing is loud enough to measure."""
    decay = np.exp(-1 / (_TIME_CONSTANT_S * sample_rate))
    envelope = lfilter([(1 - decay) ** 2], [1, -2 * decay, decay**2], np.abs(samples))
    hangover = round(_HANGOVER_S * sample_rate) + 1
    held = maximum_filter1d(envelope, hangover, mode="constant", origin=(hangover - 1) // 2)
    active = np.array([np.count_nonzero(held >= threshold) for threshold in _THRESHOLDS])
    if not active.any():
        return None
    levels = 10 * np.log10(np.square(samples, dtype=np.float64).sum() / active[active > 0])
    margins = levels - 20 * np.log10(_THRESHOLDS[active > 0])
    below = np.flatnonzero(margins <= _MARGIN_DB)
    if not len(below):
        return float(levels[-1])
    around = [below[0], max(below[0] - 1, 0)]
    return float(np.interp(_MARGIN_DB, margins[around], levels[around]))
