"""From what a user asks of a codec to one complete `Coding`."""

from collections.abc import Sequence
from typing import Annotated, Any, Self, TypeVar

import numpy as np
from pydantic import BeforeValidator, Field, field_validator, model_validator

from codecdetect_core.codecs.table import CODECS, Coding, parse_codec_name
from codecdetect_core.errors import CodecDetectError
from codecdetect_core.labels import PCM
from codecdetect_core.settings import Settings

T = TypeVar("T")


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


OneOrMore = Annotated[list[T], BeforeValidator(_listed)]
Share = Annotated[float, Field(ge=0, le=1)]


def pick(choices: Sequence[T], rng: np.random.Generator | None) -> T:
    """One at random, or the first when there is no generator."""
    return choices[0] if rng is None else choices[int(rng.integers(len(choices)))]


class CodecChoice(Settings):
    """A codec and the settings to draw from. What is left out is drawn from the table."""

    codec: str
    bitrate_kbps: OneOrMore[Annotated[float, Field(gt=0)]] = []  # noqa: RUF012
    sample_rate: OneOrMore[int] = []  # noqa: RUF012
    encoder: OneOrMore[str] = []  # noqa: RUF012
    dtx: Share = 0.0
    weight: float = Field(1.0, gt=0)

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        return {"codec": value} if isinstance(value, str) else value

    @field_validator("codec")
    @classmethod
    def _known(cls, spelling: str) -> str:
        try:
            name = parse_codec_name(spelling)
        except CodecDetectError as error:
            raise ValueError(str(error)) from None
        if name != PCM and name not in CODECS:
            raise ValueError(f"nothing encodes {name!r}; name one of {', '.join(CODECS)}")
        return name

    @model_validator(mode="after")
    def _possible(self) -> Self:
        if self.codec == PCM:
            return self
        codec = CODECS[self.codec]
        modes = self.modes()
        if set(self.sample_rate) - {rate for rate, _ in modes} or set(self.bitrate_kbps) - {kbps for _, kbps in modes}:
            offered = "; ".join(
                f"{', '.join(f'{kbps:g}' for kbps in sorted(set(rates)))} kbit/s at {rate} Hz"
                for rate, rates in codec.modes.items()
            )
            raise ValueError(f"{self.codec} has no such rate. It offers {offered}")
        if set(self.encoder) - set(codec.encoders):
            raise ValueError(f"the encoders of {self.codec} are {', '.join(codec.encoders)}")
        if self.dtx and codec.dtx_arguments is None:
            raise ValueError(f"the {self.codec} encoder has no DTX")
        return self

    def modes(self) -> list[tuple[int, float]]:
        codec = CODECS[self.codec]
        return [
            (rate, kbps)
            for rate, rates in codec.modes.items()
            for kbps in (self.bitrate_kbps if codec.variable_rate and self.bitrate_kbps else rates)
            if rate in (self.sample_rate or [rate]) and kbps in (self.bitrate_kbps or [kbps])
        ]

    def draw(self, rng: np.random.Generator | None = None) -> Coding:
        """Settings at random, or the usual ones when there is no generator. Not for `pcm`."""
        codec = CODECS[self.codec]
        sample_rate, bitrate_kbps = pick(self.modes(), rng)
        dtx = self.dtx > (0.5 if rng is None else rng.random())
        return Coding(
            codec=self.codec,
            sample_rate=sample_rate,
            bitrate_kbps=bitrate_kbps,
            encoder=pick(self.encoder or codec.encoders, rng),
            decoder=(dtx and codec.dtx_decoder) or pick(codec.decoders, rng),
            dtx=dtx,
            options={name: pick(values, rng) for name, values in codec.options.items()},
        )
