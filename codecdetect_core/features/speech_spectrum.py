"""The long-term average spectrum of speech (LTASS), from Byrne et al. 1994."""

import numpy as np

# Third-octave levels in dB SPL, men and women combined, at 70 dB overall.
_BAND_LEVELS_DB = {
    63: 38.6, 80: 43.5, 100: 54.4, 125: 57.7, 160: 56.8, 200: 60.2, 250: 60.3, 315: 59.0, 400: 62.1, 500: 62.1,
    630: 60.5, 800: 56.8, 1000: 53.7, 1250: 53.0, 1600: 52.0, 2000: 48.7, 2500: 48.1, 3150: 46.8, 4000: 45.6,
}  # fmt: skip
_THIRD_OCTAVE = 2 ** (1 / 6) - 2 ** (-1 / 6)  # a band's width over its centre


def ltass_db(hz: np.ndarray) -> np.ndarray:
    """The density in dB per hertz, up to 4 kHz. Below the table it keeps falling, by 12 dB an octave."""
    centres = np.array(list(_BAND_LEVELS_DB))
    density = np.array(list(_BAND_LEVELS_DB.values())) - 10 * np.log10(_THIRD_OCTAVE * centres)
    return np.interp(np.log(hz), np.log(centres), density) + 12 * np.minimum(0, np.log2(hz / centres[0]))
