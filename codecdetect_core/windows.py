"""Chooses which windows of a recording to judge: speech first, from far apart, and no more than is asked for."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from codecdetect_core.audio import Recording
from codecdetect_core.audio.speech import Activity, measure_activity

_BLOCK_S = 1.3  # read at each place: enough to tell syllables from a steady sound
# Calls open with ringing and prompts, so the first look starts after them.
_OPENING_SHARE, _LONG_CALL_S, _PLACES_BEFORE_OPENING = 0.15, 30.0, 90
_GOLDEN = (math.sqrt(5) - 1) / 2
_MOST_SPARES = 48
_PAUSE_DB = 22.0  # this far below the speech, a window is a pause


@dataclass(frozen=True, slots=True)
class Window:
    index: int
    samples: NDArray[np.float32]
    activity: Activity

    def rank(self) -> tuple[bool, float]:
        return self.activity.lively, self.activity.level_db


class Grid:
    """Equal windows that cover a recording, overlapping a little where its length is no multiple of theirs."""

    def __init__(self, recording: Recording, window_s: float) -> None:
        self.recording = recording
        self.length = min(round(window_s * recording.sample_rate), recording.frames)
        self.count = math.ceil(recording.frames / self.length - 0.25) if self.length else 0
        self._stride = (recording.frames - self.length) / max(1, self.count - 1)
        self.share_s = recording.duration_s / max(1, self.count)  # of the recording that each window stands for
        self.per_block = max(1, round(_BLOCK_S / window_s))
        self.blocks = math.ceil(self.count / self.per_block)

    def start(self, index: int) -> int:
        return round(index * self._stride)

    def span_s(self, index: int) -> tuple[float, float]:
        return self.start(index) / self.recording.sample_rate, (
            self.start(index) + self.length
        ) / self.recording.sample_rate

    def read(self, block: int) -> list[list[Window]]:
        """For each channel, the block's windows that are not silent."""
        indices = range(block * self.per_block, min(self.count, (block + 1) * self.per_block))
        offsets = [self.start(index) - self.start(indices[0]) for index in indices]
        audio = self.recording.read(self.start(indices[0]), offsets[-1] + self.length)
        windows = np.zeros((self.recording.channels, len(offsets), self.length), np.float32)
        for place, offset in enumerate(offsets):
            piece = audio[offset : offset + self.length]  # a damaged file may end early
            windows[:, place, : len(piece)] = piece.T
        return [
            [
                Window(index, samples, activity)
                for index, samples, activity in zip(
                    indices, channel, measure_activity(channel, self.recording.sample_rate), strict=True
                )
                if activity
            ]
            for channel in windows
        ]

    def places(self, first_look: int) -> Iterator[int]:
        """Every block once: `first_look` of them evenly spread, then into the widest gaps. The opening comes late."""
        duration_s = self.recording.duration_s
        opening = min(_OPENING_SHARE, _LONG_CALL_S / duration_s) * (duration_s > _LONG_CALL_S)
        even = ((place + 0.5) / first_look for place in range(first_look))
        scattered = (place * _GOLDEN % 1 for place in range(1, 3 * self.blocks))
        later = itertools.chain(even, itertools.islice(scattered, _PLACES_BEFORE_OPENING))
        shares = itertools.chain((opening + (1 - opening) * share for share in later), scattered)
        seen = set()
        for block in itertools.chain((int(share * self.blocks) for share in shares), range(self.blocks)):
            if block < self.blocks and block not in seen:
                seen.add(block)
                yield block


class Candidates:
    """One channel's windows that have been read but not judged."""

    def __init__(self) -> None:
        self.fresh: list[Window] = []  # the best of each place that had speech
        self._spare: list[Window] = []
        self._speech_db = -math.inf

    def add(self, block: list[Window]) -> None:
        ranked = sorted(block, key=Window.rank)
        if ranked and ranked[-1].activity.lively:
            self.fresh.append(ranked.pop())
        self._spare += ranked
        if len(self._spare) > 2 * _MOST_SPARES:
            self._spare = sorted(self._spare, key=Window.rank)[-_MOST_SPARES:]

    def take(self, count: int, *, spares_too: bool) -> list[Window]:
        taken, self.fresh = self.fresh[:count], self.fresh[count:]
        if spares_too:
            self._spare.sort(key=Window.rank)
            while self._spare and len(taken) < count:
                window = self._spare.pop()
                loudest = max([self._speech_db, *(each.activity.level_db for each in taken if each.activity.lively)])
                if window.activity.lively or window.activity.level_db > loudest - _PAUSE_DB:
                    taken.append(window)
        self._speech_db = max([self._speech_db, *(each.activity.level_db for each in taken if each.activity.lively)])
        return taken
