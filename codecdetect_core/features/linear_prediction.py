"""Linear prediction by the autocorrelation method, for the papers' features.

A row of coefficients is α₁…αₚ of A(z) = 1 + Σ αⱼ z⁻ʲ, without the leading 1.
"""

import numpy as np

from codecdetect_core.features.framewise import kernel


@kernel
def autocorrelation(frames: np.ndarray, lags: int) -> np.ndarray:
    """Lags 0 to `lags` − 1, not normalised: (frames, lags)."""
    size = frames.shape[1]
    result = np.empty((len(frames), lags))
    padded = np.zeros(size + lags)  # double precision: a low-pass frame's equations are close to singular
    for t in range(len(frames)):
        for n in range(size):
            padded[n] = frames[t, n]
        for lag in range(lags):
            shifted = padded[lag:]
            total = 0.0
            for n in range(size):
                total += padded[n] * shifted[n]
            result[t, lag] = total
    return result


@kernel
def levinson(correlations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Coefficients (frames, lags − 1) and the prediction error's energy (frames,). A silent frame gives zeros."""
    count, order = len(correlations), correlations.shape[1] - 1
    coefficients = np.zeros((count, order))
    errors = correlations[:, 0].copy()
    for t in range(count):
        r, alpha = correlations[t], coefficients[t]
        for step in range(order):
            if errors[t] <= 1e-14 * r[0]:  # only rounding is left to predict
                break
            total = r[step + 1]
            for j in range(step):
                total += alpha[j] * r[step - j]
            reflection = -total / errors[t]
            for j in range((step + 1) // 2):
                low, high = alpha[j], alpha[step - 1 - j]
                alpha[j], alpha[step - 1 - j] = low + reflection * high, high + reflection * low
            alpha[step] = reflection
            errors[t] *= 1 - reflection * reflection
    return coefficients, errors


@kernel
def residual(frames: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    """Each frame through its own A(z). A frame's first p samples are its history and give no output."""
    order = coefficients.shape[1]
    size = frames.shape[1] - order
    result = np.empty((len(frames), size), np.float32)
    samples = np.empty(size + order, np.float32)
    for t in range(len(frames)):
        output = result[t]
        for n in range(size + order):
            samples[n] = frames[t, n]
        for n in range(size):
            output[n] = samples[order + n]
        for j in range(order):
            alpha, delayed = np.float32(coefficients[t, j]), samples[order - 1 - j :]
            for n in range(size):
                output[n] += alpha * delayed[n]
    return result


def line_spectral_frequencies(coefficients: np.ndarray) -> np.ndarray:
    """The angles of the zeros of A(z) ± z⁻⁽ᵖ⁺¹⁾A(1/z), ascending in (0, π) radians: (frames, p)."""
    count, order = coefficients.shape
    polynomial = np.vstack([np.ones(count), coefficients.T, np.zeros(count)])
    symmetric, antisymmetric = polynomial + polynomial[::-1], polynomial - polynomial[::-1]
    if order % 2:
        antisymmetric = _without_zero(antisymmetric, -1)
    else:
        symmetric = _without_zero(symmetric, -1)
    cosines = np.empty((order, count))
    cosines[0::2] = _real_roots(_in_cosine(symmetric))  # the two sets of zeros alternate
    cosines[1::2] = _real_roots(_in_cosine(_without_zero(antisymmetric, 1)))
    return np.arccos(np.clip(cosines.T, -1, 1))


def _without_zero(polynomials: np.ndarray, zero: int) -> np.ndarray:
    """Columns of coefficients divided by 1 − zero·z⁻¹, for a zero of ±1."""
    signs = (float(zero) ** np.arange(len(polynomials)))[:, None]
    return (np.cumsum(polynomials * signs, axis=0) * signs)[:-1]


def _in_cosine(palindromes: np.ndarray) -> np.ndarray:
    """Symmetric polynomials on the unit circle as polynomials in cos ω, lowest power first."""
    degree = len(palindromes) // 2
    chebyshev = np.eye(degree + 1)  # row k becomes cos kω in powers of cos ω
    for k in range(2, degree + 1):
        chebyshev[k] = -chebyshev[k - 2]
        chebyshev[k, 1:] += 2 * chebyshev[k - 1, :-1]
    chebyshev[0] /= 2
    return chebyshev.T @ palindromes[degree:]


@kernel
def _real_roots(polynomials: np.ndarray) -> np.ndarray:
    """Each column's roots, descending, given that all are real and below 1. Overwrites the polynomials.

    Laguerre's method, started above the largest root, can't skip one, as a search on a grid can. The inner loops run
    across columns, so that they use vector instructions.
    """
    count = polynomials.shape[1]
    roots = np.empty((len(polynomials) - 1, count))
    x = np.ones(count)
    value, slope, bend = np.empty(count), np.empty(count), np.empty(count)
    for found in range(len(roots)):
        degree = len(roots) - found
        for _ in range(50):
            value[:], slope[:], bend[:] = 0, 0, 0
            for power in range(degree, -1, -1):
                terms = polynomials[found + power]
                for t in range(count):
                    bend[t] = bend[t] * x[t] + 2 * slope[t]
                    slope[t] = slope[t] * x[t] + value[t]
                    value[t] = value[t] * x[t] + terms[t]
            moving = 0
            for t in range(count):
                spread = (degree - 1) * ((degree - 1) * slope[t] * slope[t] - degree * value[t] * bend[t])
                divisor = slope[t] + np.sqrt(max(spread, 0.0))
                step = degree * value[t] / divisor if divisor > 0 else 0.0
                x[t] -= step
                moving += abs(step) > 1e-7
            if not moving:
                break
        roots[found] = x
        for power in range(degree - 1, 0, -1):  # divide the root out; the quotient starts one row later
            terms, higher = polynomials[found + power], polynomials[found + power + 1]
            for t in range(count):
                terms[t] += x[t] * higher[t]
    return roots
