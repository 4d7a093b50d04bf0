"""Where in a recording the first codec changes."""

import itertools

import numpy as np

from codecdetect_core.evidence import Floats, Judge
from codecdetect_core.labels import LABELS, UNKNOWN
from codecdetect_core.listener import Listener
from codecdetect_core.result import Segment
from codecdetect_core.windows import Grid, Window

_BLOCKS_AT_ONCE = 4
# A change has to earn this much evidence, in nats, and no window gives more than the second figure.
_CHANGE_COST, _MOST_PER_WINDOW = 5.0, 6.0
_PAUSE_WEIGHT = 0.3
# For the channel's own codec, in each window, so that a stretch isn't split off for sounding like its relative.
_HEAD_START = 0.5


def scan(listener: Listener, grid: Grid, judges: dict[int, Judge]) -> dict[int, tuple[Floats, Floats]]:
    """For each channel in `judges`, every window's odds of each codec, and its weight as speech."""
    found = {
        channel: (np.zeros((grid.count, len(LABELS)), np.float32), np.zeros(grid.count, np.float32))
        for channel in judges
    }
    for start in range(0, grid.blocks if judges else 0, _BLOCKS_AT_ONCE):
        blocks = [grid.read(block) for block in range(start, min(grid.blocks, start + _BLOCKS_AT_ONCE))]
        for channel, (odds, weights) in found.items():
            windows: list[Window] = [window for block in blocks for window in block[channel]]
            if windows:
                opinions, indices = (
                    listener.listen(windows, grid.recording.sample_rate),
                    [each.index for each in windows],
                )
                odds[indices] = judges[channel].codec_odds(opinions)
                liveliness = [1 if window.activity.lively else _PAUSE_WEIGHT for window in windows]
                weights[indices] = opinions.speech * (opinions.speech > 0.3) * liveliness
    return found


def _best_path(scores: Floats) -> list[int]:
    """Viterbi, with one cost for any change."""
    total = np.zeros(scores.shape[1])
    stays, leaders = np.empty(scores.shape, bool), np.empty(len(scores), int)
    for index, score in enumerate(scores):
        leaders[index] = total.argmax()
        changed = total[leaders[index]] - _CHANGE_COST
        stays[index] = total >= changed
        total = np.maximum(total, changed) + score
    path = [int(total.argmax())]
    for index in range(len(scores) - 1, 0, -1):
        path.append(path[-1] if stays[index, path[-1]] else int(leaders[index]))
    return path[::-1]


def segment(odds: Floats, weights: Floats, judge: Judge, grid: Grid, *, main: str, named: float) -> list[Segment]:
    """Stretches that tile the recording. Pauses have no weight, so they join a neighbour."""
    head_start = _HEAD_START * (np.array(LABELS) == main)
    scores = (odds - odds.max(1, keepdims=True)) * judge.calibration.scale
    path = _best_path((np.maximum(scores, -_MOST_PER_WINDOW) + head_start) * weights[:, None])

    def codec_of(indices: list[int]) -> str:
        probs = judge.codec_probs(odds[indices], weights[indices])
        codec = main if LABELS[path[indices[0]]] == main else LABELS[probs.argmax()]
        return codec if probs.max() >= named else UNKNOWN

    def boundary_s(index: int) -> float:
        if index in (0, grid.count):
            return grid.recording.duration_s if index else 0.0
        return round((grid.span_s(index - 1)[1] + grid.span_s(index)[0]) / 2, 3)

    runs = [list(run) for _, run in itertools.groupby(range(len(path)), path.__getitem__)]
    segments = []
    for codec, alike in itertools.groupby(runs, codec_of):
        indices = [index for run in alike for index in run]
        confidence = float(judge.codec_probs(odds[indices], weights[indices])[LABELS.index(codec)])
        segments.append(Segment(boundary_s(indices[0]), boundary_s(indices[-1] + 1), codec, round(confidence, 4)))
    return segments
