"""Codecs that nobody uses, made of the parts that real ones share.

A model that has heard only the labelled codecs calls any CELP codec AMR, and any ADPCM G.726. These teach it that
being of a codec's family is not enough. Each gives the decoded speech at once: no bit stream is ever made.
"""

from collections.abc import Callable

import numpy as np
from numba import njit
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy.signal import butter, resample_poly, sosfilt
from scipy.signal.windows import kaiser_bessel_derived

from codecdetect_core.codecs.table import Coding

Signal = NDArray[np.floating]  # float64, on the scale of int16
_LAGS = (20, 148)


def _transform(speech: Signal, rate: int, design: dict[str, float], rng: np.random.Generator) -> Signal:
    """An MDCT whose bands are each quantised by their own level."""
    hop, band = round(design["hop_ms"] * rate / 8000) * 8, int(design["band"])
    phase = np.arange(2 * hop) + 0.5
    window = kaiser_bessel_derived(2 * hop, design["beta"]) if design["beta"] else np.sin(np.pi * phase / (2 * hop))
    kept = band * max(1, int(hop * min(1, 2 * 9000 / rate) * design["top"]) // band)
    basis = window[:, None] * np.cos(np.pi / hop * np.outer(phase + hop / 2, np.arange(kept) + 0.5)) * np.sqrt(2 / hop)
    frames = sliding_window_view(np.pad(speech, (hop, 2 * hop)), 2 * hop)[::hop]
    bands = (frames @ basis).reshape(len(frames), -1, band)
    levels = np.sqrt(np.square(bands).mean(2, keepdims=True)) + 1e-3
    overall = np.sqrt(np.square(levels).mean(1, keepdims=True))
    wanted = overall * (levels / overall) ** design["shaping"] * 10 ** (-design["snr_db"] / 20) * np.sqrt(12)
    steps = 2 ** (np.round(2 * np.log2(wanted)) / 2)
    coded = np.round(bands / steps) * steps
    coded += ~coded.any(2, keepdims=True) * design["fill"] * levels * rng.choice([-1, 1], bands.shape)
    halves = coded.reshape(len(frames), -1) @ basis.T
    return (halves[1:, :hop] + halves[:-1, hop:]).ravel()[: len(speech)]


@njit(cache=True)
def _track(speech: Signal, taps: Signal, bits: int, learning: float, agility: float) -> Signal:
    decoded = np.zeros(len(speech) + len(taps))
    step, most, last = 8.0, 2 ** (bits - 1) - 0.5, 0.0
    for at in range(len(speech)):
        past = decoded[at : at + len(taps)]
        guess = (taps * past).sum()
        code = min(most, max(-most, np.floor((speech[at] - guess) / step) + 0.5))
        decoded[at + len(taps)] = min(32767.0, max(-32768.0, guess + code * step))
        if learning:
            taps += past * (learning * code * step / ((past * past).sum() + step * step + 100))
        # One bit has no size, so there a run of equal signs is what shows that the step is too small.
        strain = (1.0 if code == last else -1.0) if bits == 1 else max(-0.25, 3 * (abs(code) / most - 0.45))
        step, last = min(8000.0, max(1.0, step * np.exp(agility * strain))), code
    return decoded[len(taps) :]


def _differential(speech: Signal, rate: int, design: dict[str, float], rng: np.random.Generator) -> Signal:
    """ADPCM, or delta modulation at a multiple of the sample rate."""
    bits, order = int(design["bits"]), int(design["order"])
    times = int(design["oversampling"]) if bits == 1 else 1
    taps = np.zeros(order)
    taps[-1] = design["leak"]
    learning = design["learning"] * (bits > 1)
    return resample_poly(_track(resample_poly(speech, times, 1), taps, bits, learning, design["agility"]), 1, times)


@njit(cache=True)
def _follow(speech: Signal, filters: Signal, bits: int, headroom: float) -> Signal:
    length, order, most = len(speech) // len(filters), filters.shape[1] - 1, 2 ** (bits - 1) - 1
    source, decoded = np.concatenate((np.zeros(order), speech)), np.zeros(order + len(speech))
    for index in range(len(filters)):
        taps, start, peak = -filters[index, :0:-1], index * length, 1.0
        for at in range(start, start + length):
            peak = max(peak, abs(speech[at] - (taps * source[at : at + order]).sum()))
        step = peak * headroom / most
        for at in range(start, start + length):
            guess = (taps * decoded[at : at + order]).sum()
            decoded[at + order] = guess + step * min(most, max(-most - 1, np.rint((speech[at] - guess) / step)))
    return decoded[order:]


def _blockwise(speech: Signal, rate: int, design: dict[str, float], rng: np.random.Generator) -> Signal:
    """DPCM that is told each block's step, where ADPCM works it out. Its predictor is fixed, or is told too."""
    length, order = int(design["block"]), int(design["order"])
    padded = np.pad(speech, (0, -len(speech) % length))
    if design["pole"]:
        filters = np.tile(np.poly([design["pole"]] * min(order, 2)), (len(padded) // length, 1))
    else:
        filters = _predictors(padded, length, max(1, 160 // length), order, rng)
    return _follow(padded, filters, int(design["bits"]), design["headroom"])[: len(speech)]


@njit(cache=True)
def _filter(zeros: Signal, poles: Signal, source: Signal, out: Signal, start: int, stop: int) -> None:
    """One stretch of `source` into `out`. What lies before it in both is the filter's memory."""
    for at in range(start, stop):
        value = 0.0
        for back in range(min(len(zeros), at + 1)):
            value += zeros[back] * source[at - back]
        for back in range(1, min(len(poles), at + 1)):
            value -= poles[back] * out[at - back]
        out[at] = value


@njit(cache=True)
def _best(heard: Signal, target: Signal) -> tuple[int, float]:
    """The row that takes most from `target`, and its gain on a scale of 1.5 dB steps."""
    matches, energies = heard @ target, (heard * heard).sum(1) + 1e-6
    row = int((matches * matches / energies).argmax())
    gain = matches[row] / energies[row]
    return row, np.sign(gain) * 2 ** (np.round(4 * np.log2(abs(gain) + 1e-9)) / 4)


@njit(cache=True)
def _excite(
    speech: Signal, filters: Signal, book: Signal, pitches: int, stages: int, one_gain: bool, weighting: float
) -> Signal:
    """Analysis by synthesis: each subframe is built from its own past and from rows of `book`."""
    length, one, powers = book.shape[1], np.ones(1), np.arange(filters.shape[1])
    excitation, decoded, error, weighted = np.zeros((4, len(speech)))
    for index in range(_LAGS[1] // length + 1, len(filters)):
        start, stop, taps = index * length, (index + 1) * length, filters[index]
        zeros, poles = taps * 0.93**powers, taps * weighting**powers
        impulse, ringing, response = np.zeros((3, length))
        impulse[0] = 1
        _filter(one, taps, impulse, ringing, 0, length)
        _filter(zeros, poles, ringing, response, 0, length)
        hearing, past = np.zeros((length, length)), np.empty((_LAGS[1] - _LAGS[0], length))
        for at in range(length):
            hearing[at, at:] = response[: length - at]
            for lag in range(_LAGS[0], _LAGS[1]):
                past[lag - _LAGS[0], at] = excitation[start - lag + at % lag]
        for is_chosen in (False, True):  # first what the filters give unaided, then their true memory
            _filter(one, taps, excitation, decoded, start, stop)
            error[start:stop] = speech[start:stop] - decoded[start:stop]
            _filter(zeros, poles, error, weighted, start, stop)
            if is_chosen:
                break
            target, heard = weighted[start:stop].copy(), past @ hearing
            for _ in range(pitches):
                row, gain = _best(heard, target)
                gain = min(1.2, max(-1.2, gain))
                excitation[start:stop] += gain * past[row]
                target -= gain * heard[row]
            heard, left, fresh = book @ hearing, target.copy(), np.zeros((1, length))
            for _ in range(stages):
                row, gain = _best(heard, left)
                fresh[0] += (np.sign(gain) if one_gain else gain) * book[row]
                left -= gain * heard[row]
            excitation[start:stop] += fresh[0] * _best(fresh @ hearing, target)[1]
    return decoded


@njit(cache=True)
def _sharpen(decoded: Signal, filters: Signal, strength: float) -> Signal:
    """A formant postfilter that keeps each subframe's level."""
    length, powers = len(decoded) // len(filters), np.arange(filters.shape[1])
    sharpened, out, gain = np.zeros_like(decoded), np.zeros_like(decoded), 1.0
    for index, taps in enumerate(filters):
        start, stop = index * length, (index + 1) * length
        _filter(taps * (0.75 - strength) ** powers, taps * 0.75**powers, decoded, sharpened, start, stop)
        wanted = np.sqrt((decoded[start:stop] ** 2).sum() / ((sharpened[start:stop] ** 2).sum() + 1e-9))
        for at in range(start, stop):
            gain += 0.1 * (wanted - gain)
            out[at] = gain * sharpened[at]
    return out


def _predictors(speech: Signal, length: int, per_frame: int, order: int, rng: np.random.Generator) -> Signal:
    """Each subframe's inverse filter, interpolated between frames and about as wrong as a quantised one."""
    frames = sliding_window_view(np.pad(speech, (120, 120)), 240)[:: length * per_frame] * np.hamming(240)
    ripple = rng.normal(0, 0.1, (len(frames), order)) @ np.cos(np.outer(range(order), np.linspace(0, np.pi, 257)))
    lags = np.fft.irfft((np.abs(np.fft.rfft(frames, 512)) ** 2 + 1) * np.exp(ripple))[:, : order + 1]
    lags *= np.exp(-np.square(0.047 * np.arange(order + 1)) / 2) / lags[:, :1]
    places = (np.arange(len(speech) // length) + 0.5) / per_frame
    lags = np.column_stack([np.interp(places, np.arange(len(lags)), column) for column in lags.T])
    matrices = lags[:, np.abs(np.subtract.outer(np.arange(order), np.arange(order)))] + 1e-4 * np.eye(order)
    return np.column_stack([np.ones(len(lags)), -np.linalg.solve(matrices, lags[:, 1:, None])[..., 0]])


def _celp(speech: Signal, rate: int, design: dict[str, float], rng: np.random.Generator) -> Signal:
    length, entries = int(design["subframe"]), int(design["entries"])
    padded = np.pad(speech, (0, -len(speech) % length))
    if design["highpass_hz"]:
        padded = sosfilt(butter(2, design["highpass_hz"], "high", fs=rate, output="sos"), padded)
    filters = _predictors(padded, length, int(design["subframes"]), int(design["order"]), rng)
    # Noise-like entries, or else single pulses.
    book = rng.standard_normal((entries, length)) if entries else np.eye(length)
    stages = max(1, round(design["density"] * length / (3 if entries else 1)))
    decoded = _excite(
        padded, filters, book, int(design["pitches"]), stages, bool(design["one_gain"]), design["weighting"]
    )
    return _sharpen(decoded, filters, design["postfilter"])[: len(speech)]


_FAMILIES: dict[str, Callable[[Signal, int, dict[str, float], np.random.Generator], Signal]] = {
    "invented_transform": _transform,
    "invented_adpcm": _differential,
    "invented_dpcm": _blockwise,
    "invented_celp": _celp,
}


def code(samples: NDArray[np.int16], coding: Coding) -> NDArray[np.int16]:
    design = {name: float(value) for name, value in coding.options.items()}
    rng = np.random.default_rng(int(np.abs(samples, dtype=np.int64).sum()))
    decoded = _FAMILIES[coding.codec](samples.astype(np.float64), coding.sample_rate, design, rng)
    return np.clip(np.rint(decoded), -32768, 32767).astype(np.int16)
