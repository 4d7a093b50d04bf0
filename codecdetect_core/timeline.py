"""Where in a recording the first codec changes. The glance proposes changes, and the full network confirms them."""

import itertools

import numpy as np

from codecdetect_core.audio import Recording
from codecdetect_core.evidence import Ending, Floats, Verdict
from codecdetect_core.inquiry import Inquiry
from codecdetect_core.labels import LABELS, UNKNOWN
from codecdetect_core.listener import Listener
from codecdetect_core.result import Segment
from codecdetect_core.windows import Grid

_BLOCK_S, _BLOCKS_AT_ONCE = 1.3, 16
# A change has to earn this much evidence, in nats, and no window gives more than the second figure.
_CHANGE_COST, _MOST_PER_WINDOW = 5.0, 6.0
_PAUSE_WEIGHT = 0.3
# For the channel's own codec, in each window, so that a stretch isn't split off for sounding like its relative.
_HEAD_START = 0.5
_CONFIRMING_WINDOWS = 3
_ODDS_OF_A_CHANGE = 0.1


class _Track:
    """One channel: its answer as a whole, and for every window the odds of each codec and its weight as speech."""

    def __init__(self, channel: int, ending: Ending, main: Verdict, windows: int) -> None:
        self.channel, self.ending, self.main = channel, ending, main
        self.odds, self.weights = np.zeros((windows, len(LABELS)), np.float32), np.zeros(windows, np.float32)


def _scan(listener: Listener, grid: Grid, tracks: list[_Track]) -> None:
    for start in range(0, grid.blocks if tracks else 0, _BLOCKS_AT_ONCE):
        blocks = list(grid.read(range(start, min(grid.blocks, start + _BLOCKS_AT_ONCE))))
        for track in tracks:
            if windows := [window for channel, block in blocks if channel == track.channel for window in block]:
                opinions = listener.listen([window.samples for window in windows], grid.recording.sample_rate)
                places = [window.place for window in windows]
                liveliness = [1 if window.activity.lively else _PAUSE_WEIGHT for window in windows]
                track.odds[places] = listener.judge(track.ending).codec_odds(opinions)
                track.weights[places] = opinions.weights * liveliness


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


def _confirm(listener: Listener, grid: Grid, track: _Track, run: list[int]) -> Verdict:
    """The verdict on a run of windows, from a few places spread over its speech. In doubt, that is the main one."""
    recording, first, stop = grid.recording, grid.start(run[0]), grid.start(run[-1]) + grid.length
    length = min(round(listener.description.window_s * recording.sample_rate), stop - first)
    count, heard = min(_CONFIRMING_WINDOWS, round((stop - first) / length)), np.cumsum(track.weights[run])
    middles = [run[at] for at in heard.searchsorted(heard[-1] * (np.arange(count) + 0.5) / count)]
    starts = [min(max(first, grid.start(place) + (grid.length - length) // 2), stop - length) for place in middles]
    windows = [recording.read(start, length)[:, track.channel] for start in starts]
    opinions = listener.listen(windows, recording.sample_rate)
    if opinions.weights.sum() < 0.5:
        return track.main
    verdict = listener.judge(track.ending).verdict(opinions, opinions.weights)
    return verdict if verdict.chance_of(track.main.codec) < _ODDS_OF_A_CHANGE * verdict.confidence else track.main


def _segment(quick: Listener, full: Listener, grid: Grid, track: _Track) -> list[Segment]:
    head_start = _HEAD_START * (np.array(LABELS) == track.main.codec)
    scores = (track.odds - track.odds.max(1, keepdims=True)) * quick.description.calibration.scale
    path = _best_path((np.maximum(scores, -_MOST_PER_WINDOW) + head_start) * track.weights[:, None])

    def boundary_s(place: int) -> float:
        if place in (0, grid.count):
            return grid.recording.duration_s if place else 0.0
        return round((grid.span_s(place - 1)[1] + grid.span_s(place)[0]) / 2, 3)

    segments: list[Segment] = []
    for label, places in itertools.groupby(range(len(path)), path.__getitem__):
        run = list(places)
        is_main = LABELS[label] == track.main.codec or len(run) == len(path)
        verdict = track.main if is_main else _confirm(full, grid, track, run)
        codec = verdict.codec if verdict.confidence >= full.description.thresholds.named else UNKNOWN
        start_s, confidence = boundary_s(run[0]), round(verdict.chance_of(codec), 4)
        if segments and segments[-1].codec == codec:
            start_s, confidence = segments[-1].start_s, min(confidence, segments.pop().confidence)
        segments.append(Segment(start_s, boundary_s(run[-1] + 1), codec, confidence))
    return segments


def timelines(
    recording: Recording, inquiries: list[Inquiry], quick: Listener, full: Listener
) -> dict[int, list[Segment]]:
    """For each channel with speech, stretches that tile the recording. Pauses have no weight, and join a neighbour."""
    grid = Grid(recording, quick.description.window_s, _BLOCK_S)
    tracks = [
        _Track(channel, inquiry.ending, inquiry.conclusion.verdict, grid.count)
        for channel, inquiry in enumerate(inquiries)
        if inquiry.conclusion
    ]
    _scan(quick, grid, tracks)
    return {track.channel: _segment(quick, full, grid, track) for track in tracks}
