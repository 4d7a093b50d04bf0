"""The per-frame features of Jon 2017 (table 4.1), defined as Yaafe computes them."""

import numpy as np

from codecdetect_core.features import framewise, linear_prediction
from codecdetect_core.features.papers import RATE, ThesisGroup

ORDER = 15


def thesis_features(samples: np.ndarray, *, frame_size: int, hop: int) -> dict[ThesisGroup, np.ndarray]:
    """Each group's (ceil(n / hop), columns) values for float32 samples at 8 kHz. Frame t is centred on t × hop."""
    with_history = framewise.frame(samples, size=ORDER + frame_size, hop=hop, centre=ORDER + frame_size // 2)
    frames = np.ascontiguousarray(with_history[:, ORDER:])
    correlations = linear_prediction.autocorrelation(frames, ORDER + 1)
    lpc, _ = linear_prediction.levinson(correlations)
    residual = linear_prediction.residual(np.ascontiguousarray(with_history), lpc)
    spectra, residual_spectra = framewise.magnitudes(frames), framewise.magnitudes(residual)
    envelope = framewise.hilbert_envelope(frames)  # not decimated: Yaafe's default leaves 2 points of 256 samples
    return {
        "autocorrelation": correlations[:, :ORDER],
        "envelope": envelope.mean(1, keepdims=True),
        "energy": framewise.rms(frames)[:, None],
        "envelope_shape": framewise.shape_statistics(envelope),
        "flatness": framewise.flatness(spectra)[:, None],
        "variation": framewise.variation(spectra)[:, None],
        "spectral_shape": framewise.shape_statistics(spectra),
        "zero_crossings": framewise.zero_crossing_rate(frames)[:, None],
        "mfcc": framewise.mfcc(spectra, size=frame_size, sample_rate=RATE)[:, 1:],
        "lpc": lpc,
        "lsf": linear_prediction.line_spectral_frequencies(lpc),
        "residual": np.column_stack(
            [framewise.rms(residual), framewise.variation(residual_spectra), framewise.flatness(residual_spectra)]
        ),
    }
