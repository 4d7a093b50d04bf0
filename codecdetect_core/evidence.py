"""From a model's opinions of single windows to one calibrated verdict."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from codecdetect_core.labels import LABELS, PCM, UNKNOWN, with_last
from codecdetect_core.models.folder import Calibration, ModelClass

Floats = NDArray[np.floating]
Chain = tuple[str, ...]

# No single window can rule anything out further than this, in nats: it may hold a click or a lost packet.
_WORST_ODDS = -9.0
_LEAST_SPEECH = 0.3
# Added to the windows' own scatter, since a few of them can agree by chance.
_USUAL_VARIANCE = 2.0
# The first party's possible shares of a mixed channel.
_LOG_SHARES = np.log(np.array([[0.85], [0.5], [0.15]], np.float32))


@dataclass(frozen=True)
class Ending:
    """What the header or the sample values say of the last codec, as odds against the chains that disagree."""

    codec: str | None = None  # certainly the last
    odds_of_missing_it: float = 1.0  # that the model doesn't hear `codec` in the audio
    hints: tuple[tuple[str, float], ...] = ()  # the odds of other last codecs


@dataclass(frozen=True)
class Opinions:
    """Of some windows. `class_probs` is given that the window holds speech."""

    speech: Floats  # (windows,)
    class_probs: Floats  # (windows, classes)
    chain_odds: Floats  # (windows, chains): log-likelihood ratios against the prior

    @property
    def weights(self) -> Floats:
        """How much each window counts."""
        return self.speech * (self.speech > _LEAST_SPEECH)

    def __getitem__(self, windows: slice) -> "Opinions":
        return Opinions(*(each[windows] for each in vars(self).values()))

    def __add__(self, other: "Opinions") -> "Opinions":
        return Opinions(*(np.concatenate(pair) for pair in zip(vars(self).values(), vars(other).values(), strict=True)))


@dataclass(frozen=True)
class Verdict:
    chain: Chain
    firsts: list[float]  # for each label, the probability that it came first
    chain_confidence: float
    scores: dict[str, float]
    lead: float  # over the nearest other chain, in standard errors: how little more windows could change it
    heard: int  # the model's own likeliest chain behind `chain`

    @property
    def codec(self) -> str:
        return self.chain[0] if self.chain else PCM

    @property
    def confidence(self) -> float:
        return self.chance_of(self.codec)

    def chance_of(self, first_codec: str) -> float:
        return min(1.0, self.firsts[LABELS.index(first_codec)])


@dataclass(frozen=True)
class Mixture:
    """The two first codecs that best explain a channel together."""

    log_odds: float  # against a single one
    in_major: Floats  # (windows,): the chance that each belongs to the one with more speech


def softmax(logits: Floats) -> Floats:
    raised = np.exp(logits - logits.max(-1, keepdims=True))
    return raised / raised.sum(-1, keepdims=True)


def _one_hot(indices: list[int], width: int) -> Floats:
    return np.eye(width, dtype=np.float32)[indices]


class Chains:
    """A model's classes, gathered by chain. Bit rates are set aside first, since they may change within a call."""

    def __init__(self, classes: tuple[ModelClass, ...]) -> None:
        self.classes = classes
        self.chains = list(dict.fromkeys(each.chain for each in classes if each.is_speech))
        self._is_speech = np.array([each.is_speech for each in classes], np.float32)
        self._members = np.array([[each.chain == chain for chain in self.chains] for each in classes], np.float32)
        prior = np.array([each.prior for each in classes], np.float32) @ self._members
        self.prior = prior / prior.sum()

    def opinions(self, log_probs: Floats) -> Opinions:
        probs = np.exp(np.maximum(log_probs, -60)) * self._is_speech
        speech = probs.sum(1)
        probs /= speech[:, None]
        return Opinions(speech, probs, np.log(probs @ self._members / self.prior + np.exp(_WORST_ODDS)))

    def bitrate(self, opinions: Opinions, weights: Floats, chain: int, strength: float) -> tuple[float | None, float]:
        """The likeliest bit rate of a chain's first codec, and its probability given that codec."""
        rates, members = self._rates[self.chains[chain][:1]]
        probs = opinions.class_probs @ members
        logs = np.log(probs / probs.sum(1, keepdims=True) + np.exp(_WORST_ODDS))
        shares = softmax(strength * (weights @ logs) / weights.sum())
        return rates[shares.argmax()], float(shares.max())

    @cached_property
    def _rates(self) -> dict[Chain, tuple[list[float | None], Floats]]:
        found = {}
        for first in {chain[:1] for chain in self.chains}:
            rates = list(dict.fromkeys(each.bitrate_kbps for each in self.classes if each.chain[:1] == first))
            members = [
                [(each.chain[:1], each.bitrate_kbps) == (first, rate) for rate in rates] for each in self.classes
            ]
            found[first] = rates, np.array(members, np.float32)
        return found


class Judge:
    """Weighs opinions for recordings that end in one way."""

    def __init__(self, chains: Chains, calibration: Calibration, ending: Ending) -> None:
        self.calibration = calibration
        answers, odds, hints = [], [], dict(ending.hints)
        for chain in chains.chains:
            missed = ending.codec is not None and chain[-1:] != (ending.codec,)
            answers.append(tuple(with_last(chain, ending.codec)) if ending.codec else chain)
            odds.append(ending.odds_of_missing_it if missed else hints.get(chain[-1] if chain else PCM, 1))
        self._answers = list(dict.fromkeys(answers))
        self._to_answer = _one_hot([self._answers.index(answer) for answer in answers], len(self._answers))
        self._first = np.array([LABELS.index(answer[0] if answer else PCM) for answer in self._answers])
        self._to_first = _one_hot(self._first.tolist(), len(LABELS))
        self._contains = np.array(
            [[label in (answer or (PCM,)) for label in LABELS] for answer in self._answers], np.float32
        )
        prior = chains.prior * np.array(odds, np.float32)
        self._log_prior = np.log(prior / prior.sum())
        self._chain_to_codec = (prior / prior.sum())[:, None] * (self._to_answer @ self._to_first)
        codec_prior = self._chain_to_codec.sum(0) + 1e-30
        self._chain_to_codec /= codec_prior
        self._log_codec_prior = np.log(codec_prior)
        firsts = [chain[:1] for chain in chains.chains]
        # In a model of one codec against the rest, `unknown` is no stranger.
        self._is_strange = np.array([first == (UNKNOWN,) for first in firsts], np.float32) * (len(set(firsts)) > 2)

    def _pooled(self, odds: Floats, weights: Floats) -> Floats:
        total = float(weights.sum())
        return (weights @ odds) * (self.calibration.strength(total) / max(total, 1e-9))

    def _with_doubt(self, heard: Floats, opinions: Opinions, weights: Floats) -> Floats:
        """A strange codec sounds like the same known one throughout, so the windows' agreement doesn't rule it out.

        `unknown` keeps at least its mean probability in a single window.
        """
        singly = weights @ softmax(self._log_prior + opinions.chain_odds) / max(float(weights.sum()), 1e-9)
        strange = singly * self._is_strange
        return strange + (1 - strange.sum()) * heard

    def verdict(self, opinions: Opinions, weights: Floats) -> Verdict:
        heard = softmax(self._log_prior + self._pooled(opinions.chain_odds, weights))
        answers = heard @ self._to_answer
        best = int((answers * (self._first == (answers @ self._to_first).argmax())).argmax())
        heard_best = int((heard * self._to_answer[:, best]).argmax())
        rival = int((heard * (1 - self._to_answer[:, best])).argmax())
        answers = self._with_doubt(heard, opinions, weights) @ self._to_answer
        return Verdict(
            chain=self._answers[best],
            firsts=(answers @ self._to_first).tolist(),
            chain_confidence=float(answers[best]),
            scores=dict(zip(LABELS, np.minimum(answers @ self._contains, 1).tolist(), strict=True)),
            lead=self._lead(opinions, weights, heard_best, rival),
            heard=heard_best,
        )

    def _lead(self, opinions: Opinions, weights: Floats, chain: int, rival: int) -> float:
        total = float(weights.sum()) + 1e-9
        margins = opinions.chain_odds[:, chain] - opinions.chain_odds[:, rival]
        mean = weights @ margins / total
        variance = (weights @ np.square(margins - mean) + _USUAL_VARIANCE) / total
        head_start = (self._log_prior[chain] - self._log_prior[rival]) / self.calibration.strength(total)
        return float((mean + head_start) / np.sqrt(variance / total))

    def codec_odds(self, opinions: Opinions) -> Floats:
        """(windows, labels): each window's log-likelihood ratio for each first codec."""
        return np.log(np.exp(opinions.chain_odds) @ self._chain_to_codec + np.exp(_WORST_ODDS))

    def mixture(self, opinions: Opinions, weights: Floats) -> Mixture:
        """The codec that most windows point to, with whichever other explains the rest best."""
        odds = self.codec_odds(opinions).T * (self.calibration.scale * weights)
        first = odds[(softmax(odds.T + self._log_codec_prior).T @ weights).argmax()] + _LOG_SHARES
        joint = np.logaddexp(first[:, None], odds + _LOG_SHARES[::-1, None])  # (shares, labels, windows)
        totals = joint.sum(2) + self._log_codec_prior
        share, second = divmod(int(totals.argmax()), len(LABELS))
        in_first = np.exp(first[share] - joint[share, second])
        in_major = in_first if weights @ in_first >= weights.sum() / 2 else 1 - in_first
        return Mixture(float(joint[share, second].sum() - odds.sum(1).max()), in_major)
