"""Measures of single frames that both papers use. Frames are rows: (frames, samples) in, (frames, ...) out."""

import functools

import numba
import numpy as np
import scipy.fft
from numpy.lib.stride_tricks import sliding_window_view

# Sums may be reordered, which lets loops use vector instructions; NaN and infinity keep their meaning.
kernel = numba.njit(cache=True, nogil=True, fastmath={"reassoc", "contract"}, error_model="numpy")

FLOOR = 1e-10  # of a magnitude under a logarithm
_SILENCE_DB = 35  # below the loud frames


def frame(samples: np.ndarray, *, size: int, hop: int, centre: int) -> np.ndarray:
    """A view of ceil(n / hop) frames, zero-padded, in which frame t has sample t × hop at index `centre`."""
    count = -(-len(samples) // hop)
    padded = np.zeros(centre + max(len(samples), (count - 1) * hop + size), samples.dtype)
    padded[centre : centre + len(samples)] = samples
    return sliding_window_view(padded, size)[::hop][:count]


@functools.cache
def hann(size: int) -> np.ndarray:
    """The periodic Hann window."""
    return np.hanning(size + 1)[:-1].astype(np.float32)


def magnitudes(frames: np.ndarray, *, size: int | None = None) -> np.ndarray:
    """The unscaled magnitude spectrum of Hann-windowed frames."""
    return np.abs(scipy.fft.rfft(frames * hann(frames.shape[1]), size))


def rms(frames: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ij,ij->i", frames, frames) / frames.shape[1])


@kernel
def zero_crossing_rate(frames: np.ndarray) -> np.ndarray:
    """Sign changes per sample. Zeros are skipped: (+, 0, −) crosses once, (+, 0, +) never."""
    rates = np.empty(len(frames), np.float32)
    for t in range(len(frames)):
        crossings = last = 0
        for value in frames[t]:
            sign = (value > 0) - (value < 0)
            crossings += sign * last < 0
            last = sign if sign else last
        rates[t] = crossings / frames.shape[1]
    return rates


def hilbert_envelope(frames: np.ndarray) -> np.ndarray:
    """The magnitude of each frame's analytic signal."""
    spectrum = scipy.fft.rfft(frames)
    spectrum *= -1j  # the inverse transform drops what this leaves at 0 Hz and Nyquist, as it should
    power = scipy.fft.irfft(spectrum, frames.shape[1], overwrite_x=True)
    power *= power
    power += frames * frames
    return np.sqrt(power, out=power)


def flatness(spectra: np.ndarray) -> np.ndarray:
    """The geometric mean over the arithmetic mean."""
    floored = np.maximum(spectra, FLOOR)
    average = np.full(spectra.shape[1], 1 / spectra.shape[1], spectra.dtype)
    arithmetic = floored @ average
    return np.exp(np.log(floored, out=floored) @ average) / arithmetic


def variation(spectra: np.ndarray) -> np.ndarray:
    """The cosine distance from the frame before; 0 for the first frame and beside a silent one."""
    norms = np.sqrt(np.einsum("ij,ij->i", spectra, spectra))
    scale = norms[1:] * norms[:-1]
    cosine = np.ones_like(norms)
    np.divide(np.einsum("ij,ij->i", spectra[1:], spectra[:-1]), scale, out=cosine[1:], where=scale > 0)
    return 1 - cosine


@kernel
def shape_statistics(weights: np.ndarray) -> np.ndarray:
    """Centroid, spread, skewness and excess kurtosis of the index under each row's weights: (frames, 4).

    The kurtosis is the textbook's. Yaafe, which the thesis used, drops a factor from one of its terms.
    """
    shapes = np.zeros((len(weights), 4), np.float32)
    index = np.arange(weights.shape[1]).astype(np.float64)
    for t in range(len(weights)):
        row = weights[t]
        total = first = second = third = fourth = 0.0
        for i in range(len(row)):
            total += row[i]
            first += row[i] * index[i]
        if total <= 0:
            continue
        centroid = first / total
        for i in range(len(row)):
            offset = index[i] - centroid
            square = offset * offset
            second += row[i] * square
            third += row[i] * square * offset
            fourth += row[i] * square * square
        variance = second / total
        shapes[t, 0], shapes[t, 1] = centroid, np.sqrt(variance)
        if variance > 1e-12:
            shapes[t, 2] = third / total / (variance * np.sqrt(variance))
            shapes[t, 3] = fourth / total / (variance * variance) - 3
    return shapes


def mfcc(spectra: np.ndarray, *, size: int, sample_rate: int) -> np.ndarray:
    """Yaafe's cepstrum of the magnitudes of `size`-point spectra, with c0: (frames, 14)."""
    filters, cosines = _mel_cepstrum_matrices(size, sample_rate)
    return np.log10(np.maximum(spectra @ filters, FLOOR)) @ cosines


@functools.cache
def _mel_cepstrum_matrices(size: int, sample_rate: int, bands: int = 40) -> tuple[np.ndarray, np.ndarray]:
    edges = np.geomspace(700 + 130, 700 + min(6854, sample_rate / 2), bands + 2) - 700  # equal steps in mel
    low, peak, high = edges[:-2], edges[1:-1], edges[2:]
    hz = np.fft.rfftfreq(size, 1 / sample_rate)[:, None]
    filters = 2 / (high - low) * np.maximum(0, np.minimum((hz - low) / (peak - low), (high - hz) / (high - peak)))
    cosines = np.sqrt(2 / bands) * np.cos(np.pi / bands * np.outer(np.arange(bands) + 0.5, np.arange(14)))
    return filters.astype(np.float32), cosines.astype(np.float32)


def moments(values: np.ndarray) -> np.ndarray:
    """Every column's mean, then variance, skewness and excess kurtosis; the last two are 0 for a constant column."""
    mean = values.mean(0, dtype=np.float64)
    offset = values - mean
    square = offset * offset
    variance = square.mean(0)
    varies = variance > (1e-6 * mean) ** 2
    scale = np.where(varies, variance, 1)
    skewness = (square * offset).mean(0) / scale**1.5
    kurtosis = (square * square).mean(0) / scale**2 - 3
    return np.concatenate([mean, variance, skewness * varies, kurtosis * varies])


def without_silence(samples: np.ndarray, *, sample_rate: int) -> np.ndarray:
    """The samples without each 20 ms that lies 35 dB below the loud ones."""
    size = sample_rate // 50
    levels = rms(frame(samples, size=size, hop=size, centre=0))
    loud = levels >= np.quantile(levels, 0.95) * 10 ** (-_SILENCE_DB / 20)
    return samples[np.repeat(loud & (levels > 0) if levels.any() else loud, size)[: len(samples)]]
