"""Chooses which windows of a recording to judge: speech first, from far apart, and no more than is asked for."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from codecdetect_core.audio import Recording
from codecdetect_core.audio.speech import Activity, measure_activity

# Calls open with ringing and prompts, so the first look starts after them.
_OPENING_SHARE, _LONG_CALL_S, _PLACES_BEFORE_OPENING = 0.15, 30.0, 90
_GOLDEN = (math.sqrt(5) - 1) / 2
_MOST_SPARES = 48
_MOST_SAMPLES_AT_ONCE = 1 << 20
_PAUSE_DB = 28.0  # this far below the speech, a window is a pause
_ABOVE_FLOOR_DB = 4.0  # on the scale of `Recording.loudness`


class Window(NamedTuple):
    place: int  # in its grid
    samples: NDArray[np.float32]
    activity: Activity

    def rank(self) -> tuple[bool, float]:
        return self.activity.lively, self.activity.level_db


class Grid:
    """Equal windows that cover a recording, overlapping a little where its length is no multiple of theirs.

    They are read in blocks of about `block_s`, within which syllables are told from a steady sound.
    """

    def __init__(self, recording: Recording, window_s: float, block_s: float) -> None:
        self.recording = recording
        self.length = min(round(window_s * recording.sample_rate), recording.frames)
        self.count = math.ceil(recording.frames / self.length - 0.25) if self.length else 0
        self._stride = (recording.frames - self.length) / max(1, self.count - 1)
        self.share_s = recording.duration_s / max(1, self.count)  # of the recording that each window stands for
        self.per_block = max(1, min(self.count, round(block_s / window_s)))
        self.blocks = math.ceil(self.count / self.per_block)
        self._offsets = [self.start(place) for place in range(self.per_block)]
        self._block_length = self._offsets[-1] + self.length

    def start(self, place: int) -> int:
        return round(place * self._stride)

    def span_s(self, place: int) -> tuple[float, float]:
        start, rate = self.start(place), self.recording.sample_rate
        return start / rate, (start + self.length) / rate

    def _starts(self, blocks: Sequence[int]) -> list[int]:
        return [self.start(block * self.per_block) for block in blocks]

    def read(self, blocks: Sequence[int]) -> Iterator[tuple[int, list[Window]]]:
        """Each channel of each block, with its windows that are not silent."""
        recording, at_once = self.recording, _MOST_SAMPLES_AT_ONCE // (self._block_length * self.recording.channels) + 1
        for some in (blocks[first : first + at_once] for first in range(0, len(blocks), at_once)):
            audio = recording.read_many(self._starts(some), self._block_length).transpose(0, 2, 1)
            windows = np.stack([audio[..., offset : offset + self.length] for offset in self._offsets], 2)
            groups = windows.reshape(-1, self.per_block, self.length)
            sources = itertools.product(some, range(recording.channels))
            for (block, channel), group, activities in zip(
                sources, groups, measure_activity(groups, recording.sample_rate), strict=True
            ):
                found = zip(range(block * self.per_block, self.count), group, activities, strict=False)
                yield channel, [Window(place, samples, activity) for place, samples, activity in found if activity]

    def without_pauses(self, blocks: list[int], channels: list[int]) -> list[int]:
        """Spares the decoding of blocks that the coded frames show to lie at the floor.

        Keeping only the loudest would be quicker, and would lose the quieter of two parties.
        """
        levels = self.recording.loudness(self._starts(blocks), self._block_length)
        if levels is None:
            return blocks
        levels = levels[:, channels]
        return list(itertools.compress(blocks, (levels > levels.min(0) + _ABOVE_FLOOR_DB).any(1))) or blocks


class Route:
    """The order in which to read a grid's blocks, each at most once."""

    def __init__(self, grid: Grid, first_look: int, most_blocks: int) -> None:
        """`first_look` blocks are evenly spread, and the rest go into the widest gaps. The opening comes late."""
        duration_s = grid.recording.duration_s
        opening = min(_OPENING_SHARE, _LONG_CALL_S / duration_s) if duration_s > _LONG_CALL_S else 0
        even = ((place + 0.5) / first_look for place in range(first_look))
        scattered = (place * _GOLDEN % 1 for place in range(1, 3 * grid.blocks))
        later = itertools.chain(even, itertools.islice(scattered, _PLACES_BEFORE_OPENING))
        shares = itertools.chain((opening + (1 - opening) * share for share in later), scattered)
        self._order = itertools.chain((int(share * grid.blocks) for share in shares), range(grid.blocks))
        self._blocks, self._most = grid.blocks, min(grid.blocks, most_blocks)
        self._seen: set[int] = set()

    @property
    def has_begun(self) -> bool:
        return bool(self._seen)

    @property
    def has_ended(self) -> bool:
        return len(self._seen) == self._most

    def take(self, count: int, among: Iterable[int] | None = None) -> list[int]:
        """The next blocks, or those of `among` that are new, in the order of the file."""
        new = (
            block
            for block in (self._order if among is None else among)
            if block < self._blocks and block not in self._seen
        )
        taken = []
        for block in itertools.islice(new, min(count, self._most - len(self._seen))):
            self._seen.add(block)
            taken.append(block)
        return sorted(taken)


class Candidates:
    """One channel's windows that have been read but not judged."""

    def __init__(self) -> None:
        self.fresh: list[Window] = []  # those that seem to be speech
        self._spare: list[Window] = []
        self._speech_db = -math.inf

    def add(self, blocks: list[list[Window]], *, one_each: bool) -> None:
        """`one_each` spreads the fresh windows over more places, and so takes more reading."""
        for block in blocks:
            ranked = sorted(block, key=Window.rank)
            for _ in range(1 if one_each else len(ranked)):
                if ranked and ranked[-1].activity.lively:
                    self.fresh.append(ranked.pop())
            self._spare += ranked
        # Voices in the background of a pause are lively too.
        quiet_db = max([self._speech_db, *(each.activity.level_db for each in self.fresh)]) - _PAUSE_DB
        self._spare += [each for each in self.fresh if each.activity.level_db < quiet_db]
        self.fresh = [each for each in self.fresh if each.activity.level_db >= quiet_db]
        if len(self._spare) > 2 * _MOST_SPARES:
            self._spare = sorted(self._spare, key=Window.rank)[-_MOST_SPARES:]

    def take(self, count: int, *, spares_too: bool) -> list[Window]:
        if len(self.fresh) > count:  # they were read in order, and must come from all over
            order = sorted(range(len(self.fresh)), key=lambda at: (at + 1) * _GOLDEN % 1)
            self.fresh = [self.fresh[at] for at in order]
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
