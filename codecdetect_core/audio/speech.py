"""A cheap first look for speech, from levels alone. The model has the last word on what it lets through."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

FRAME_S = 0.02
SILENT_DB = -76.0
# Syllables rise at least this far above their gaps; hum, hiss and steady tones don't.
_SYLLABLE_DB = 9.0
_SPEECH_RANGE_DB = 30.0


class Activity(NamedTuple):
    """Of one window."""

    level_db: float
    active_share: float  # of its frames
    lively: bool  # loud for much of the time, and rising and falling as speech does


def measure_activity(groups: NDArray[np.float32], sample_rate: int) -> list[list[Activity | None]]:
    """For (groups, windows, n) samples. A group's windows are neighbours, and are compared. None stands for silence."""
    # The difference over 1/8000 s takes out rumble and any offset.
    lag = max(1, round(sample_rate / 8000))
    frame = max(lag + 1, min(round(FRAME_S * sample_rate), groups.shape[2]))
    frames = groups[..., : groups.shape[2] // frame * frame].reshape(*groups.shape[:2], -1, frame)
    slopes = frames[..., lag:] - frames[..., :-lag]
    levels = 10 * np.log10(np.vecdot(slopes, slopes) / (frame - lag) + 1e-9)
    ranked = np.sort(levels.reshape(len(groups), 1, -1))
    floor, top = ranked[..., ranked.shape[2] // 20, None], ranked[..., -1 - ranked.shape[2] // 50, None]
    threshold = np.maximum(np.maximum(SILENT_DB, top - _SPEECH_RANGE_DB), floor + (top - floor) / 4 - 1)
    shares = (levels > threshold).sum(2) / levels.shape[2]
    means = np.maximum(levels, top - 2 * _SPEECH_RANGE_DB).sum(2) / levels.shape[2]
    lively = (shares >= 0.4) & ((top - floor)[..., 0] >= _SYLLABLE_DB)
    return [
        [Activity(*window) if window[1] else None for window in zip(*group, strict=True)]
        for group in zip(means.tolist(), shares.tolist(), lively.tolist(), strict=True)
    ]
