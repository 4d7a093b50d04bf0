"""The single degradations. Each is a pure function of its arguments."""

import numpy as np
import scipy.fft
from scipy.signal import fftconvolve

from codecdetect_core.codecs.trips import Samples
from codecdetect_core.settings import Settings


class Filter(Settings):
    """A microphone's or a line's response."""

    highpass_hz: float = 0.0
    highpass_order: int = 2
    lowpass_hz: float | None = None
    lowpass_width_hz: float = 200.0
    stopband_db: float = -120.0
    ripple_db: tuple[float, ...] = ()  # gains at points spread evenly over the square root of frequency, to 8 kHz
    air_db: float | None = None  # level of a made-up band above the source's own, so that encoders spend bits there

    def response(self, hz: Samples) -> np.ndarray:
        gain = np.ones(len(hz), np.complex64)
        if self.highpass_hz:
            # Butterworth, with its phase: a codec's own high-pass filter must not stand out for having one.
            s = (1j * hz / self.highpass_hz).astype(np.complex64)
            for k in range(self.highpass_order):
                gain *= s / (s - np.complex64(np.exp(1j * np.pi * (0.5 + (k + 0.5) / self.highpass_order))))
        if self.lowpass_hz:
            beyond = np.clip((hz - self.lowpass_hz) * (10 / self.lowpass_width_hz), -20, 20)
            gain *= 1 / (1 + np.exp(beyond)) + 10 ** (self.stopband_db / 20)
        if self.ripple_db:
            points = np.linspace(0, np.sqrt(8000), len(self.ripple_db))
            gain *= np.interp(np.sqrt(hz), points, 10 ** (np.array(self.ripple_db) / 20))
        return gain


def refilter(samples: Samples, sample_rate: int, to_rate: int, shape: Filter, *, delay_s: float = 0.0) -> Samples:
    """Filters, delays and resamples in one step. Without a low-pass filter, the band stays full to its very edge."""
    step = sample_rate // np.gcd(sample_rate, to_rate)
    padded = step * scipy.fft.next_fast_len(-(-(len(samples) + 256) // step), real=True)
    padded_out = padded * to_rate // sample_rate
    source = scipy.fft.rfft(samples, padded, norm="forward")
    edge = min(padded, padded_out) // 2
    # A low-pass filter lets some of the octave past the edge through: images going up, aliases going down.
    reach = 2 * edge if shape.lowpass_hz and to_rate != sample_rate else edge + 1
    band = np.concatenate([source, source[-2:0:-1].conj()])[:reach]
    hz = np.arange(len(band), dtype=np.float32) * np.float32(sample_rate / padded)
    band = band * shape.response(hz)
    if delay_s:
        band *= np.exp(np.complex64(-2j * np.pi * delay_s) * hz)
    spectrum = np.zeros(padded_out // 2 + 1, np.complex64)
    spectrum[: len(band)] = band[: len(spectrum)]
    if to_rate < sample_rate:
        aliases = band[edge + 1 :].conj()
        spectrum[edge - len(aliases) : edge] += aliases[::-1]
    elif to_rate > sample_rate and shape.air_db is not None:
        octaves_up = np.log2(np.arange(edge, len(spectrum), dtype=np.float32) / edge)
        top = np.resize(band[edge // 2 : edge * 7 // 8], len(octaves_up))
        spectrum[edge:] += top * 10 ** ((shape.air_db - 14 * octaves_up) / 20)
    return scipy.fft.irfft(spectrum, padded_out, norm="forward")[: round(len(samples) * to_rate / sample_rate)]


def reverberate(samples: Samples, sample_rate: int, rt60_s: float, rng: np.random.Generator) -> Samples:
    """The direct sound, then a diffuse tail that is 0 to 15 dB weaker."""
    seconds = np.arange(round(rt60_s * sample_rate), dtype=np.float32) / sample_rate
    response = rng.standard_normal(len(seconds), np.float32) * 10 ** (-3 * seconds / rt60_s) * (seconds > 0.003)
    response *= 10 ** (-rng.uniform(0, 15) / 20) / (np.linalg.norm(response) + 1e-9)
    response[0] = 1
    return fftconvolve(samples, response)[: len(samples)]


def lose_packets(samples: Samples, sample_rate: int, share: float, rng: np.random.Generator) -> Samples:
    """Drops 20 ms packets in short bursts. The receiver leaves silence, or repeats the last pitch period."""
    samples = samples.copy()
    packet, shortest, longest = sample_rate // 50, sample_rate // 400, sample_rate // 66
    conceals = rng.random() < 0.7
    for start in packet * (2 + np.flatnonzero(rng.random(max(0, len(samples) // packet - 2)) < share / 1.5)):
        gap = samples[start : start + packet * rng.geometric(1 / 1.5)]
        match = np.correlate(samples[start - packet - longest : start - shortest], samples[start - packet : start])
        period = samples[start - longest + match.argmax() : start]
        gap[:] = conceals * np.resize(period, len(gap)) * np.maximum(0, 1 - np.arange(len(gap)) / (3 * packet))
    return samples
