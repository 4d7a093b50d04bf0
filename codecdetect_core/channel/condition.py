"""A condition says what may happen to a clip; a history is what did."""

from typing import Annotated, Any, Self

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from codecdetect_core.codecs.choice import CodecChoice, OneOrMore, Share
from codecdetect_core.settings import Settings


def _pair(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else (value, value)


def _ascending(pair: tuple[float, float]) -> tuple[float, float]:
    return min(pair), max(pair)


# One number, or two to draw evenly between.
Range = Annotated[tuple[float, float], BeforeValidator(_pair), AfterValidator(_ascending)]
SampleRate = Annotated[int, Field(ge=8000, le=96000)]


class Noise(Settings):
    """Kinds are those of the recipe's noise manifest, or synthesised ones such as `hum` and `hiss`."""

    kinds: OneOrMore[str] = Field(min_length=1)
    snr_db: OneOrMore[float] = Field(min_length=1)
    share: Share = 1.0


class Handling(Settings):
    """What gateways and recorders do to decoded speech. Each share is the chance of one thing."""

    gain: Share = 0.0
    gain_db: Range = (-12, 8)
    shift: Share = 0.0  # by a fraction of a sample, off the codec's grid
    filter: Share = 0.0
    packet_loss: Share = 0.0
    loss_rate: Range = (0.01, 0.1)
    hiss: Share = 0.0
    hiss_snr_db: Range = (30, 60)
    resample: Share = 0.0
    sample_rate: OneOrMore[SampleRate] = Field([16000], min_length=1)


class FarEnd(Settings):
    """The other party's idle line, which lies beneath the speech when a recorder mixes both into one channel."""

    kinds: OneOrMore[str] = Field(min_length=1)
    codecs: OneOrMore[CodecChoice] = Field(min_length=1)
    snr_db: Range = (20, 50)
    share: Share = 1.0


class Condition(Settings):
    """docs/training.md describes each key."""

    name: str
    copies: float = Field(1.0, gt=0)
    clip_s: float | None = Field(None, ge=0.5, le=60)
    splits: OneOrMore[str] = []  # noqa: RUF012
    instead_of_speech: OneOrMore[str] = []  # noqa: RUF012
    speed: Range = (1, 1)
    reverb: Share = 0.0
    rt60_s: Range = (0.1, 0.7)
    noise: Noise | None = None
    filter: Share = 0.0
    band_hz: tuple[float, float] | None = None
    level_db: Range = (-26, -26)
    clipping: Share = 0.0
    chain: list[Annotated[OneOrMore[CodecChoice], Field(min_length=1)]] = []  # noqa: RUF012
    pcm_rate: OneOrMore[SampleRate] = Field([8000], min_length=1)
    far_end: FarEnd | None = None
    between: Handling = Handling()
    after: Handling = Handling()

    @model_validator(mode="after")
    def _sane(self) -> Self:
        if not 0.5 <= self.speed[0] <= self.speed[1] <= 2:
            raise ValueError("speed must lie between 0.5 and 2")
        if self.rt60_s[0] < 0.01:
            raise ValueError("rt60_s must be at least 0.01")
        return self

    def codec_names(self) -> set[str]:
        return {choice.codec for step in (*self.chain, self.far_end.codecs if self.far_end else ()) for choice in step}

    def sound_kinds(self) -> set[str]:
        return {*self.instead_of_speech, *(kind for each in (self.noise, self.far_end) if each for kind in each.kinds)}

    def draw_chain(self, rng: np.random.Generator) -> list[CodecChoice]:
        weights = [np.array([choice.weight for choice in step]) for step in self.chain]
        return [step[rng.choice(len(step), p=w / w.sum())] for step, w in zip(self.chain, weights, strict=True)]
