"""A cheap first look for speech, from levels alone. The model has the last word on what it lets through."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

FRAME_S = 0.02
SILENT_DB = -76.0
# Syllables rise at least this far above their gaps; hum, hiss and steady tones don't.
_SYLLABLE_DB = 9.0
_SPEECH_RANGE_DB = 30.0


@dataclass(frozen=True, slots=True)
class Activity:
    """Of one window."""

    level_db: float
    active_share: float  # of its frames
    lively: bool  # loud for much of the time, and rising and falling as speech does


def measure_activity(windows: NDArray[np.float32], sample_rate: int) -> list[Activity | None]:
    """For (windows, n) neighbours in one channel, which are compared with each other. None stands for silence."""
    # The difference over 1/8000 s takes out rumble and any offset.
    lag = max(1, round(sample_rate / 8000))
    length = max(1, min(round(FRAME_S * sample_rate), windows.shape[1]) - lag)
    frames = windows[:, : windows.shape[1] // (length + lag) * (length + lag)].reshape(len(windows), -1, length + lag)
    slopes = frames[..., lag:] - frames[..., :-lag]
    levels = 10 * np.log10(np.einsum("wfn,wfn->wf", slopes, slopes) / length + 1e-9)
    ranked = np.sort(levels, axis=None)
    floor, top = float(ranked[len(ranked) // 20]), float(ranked[-1 - len(ranked) // 50])
    threshold = max(SILENT_DB, top - _SPEECH_RANGE_DB, floor + (top - floor) / 4 - 1)
    shares = ((levels > threshold).sum(1) / levels.shape[1]).tolist()
    means = (np.maximum(levels, top - 2 * _SPEECH_RANGE_DB).sum(1) / levels.shape[1]).tolist()
    return [
        Activity(mean, share, share >= 0.4 and top - floor >= _SYLLABLE_DB) if share else None
        for mean, share in zip(means, shares, strict=True)
    ]
