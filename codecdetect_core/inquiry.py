"""Reads and judges a recording in rounds, until each channel's answer is sure or enough has been heard."""

from dataclasses import dataclass

import numpy as np

from codecdetect_core.audio import Recording
from codecdetect_core.audio.traces import Law, find_decoders, find_g711, measure_bandwidth
from codecdetect_core.evidence import Ending, Floats, Opinions, Verdict
from codecdetect_core.listener import Listener
from codecdetect_core.windows import Candidates, Grid, Route, Window

MIN_SPEECH_S = 0.5
_GLANCE_FROM_S = 15.0  # a shorter recording has too little speech to pick the easy parts from
_MOST_JUDGED_S = 60.0  # speech or not
_PLACES_PER_WINDOW = 4  # tried in one round before settling for second-best windows
_SURVEY_PLACES = 12  # enough to tell one party, who pauses at most of them, from two
_KEPT_WINDOWS = 3  # for the G.711 values and the bandwidth
# Log-odds of two histories against one.
_ESTABLISHED, _HINTED = 7.0, 1.0
_SUSPECTED_PER_WINDOW = 0.25  # after the first look; a real second party goes on adding evidence
_SECOND_WINDOWS, _SECOND_CONFIDENCE = 1.8, 0.5
_SETTLED_LEAD, _PLAIN_CONFIDENCE = 2.0, 0.9


@dataclass(frozen=True)
class Effort:
    """How far an inquiry goes. Each pair is for one party's channel, and for one that may hold both."""

    first_look_s: tuple[float, float]
    most_speech_s: tuple[float, float]
    most_read_s: float
    block_s: float  # read at each place
    hasty: bool  # it skips places that seem to be pauses, and reads on from those that had speech


# Together they read at most 160 places, which is 4 MB of a long file in S3.
GLANCE = Effort(first_look_s=(1.6, 4), most_speech_s=(1.5, 3.8), most_read_s=16, block_s=0, hasty=True)
STUDY = Effort(first_look_s=(4.8, 12), most_speech_s=(16, 30), most_read_s=190, block_s=1.5, hasty=False)


@dataclass(frozen=True)
class Conclusion:
    verdict: Verdict
    weights: Floats  # of the windows behind it
    second: Verdict | None
    is_sure: bool
    may_be_mixed: bool


class Inquiry:
    """What is known so far of one channel."""

    def __init__(self, listener: Listener, effort: Effort, grid: Grid) -> None:
        self.listener, self.effort, self.grid = listener, effort, grid
        self._first_look = max(1, round(effort.first_look_s[0] / listener.description.window_s))
        self._expects_two = False
        self.wanted = self._first_look  # more windows to judge
        self.candidates = Candidates()
        self.judged: list[int] = []
        self.opinions: Opinions | None = None
        self.conclusion: Conclusion | None = None
        self.speech_s = 0.0
        self.law: Law | None = grid.recording.g711_law
        self._decoders: tuple[str, ...] = ()
        self._kept: list[np.ndarray] = []

    @property
    def ending(self) -> Ending:
        return self.listener.ending(self.grid.recording, holds_g711=self.law is not None, decoders=self._decoders)

    @property
    def is_sure(self) -> bool:
        return self.conclusion is not None and self.conclusion.is_sure

    @property
    def may_be_mixed(self) -> bool:
        return self.conclusion is not None and self.conclusion.may_be_mixed

    @property
    def is_plain(self) -> bool:
        """Whether it is sure of one codec, with no other party and no doubt that a closer look might settle."""
        found = self.conclusion
        return bool(found and found.is_sure and not found.second and found.verdict.confidence >= _PLAIN_CONFIDENCE)

    def bandwidth_hz(self) -> float | None:
        return measure_bandwidth(np.stack(self._kept), self.grid.recording.sample_rate) if self._kept else None

    def repeats(self, other: "Inquiry") -> bool:
        """Whether this channel is a copy of the other, as far as they were heard."""
        return bool(self._kept) and self.judged == other.judged and np.array_equal(self._kept, other._kept)

    def expect_two_parties(self) -> None:
        self._expects_two = True
        self.wanted = self._first_look = max(1, round(self.effort.first_look_s[1] / self.listener.description.window_s))

    def leads(self) -> list[int]:
        """The places just after speech, where there is likely more. A second party has to be sought elsewhere."""
        found = [*self.judged, *(window.place for window in self.candidates.fresh)]
        return [] if self._expects_two else [place + 1 for place in found]

    def hear(self, windows: list[Window]) -> None:
        recording = self.grid.recording
        opinions = self.listener.listen([window.samples for window in windows], recording.sample_rate)
        self.opinions = self.opinions + opinions if self.opinions else opinions
        self.judged += [window.place for window in windows]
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
        self.wanted = self._still_wanted(self.opinions)

    def _is_settled(self, verdict: Verdict) -> bool:
        return verdict.chain_confidence >= self.listener.description.thresholds.sure or verdict.lead >= _SETTLED_LEAD

    def _conclude(self, opinions: Opinions) -> Conclusion:
        judge, weights = self.listener.judge(self.ending), opinions.weights
        mixture = judge.mixture(opinions, weights)
        minor = weights * (1 - mixture.in_major)
        if mixture.log_odds > _ESTABLISHED and minor.sum() >= _SECOND_WINDOWS:
            first, second = judge.verdict(opinions, weights - minor), judge.verdict(opinions, minor)
            if second.codec != first.codec and second.confidence >= _SECOND_CONFIDENCE:
                is_clear = weights.sum() - 2 * minor.sum() > 1.5 * np.sqrt(weights.sum())  # which of them says more
                return Conclusion(first, weights - minor, second, is_clear and self._is_settled(first), True)
        verdict = judge.verdict(opinions, weights)
        is_suspect = mixture.log_odds > _SUSPECTED_PER_WINDOW * max(1, weights.sum() - self._first_look)
        is_sure = weights.sum() >= 0.75 * self._first_look and self._is_settled(verdict) and not is_suspect
        return Conclusion(verdict, weights, None, is_sure, mixture.log_odds > _HINTED)

    def _still_wanted(self, opinions: Opinions) -> int:
        """Half as many windows again each round, and none when it is settled."""
        window_s = self.listener.description.window_s
        if self.is_sure or opinions.speech.sum() * window_s >= self.effort.most_speech_s[self.may_be_mixed]:
            return 0
        return max(0, min(len(self.judged) // 2 + 1, int(_MOST_JUDGED_S / window_s) - len(self.judged)))


def _gather(inquiries: dict[int, Inquiry], effort: Effort, grid: Grid, route: Route) -> bool:
    """Reads until each inquiry has the fresh windows that it wants. False if that was given up."""
    allowance = _PLACES_PER_WINDOW * max(inquiry.wanted for inquiry in inquiries.values())
    while (short := max(each.wanted - len(each.candidates.fresh) for each in inquiries.values())) > 0:
        if allowance <= 0 or route.has_ended:
            return False
        is_first = effort.hasty and not route.has_begun
        leads = [place for inquiry in inquiries.values() for place in inquiry.leads()] if effort.hasty else []
        blocks = tried = route.take(short + 1, leads)
        if not tried:
            tried = route.take(_SURVEY_PLACES if is_first else short * (1 + effort.hasty))
            blocks = grid.without_pauses(tried, list(inquiries)) if effort.hasty else tried
        read, allowance = list(grid.read(blocks)), allowance - len(tried) * (not is_first)
        for channel, inquiry in inquiries.items():
            inquiry.candidates.add([windows for at, windows in read if at == channel], one_each=not inquiry.judged)
            if is_first and len(inquiry.candidates.fresh) >= len(tried) / 2:
                inquiry.expect_two_parties()
    return True


def _pursue(listener: Listener, effort: Effort, recording: Recording, channels: dict[int, bool]) -> dict[int, Inquiry]:
    """An inquiry for each channel, given whether it may be mixed. They go in step, so no block is decoded twice."""
    window_s = listener.description.window_s
    grid = Grid(recording, window_s, effort.block_s)
    inquiries = {channel: Inquiry(listener, effort, grid) for channel in channels}
    for channel in filter(channels.get, channels):
        inquiries[channel].expect_two_parties()
    spread = _SURVEY_PLACES if effort.hasty else max(inquiry.wanted for inquiry in inquiries.values())
    route = Route(grid, spread, max(1, int(effort.most_read_s / window_s / grid.per_block)))
    going = inquiries if recording.duration_s >= MIN_SPEECH_S else {}
    while going:
        has_enough = _gather(going, effort, grid, route)
        for inquiry in going.values():
            if taken := inquiry.candidates.take(inquiry.wanted, spares_too=not has_enough):
                inquiry.hear(taken)
            elif route.has_ended:
                inquiry.wanted = 0
        going = {channel: inquiry for channel, inquiry in going.items() if inquiry.wanted}
    return inquiries


def investigate(recording: Recording, full: Listener, glance: Listener | None) -> list[Inquiry]:
    """One inquiry for each channel: the glance's where that is sure of a single codec, or else the full network's."""
    left, settled = dict.fromkeys(range(recording.channels), False), {}
    if glance and recording.duration_s >= _GLANCE_FROM_S:
        for channel, inquiry in _pursue(glance, GLANCE, recording, left).items():
            left[channel] = inquiry.may_be_mixed
            if inquiry.is_plain:
                settled[channel] = inquiry
                del left[channel]
    if left:
        settled |= _pursue(full, STUDY, recording, left)
    return [settled[channel] for channel in range(recording.channels)]
