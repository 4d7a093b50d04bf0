"""The per-frame features of Sharma et al. 2012, section 2.1. The paper only names them: see docs/papers.md."""

import functools

import numpy as np
import scipy.fft
import scipy.ndimage
import scipy.signal

from codecdetect_core.features import framewise, linear_prediction, pefac
from codecdetect_core.features.papers import RATE, SHARMA_FRAME, SHARMA_STATIC
from codecdetect_core.features.speech_spectrum import ltass_db

ORDER = 10
FFT_SIZE = 256
_HZ = np.fft.rfftfreq(FFT_SIZE, 1 / RATE)
_CHANNEL_BINS = (_HZ >= 100) & (_HZ <= 3900)
_FRAMES_PER_S = RATE // SHARMA_FRAME
_POWER_FLOOR = 1e-12  # far below 16-bit rounding noise

# What each third-octave band adds to intelligibility, from ANSI S3.5-1997.
_IMPORTANCE = {
    160: 0.0083, 200: 0.0095, 250: 0.0150, 315: 0.0289, 400: 0.0440, 500: 0.0578, 630: 0.0653, 800: 0.0711,
    1000: 0.0818, 1250: 0.0844, 1600: 0.0882, 2000: 0.0898, 2500: 0.0868, 3150: 0.0844,
}  # fmt: skip


def sharma_features(samples: np.ndarray) -> np.ndarray:
    """(ceil(n / 160), 84) values for float32 samples at 8 kHz, in the order of `SHARMA_COLUMNS`."""
    frames = framewise.frame(samples, size=SHARMA_FRAME, hop=SHARMA_FRAME, centre=0).copy()
    windowed = frames * framewise.hann(SHARMA_FRAME)
    lpc, error = linear_prediction.levinson(linear_prediction.autocorrelation(windowed, ORDER + 1))
    spectra = framewise.magnitudes(frames, size=FFT_SIZE)
    power = np.maximum(spectra * spectra, _POWER_FLOOR)
    envelope = framewise.hilbert_envelope(frames)
    cepstrum = framewise.mfcc(spectra, size=FFT_SIZE, sample_rate=RATE)[:, :13]
    static = np.column_stack(
        [
            lpc,
            error / SHARMA_FRAME,
            describe_spectra(lpc_spectra(lpc), _HZ),
            framewise.rms(frames) ** 2,
            framewise.zero_crossing_rate(frames),
            envelope.var(1),
            np.ptp(envelope, axis=1),
            importance_weighted_snr(power),
            1 / pefac.pitch_hz(samples, hop=SHARMA_FRAME),
            describe_spectra(blind_channel(power), _HZ[_CHANNEL_BINS]),
            cepstrum,
        ]
    )
    changing = np.delete(static, SHARMA_STATIC.index("lpc_dynamics"), axis=1)
    return np.hstack([static, rate_of_change(changing), rate_of_change(rate_of_change(cepstrum))])


def rate_of_change(values: np.ndarray) -> np.ndarray:
    """The first difference along time; 0 for the first frame."""
    return np.diff(values, axis=0, prepend=values[:1])


def lpc_spectra(lpc: np.ndarray) -> np.ndarray:
    """The power response of 1 / A(z): (frames, 129)."""
    inverse = np.abs(scipy.fft.rfft(np.column_stack([np.ones(len(lpc)), lpc]), FFT_SIZE))
    return np.maximum(inverse, framewise.FLOOR) ** -2


def describe_spectra(power: np.ndarray, hz: np.ndarray) -> np.ndarray:
    """Flatness, dynamics (the mean squared change in dB) and the magnitudes' centroid in radians: (frames, 3)."""
    dynamics = (rate_of_change(10 * np.log10(power)) ** 2).mean(1)
    magnitude = np.sqrt(power)
    centroid = magnitude @ (2 * np.pi / RATE * hz) / magnitude.sum(1)
    return np.column_stack([framewise.flatness(power), dynamics, centroid])


def blind_channel(power: np.ndarray) -> np.ndarray:
    """Each frame's power over that of average speech, from 100 to 3900 Hz, with its unknowable gain taken out."""
    deviation_db = 10 * np.log10(power[:, _CHANNEL_BINS]) - ltass_db(_HZ[_CHANNEL_BINS])
    return 10 ** ((deviation_db - deviation_db.mean(1, keepdims=True)) / 10)


def importance_weighted_snr(power: np.ndarray) -> np.ndarray:
    """iSNR in dB, from −15 up. A band's noise is the least of its smoothed power within 1.5 s."""
    bands = power @ _third_octaves()
    memory = np.exp(-1 / (0.1 * _FRAMES_PER_S))
    smoothed, _ = scipy.signal.lfilter([1 - memory], [1, -memory], bands, axis=0, zi=memory * bands[:5].mean(0)[None])
    noise = 1.5 * scipy.ndimage.minimum_filter1d(smoothed, round(1.5 * _FRAMES_PER_S), axis=0)  # a minimum runs low
    snr_db = 10 * np.log10(np.maximum(bands / noise - 1, 10**-1.5))
    return np.average(snr_db, axis=1, weights=list(_IMPORTANCE.values()))


@functools.cache
def _third_octaves() -> np.ndarray:
    """The share of each bin that lies in each band: (bins, bands)."""
    centres, step = np.array(list(_IMPORTANCE)), _HZ[1]
    top = np.minimum(_HZ[:, None] + step / 2, centres * 2 ** (1 / 6))
    bottom = np.maximum(_HZ[:, None] - step / 2, centres * 2 ** (-1 / 6))
    return np.maximum(top - bottom, 0) / step
