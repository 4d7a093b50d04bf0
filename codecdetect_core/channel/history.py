"""Everything that happens to one clip, drawn from its condition before any audio is touched."""

import numpy as np

from codecdetect_core.channel.condition import Condition, FarEnd, Handling
from codecdetect_core.channel.effects import Filter
from codecdetect_core.codecs.choice import pick
from codecdetect_core.codecs.encoders import decoded_rate
from codecdetect_core.codecs.table import CODECS, Coding
from codecdetect_core.labels import PCM, UNKNOWN, visible_chain
from codecdetect_core.settings import Settings


class Handled(Settings):
    """What was done to the audio after one codec, or after none."""

    sample_rate: int
    gain_db: float = 0.0
    shift_samples: float = 0.0
    filter: Filter | None = None
    loss_rate: float = 0.0
    hiss_snr_db: float | None = None


class History(Settings):
    seed: int  # for the waveforms of the room, the noise and the lost packets
    instead_of_speech: str | None
    speed: float
    rt60_s: float | None
    noise: str | None
    snr_db: float | None
    filter: Filter | None
    level_db: float
    clipping_db: float | None  # above the active level
    sample_rate: int  # that the first codec is fed
    codings: list[Coding]
    handled: list[Handled]  # one after each coding; a single one when there is none
    far_end: "History | None" = None  # joins after the first coding

    @property
    def chain(self) -> list[str]:
        return visible_chain([CODECS[coding.codec].label for coding in self.codings])

    @property
    def bitrate_kbps(self) -> float | None:
        """Of the chain's first codec, where the audio can show it."""
        chain = self.chain
        if not chain or chain[0] == UNKNOWN or CODECS[chain[0]].variable_rate:
            return None
        return next(coding.bitrate_kbps for coding in self.codings if coding.codec == chain[0])


def _draw_filter(sample_rate: int, rng: np.random.Generator, *, source: bool) -> Filter:
    """Band edges as varied as real ones. With a single edge, a model learns the resampler and not the codecs."""
    nyquist = min(sample_rate, 16000) / 2
    kind = rng.random()
    lowpass_hz = None
    if kind < 0.45:
        lowpass_hz = nyquist * rng.uniform(0.82, 1.0)
    elif kind < 0.52 and source and nyquist > 4000:
        lowpass_hz = rng.uniform(3400, 4000)
    elif kind < 0.57:
        lowpass_hz = nyquist * rng.uniform(0.7, 0.85)
    ripple = rng.normal(0, rng.uniform(0, 5 if source else 2), 7) + np.linspace(-1, 1, 7) * rng.normal(
        0, 4 if source else 1
    )
    return Filter(
        highpass_hz=round(np.exp(rng.uniform(np.log(25), np.log(350)))) if rng.random() < 0.55 else 0,
        highpass_order=pick((1, 2, 2, 4, 6), rng),
        lowpass_hz=lowpass_hz and round(lowpass_hz),
        lowpass_width_hz=round(np.exp(rng.uniform(np.log(60), np.log(900)))),
        ripple_db=tuple(ripple.round(1)),
        air_db=round(rng.uniform(-16, 0)) if source and sample_rate > 16000 and kind > 0.4 else None,
    )


def _draw_resampler(sample_rate: int, rng: np.random.Generator) -> Filter:
    """Most resamplers are far gentler than soxr, and some are poor."""
    nyquist = sample_rate / 2
    return Filter(
        lowpass_hz=round(nyquist * rng.uniform(0.9, 1.01)),
        lowpass_width_hz=round(nyquist * rng.uniform(0.03, 0.3)),
        stopband_db=pick((-120, -120, -90, -70, -55, -40), rng),
    )


def _draw_handling(handling: Handling, sample_rate: int, next_rate: int | None, rng: np.random.Generator) -> Handled:
    gain, shift, filtered, loss, hiss, resample = rng.random(6)
    to_rate = next_rate or (pick(handling.sample_rate, rng) if resample < handling.resample else sample_rate)
    shape = None
    if filtered < handling.filter:
        shape = _draw_filter(min(sample_rate, to_rate), rng, source=False)
    elif to_rate != sample_rate and rng.random() < 0.6:
        shape = _draw_resampler(min(sample_rate, to_rate), rng)
    return Handled(
        sample_rate=to_rate,
        gain_db=rng.uniform(*handling.gain_db) if gain < handling.gain else 0,
        shift_samples=rng.random() if shift < handling.shift else 0,
        filter=shape,
        loss_rate=rng.uniform(*handling.loss_rate) if loss < handling.packet_loss else 0,
        hiss_snr_db=rng.uniform(*handling.hiss_snr_db) if hiss < handling.hiss else None,
    )


def _draw_far_end(far_end: FarEnd, level_db: float, sample_rate: int, rng: np.random.Generator) -> History:
    line = Condition(
        name="",
        instead_of_speech=far_end.kinds,
        filter=0.8,
        level_db=(level_db - far_end.snr_db[1], level_db - far_end.snr_db[0]),
        chain=[far_end.codecs],
        after=Handling(resample=1, sample_rate=[sample_rate]),
    )
    return draw_history(line, rng)


def draw_history(condition: Condition, rng: np.random.Generator) -> History:
    codings = [choice.draw(rng) for choice in condition.draw_chain(rng) if choice.codec != PCM]
    sample_rate = codings[0].sample_rate if codings else pick(condition.pcm_rate, rng)
    rates = [decoded_rate(coding) for coding in codings] or [sample_rate]
    handled = [
        _draw_handling(condition.between, rate, following.sample_rate, rng)
        for rate, following in zip(rates, codings[1:], strict=False)
    ]
    handled.append(_draw_handling(condition.after, rates[-1], None, rng))
    shape = _draw_filter(sample_rate, rng, source=True) if rng.random() < condition.filter else None
    if condition.band_hz:
        shape = Filter(highpass_hz=condition.band_hz[0], highpass_order=4, lowpass_hz=condition.band_hz[1])
    noise = condition.noise if condition.noise and rng.random() < condition.noise.share else None
    history = History(
        seed=int(rng.integers(2**31)),
        instead_of_speech=pick(condition.instead_of_speech, rng) if condition.instead_of_speech else None,
        speed=rng.uniform(*condition.speed),
        rt60_s=rng.uniform(*condition.rt60_s) if rng.random() < condition.reverb else None,
        noise=pick(noise.kinds, rng) if noise else None,
        snr_db=pick(noise.snr_db, rng) if noise else None,
        filter=shape,
        level_db=rng.uniform(*condition.level_db),
        clipping_db=rng.uniform(3, 12) if rng.random() < condition.clipping else None,
        sample_rate=sample_rate,
        codings=codings,
        handled=handled,
    )
    if condition.far_end and rng.random() < condition.far_end.share:
        far_end = _draw_far_end(condition.far_end, history.level_db, handled[0].sample_rate, rng)
        return history.model_copy(update={"far_end": far_end})
    return history
