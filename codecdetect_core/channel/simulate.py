"""Plays histories out on audio."""

from collections.abc import Mapping, Sequence

import numpy as np

from codecdetect_core.channel import sounds
from codecdetect_core.channel.effects import Filter, lose_packets, refilter, reverberate
from codecdetect_core.channel.history import Handled, History
from codecdetect_core.channel.level import active_level_db
from codecdetect_core.codecs.choice import pick
from codecdetect_core.codecs.encoders import decoded_rate
from codecdetect_core.codecs.trips import Samples, fit_length, resample, round_trips

# kind: recordings at sounds.RATE
NoiseBank = Mapping[str, Sequence[Samples]]
# Up to this much silence goes before each codec and is cut off after it, so that frames start anywhere in a clip.
_FRAME_OFFSET_S = 0.08


def _sound(kind: str, length: int, sample_rate: int, bank: NoiseBank, rng: np.random.Generator) -> Samples:
    # Recordings are few, so each is heard at many speeds.
    rate = sounds.RATE * rng.uniform(0.8, 1.25) if kind in bank else sounds.RATE
    needed = int(length * rate / sample_rate) + 2
    if kind in bank:
        recording = pick(bank[kind], rng)
        sound = recording.take(rng.integers(len(recording)) + np.arange(needed), mode="wrap")
    else:
        sound = sounds.synthesise(kind, needed, rng)
    return fit_length(resample(sound, rate, sample_rate), length)


def _rms(samples: Samples) -> float:
    return float(np.sqrt(np.square(samples).mean())) + 1e-12


def _active_rms(samples: Samples, sample_rate: int) -> float:
    level_db = active_level_db(samples, sample_rate)
    return _rms(samples) if level_db is None else 10 ** (level_db / 20)


def _before_coding(speech: Samples, rate: int, history: History, bank: NoiseBank, rng: np.random.Generator) -> Samples:
    if history.instead_of_speech:
        length, rate = len(speech) * sounds.RATE // rate, sounds.RATE
        speech = _sound(history.instead_of_speech, length, rate, bank, rng)
    if history.speed != 1:
        # Room for faster speech to reach higher.
        speech, rate = resample(speech, rate * history.speed, max(rate, sounds.RATE)), max(rate, sounds.RATE)
    if history.rt60_s:
        speech = reverberate(speech, rate, history.rt60_s, rng)
    if history.noise and history.snr_db is not None:
        noise = _sound(history.noise, len(speech), rate, bank, rng)
        speech = speech + noise * (_active_rms(speech, rate) / _rms(noise) * 10 ** (-history.snr_db / 20))
    if history.filter:
        speech = refilter(speech, rate, history.sample_rate, history.filter)
    else:
        speech = resample(speech, rate, history.sample_rate)
    level = 10 ** (history.level_db / 20)
    speech = speech * (level / _active_rms(speech, history.sample_rate))
    limit = 1.0 if history.clipping_db is None else min(1.0, level * 10 ** (history.clipping_db / 20))
    return np.clip(speech, -limit, limit)


def _handle(audio: Samples, rate: int, handled: Handled, rng: np.random.Generator) -> Samples:
    if handled.loss_rate:
        audio = lose_packets(audio, rate, handled.loss_rate, rng)
    if handled.filter or handled.shift_samples:
        delay_s = handled.shift_samples / min(rate, handled.sample_rate)
        to_rate = handled.sample_rate if handled.filter else rate
        audio, rate = refilter(audio, rate, to_rate, handled.filter or Filter(), delay_s=delay_s), to_rate
    audio = resample(audio, rate, handled.sample_rate)
    if handled.hiss_snr_db is not None:
        audio = audio + rng.standard_normal(len(audio), np.float32) * (_rms(audio) * 10 ** (-handled.hiss_snr_db / 20))
    return audio * 10 ** (handled.gain_db / 20)


def simulate(sources: Sequence[tuple[Samples, int]], histories: Sequence[History], bank: NoiseBank) -> list[Samples]:
    """Each (speech, sample rate) after its history, at `history.handled[-1].sample_rate`."""
    rngs = [np.random.default_rng(history.seed) for history in histories]
    clips = [
        _before_coding(speech, rate, history, bank, rng)
        for (speech, rate), history, rng in zip(sources, histories, rngs, strict=True)
    ]
    mixed = {index: history.far_end for index, history in enumerate(histories) if history.far_end}
    lines = simulate([sources[index] for index in mixed], list(mixed.values()), bank) if mixed else []
    far_ends = dict(zip(mixed, lines, strict=True))

    def hand_on(index: int, step: int, audio: Samples, rate: int) -> None:
        clips[index] = _handle(audio, rate, histories[index].handled[step], rngs[index])
        if index in far_ends:
            clips[index] = clips[index] + fit_length(far_ends.pop(index), len(clips[index]))

    for index, history in enumerate(histories):
        if not history.codings:
            hand_on(index, 0, clips[index], history.sample_rate)
    for step in range(max((len(history.codings) for history in histories), default=0)):
        going = [index for index, history in enumerate(histories) if step < len(history.codings)]
        codings = [histories[index].codings[step] for index in going]
        offsets = [
            round(rngs[i].uniform(0, _FRAME_OFFSET_S) * c.sample_rate) for i, c in zip(going, codings, strict=True)
        ]
        padded = [np.pad(clips[index], (offset, 0)) for index, offset in zip(going, offsets, strict=True)]
        for index, coding, offset, decoded in zip(going, codings, offsets, round_trips(padded, codings), strict=True):
            rate = decoded_rate(coding)
            hand_on(index, step, decoded[offset * rate // coding.sample_rate :], rate)
    return clips
