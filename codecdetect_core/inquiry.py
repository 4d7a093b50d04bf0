"""Reads and judges a recording in rounds, until each channel's answer is sure or enough has been heard."""

import itertools
from dataclasses import dataclass

import numpy as np

from codecdetect_core.audio.traces import Law, find_decoders, find_g711, measure_bandwidth
from codecdetect_core.evidence import Floats, Judge, Opinions, Verdict
from codecdetect_core.listener import Listener
from codecdetect_core.windows import Candidates, Grid, Window

MIN_SPEECH_S = 0.5
# Six places catch a second party who does half the talking 97 times in 100.
_FIRST_LOOK_S = 3.8
_MOST_SPEECH_S, _MOST_JUDGED_S, _MOST_READ_S = 30.0, 60.0, 190.0
_PLACES_PER_WINDOW = 4  # tried in one round before settling for second-best windows
_KEPT_WINDOWS = 3  # for the G.711 values and the bandwidth
# Log-odds of two histories against one.
_ESTABLISHED = 7.0
_SUSPECTED_PER_WINDOW = 0.25  # after the first look; a real second party goes on adding evidence
_SECOND_WINDOWS, _SECOND_CONFIDENCE = 1.8, 0.5
_SETTLED_LEAD = 2.5


@dataclass(frozen=True)
class Conclusion:
    verdict: Verdict
    weights: Floats  # of the windows behind it
    second: Verdict | None
    is_sure: bool


class Inquiry:
    """What is known so far of one channel."""

    def __init__(self, listener: Listener, grid: Grid) -> None:
        self.listener, self.grid = listener, grid
        self.candidates = Candidates()
        self.judged: list[int] = []
        self.opinions: Opinions | None = None
        self.conclusion: Conclusion | None = None
        self.speech_s = 0.0
        self.law: Law | None = grid.recording.g711_law
        self._decoders: tuple[str, ...] = ()
        self._kept: list[np.ndarray] = []

    @property
    def judge(self) -> Judge:
        return self.listener.judge(self.grid.recording, holds_g711=self.law is not None, decoders=self._decoders)

    def bandwidth_hz(self) -> float | None:
        return measure_bandwidth(np.stack(self._kept), self.grid.recording.sample_rate) if self._kept else None

    def repeats(self, other: "Inquiry") -> bool:
        """Whether this channel is a copy of the other, as far as they were heard."""
        return bool(self._kept) and self.judged == other.judged and np.array_equal(self._kept, other._kept)

    def hear(self, windows: list[Window]) -> None:
        recording = self.grid.recording
        opinions = self.listener.listen(windows, recording.sample_rate)
        self.opinions = self.opinions + opinions if self.opinions else opinions
        self.judged += [window.index for window in windows]
        spoken = [window for window, speech in zip(windows, opinions.speech, strict=True) if speech > 0.5]
        self.speech_s += self.grid.share_s * sum(window.activity.active_share for window in spoken)
        for window in sorted(spoken, key=Window.rank, reverse=True)[: _KEPT_WINDOWS - len(self._kept)]:
            self._kept.append(window.samples)
            if self.law is None and self.listener.reads_traces and not recording.lossy:
                self.law = find_g711(window.samples)
                self._decoders = self._decoders or find_decoders(window.samples)
        # A long stretch of music has the odd window that passes for speech.
        is_speech = self.speech_s >= MIN_SPEECH_S and self.opinions.speech.mean() > 0.06
        self.conclusion = self._conclude(self.opinions) if is_speech else None

    def _is_settled(self, verdict: Verdict) -> bool:
        return verdict.chain_confidence >= self.listener.description.thresholds.sure or verdict.lead >= _SETTLED_LEAD

    def _conclude(self, opinions: Opinions) -> Conclusion:
        judge, window_s = self.judge, self.listener.description.window_s
        weights = opinions.speech * (opinions.speech > 0.3)
        mixture = judge.mixture(opinions, weights)
        minor = weights * (1 - mixture.in_major)
        if mixture.log_odds > _ESTABLISHED and minor.sum() >= _SECOND_WINDOWS:
            first, second = judge.verdict(opinions, weights - minor), judge.verdict(opinions, minor)
            if second.codec != first.codec and second.confidence >= _SECOND_CONFIDENCE:
                is_clear = weights.sum() - 2 * minor.sum() > 1.5 * np.sqrt(weights.sum())  # which of them says more
                return Conclusion(first, weights - minor, second, is_clear and self._is_settled(first))
        verdict = judge.verdict(opinions, weights)
        is_suspect = mixture.log_odds > _SUSPECTED_PER_WINDOW * max(0, weights.sum() - _FIRST_LOOK_S / window_s)
        heard_enough = weights.sum() * window_s >= 0.75 * _FIRST_LOOK_S
        return Conclusion(verdict, weights, None, heard_enough and self._is_settled(verdict) and not is_suspect)

    def wanted(self, first_look: int) -> int:
        """How many more windows to judge: half as many again each round, and none when it is settled."""
        window_s = self.listener.description.window_s
        if self.opinions is None:
            return first_look
        if (self.conclusion and self.conclusion.is_sure) or self.opinions.speech.sum() * window_s >= _MOST_SPEECH_S:
            return 0
        return max(0, min(len(self.judged) // 2 + 1, int(_MOST_JUDGED_S / window_s) - len(self.judged)))


def investigate(listener: Listener, grid: Grid) -> list[Inquiry]:
    """One inquiry for each channel. They go in step, so that each block is decoded once."""
    window_s = listener.description.window_s
    first_look = max(1, round(_FIRST_LOOK_S / window_s))
    inquiries = [Inquiry(listener, grid) for _ in range(grid.recording.channels)]
    places = itertools.islice(grid.places(first_look), max(1, int(_MOST_READ_S / window_s / grid.per_block)))
    going, all_read = dict(enumerate(inquiries)), False
    while going := {channel: inquiry for channel, inquiry in going.items() if inquiry.wanted(first_look)}:
        wanted = {channel: inquiry.wanted(first_look) for channel, inquiry in going.items()}
        allowance = _PLACES_PER_WINDOW * max(wanted.values())
        while (
            not all_read
            and (short := min(allowance, max(wanted[c] - len(going[c].candidates.fresh) for c in going))) > 0
        ):
            blocks = sorted(itertools.islice(places, short))
            allowance, all_read = allowance - short, len(blocks) < short
            for block in blocks:
                windows = grid.read(block)
                for channel, inquiry in going.items():
                    inquiry.candidates.add(windows[channel])
        for channel, inquiry in list(going.items()):
            if taken := inquiry.candidates.take(wanted[channel], spares_too=all_read or allowance <= 0):
                inquiry.hear(taken)
            elif all_read:
                del going[channel]
    return inquiries
