"""Synthesised sounds of a telephone line that are not speech."""

from collections.abc import Callable

import numpy as np
import scipy.fft

from codecdetect_core.codecs.choice import pick
from codecdetect_core.codecs.trips import Samples

RATE = 16000
Generator = np.random.Generator

_RINGING_HZ = ((440, 480), (425,), (400, 450), (350, 440), (480, 620), (400,), (1000,), (1100,), (2100,), (400, 425))
_DTMF_LOW_HZ, _DTMF_HIGH_HZ = (697, 770, 852, 941), (1209, 1336, 1477, 1633)


def _tone(frequencies: tuple[float, ...], length: int) -> np.ndarray:
    return np.sin(np.outer(frequencies, np.arange(length) * 2 * np.pi / RATE)).sum(0)


def _bursts(length: int, on_s: float, off_s: float, frequencies: Callable[[], tuple[float, ...]]) -> np.ndarray:
    sound = np.zeros(length)
    for start in range(0, length, round((on_s + off_s) * RATE)):
        burst = sound[start : start + round(on_s * RATE)]
        burst[:] = _tone(frequencies(), len(burst))
    return sound


def ringing(length: int, rng: Generator) -> np.ndarray:
    """Ringing, dial and busy tones, beeps, and a fax's calling and answer tones."""
    frequencies = pick(_RINGING_HZ, rng) if rng.random() < 0.7 else (rng.uniform(200, 3000),)
    return _bursts(length, pick((0.25, 0.4, 0.5, 1, 2), rng), pick((0.2, 0.25, 0.5, 1), rng), lambda: frequencies)


def dtmf(length: int, rng: Generator) -> np.ndarray:
    on_s, off_s = rng.uniform(0.04, 0.3, 2)
    return _bursts(length, on_s, off_s, lambda: (pick(_DTMF_LOW_HZ, rng), pick(_DTMF_HIGH_HZ, rng)))


def fax(length: int, rng: Generator) -> np.ndarray:
    """The V.21 handshake, or the phase-modulated page after it."""
    baud = pick((300, 300, 1200, 1600, 2400), rng)
    symbol = np.arange(length) * baud // RATE
    if baud == 300:
        return np.sin(2 * np.pi / RATE * np.cumsum(rng.choice([1650, 1850], symbol[-1] + 1)[symbol]))
    points = np.exp(0.25j * np.pi * rng.integers(8, size=symbol[-1] + 1))
    shaped = np.convolve(points[symbol], np.hanning(RATE // baud + 2), "same")
    return (shaped * np.exp(2j * np.pi * 1800 / RATE * np.arange(length))).real


def hum(length: int, rng: Generator) -> np.ndarray:
    mains_hz = pick((50, 60), rng) * rng.uniform(0.995, 1.005)
    harmonics = np.arange(1, rng.integers(4, 50))
    strengths = rng.uniform(0.1, 1, len(harmonics)) * harmonics ** -rng.uniform(0.3, 2)
    phase = np.arange(1024) / 1024
    cycle = strengths @ np.sin(2 * np.pi * (np.outer(harmonics, phase) + rng.random((len(harmonics), 1))))
    return np.interp(np.arange(length) * mains_hz / RATE % 1, phase, cycle, period=1)


def hiss(length: int, rng: Generator) -> np.ndarray:
    """Steady noise, from white to brown."""
    spectrum = scipy.fft.rfft(rng.standard_normal(length, np.float32))
    hz = scipy.fft.rfftfreq(length, 1 / RATE)
    return scipy.fft.irfft(spectrum * (hz + rng.uniform(20, 300)) ** -rng.uniform(0, 1.2), length)


def melody(length: int, rng: Generator) -> np.ndarray:
    """Hold music: a few voices of held or plucked notes, sometimes with drums."""
    music = np.zeros(length, np.float32)
    beat, key = round(rng.uniform(0.12, 0.4) * RATE), rng.uniform(36, 52)
    for _ in range(rng.integers(1, 5)):
        harmonics = np.arange(1, rng.integers(2, 9), dtype=np.float32)
        timbre = (rng.random(len(harmonics)) * harmonics ** -rng.uniform(0.3, 2)).astype(np.float32)
        decay, octave, step = pick((0.3, 1.0, 3.0, 8.0), rng), 12 * int(rng.integers(4)), beat * pick((1, 2, 4), rng)
        for start in range(0, length, step):
            note = music[start : start + step * 3 // 2]
            seconds = np.arange(len(note), dtype=np.float32) / RATE
            hz = 440 * 2 ** ((key + octave + pick((0, 2, 4, 5, 7, 9, 11), rng) - 69) / 12)
            envelope = np.exp(-decay * seconds) * np.minimum(1, np.minimum(seconds * 150, seconds[::-1] * 30))
            audible = timbre * (harmonics * hz < RATE / 2)
            note += envelope * (audible @ np.sin(np.outer(harmonics, 2 * np.pi * hz * seconds)))
    if rng.random() < 0.5:
        drums = hiss(length, rng) * np.exp(-rng.uniform(15, 60) * (np.arange(length) % (2 * beat)) / RATE)
        music += drums * rng.uniform(0.1, 0.8) * music.std() / drums.std()
    return music


SOUNDS = {sound.__name__: sound for sound in (ringing, dtmf, fax, hum, hiss, melody)}


def synthesise(kind: str, length: int, rng: Generator) -> Samples:
    """`length` samples at `RATE`, at -26 dB."""
    sound = SOUNDS[kind](length, rng)
    return (sound * 0.05 / (sound.std() + 1e-12)).astype(np.float32)
