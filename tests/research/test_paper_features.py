"""Each of the papers' features against a known answer or an independent library."""

import subprocess
import sys

import librosa
import numpy as np
import pytest
import scipy.fft
import scipy.linalg
import scipy.signal
import scipy.stats
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from codecdetect_core.errors import CodecDetectError
from codecdetect_core.features import framewise, linear_prediction, pefac, sharma
from codecdetect_core.features.papers import SharmaFrontEnd, ThesisFrontEnd
from codecdetect_core.features.speech_spectrum import ltass_db

RATE = 8000


def noise(seconds, level=0.1, seed=0):
    return np.random.default_rng(seed).normal(0, level, round(seconds * RATE)).astype(np.float32)


def vowel(seconds, pitch_hz=125.0):
    """Harmonics through three formants, with a little breath."""
    time = np.arange(round(seconds * RATE)) / RATE
    source = sum(np.cos(2 * np.pi * k * pitch_hz * time) / k for k in range(1, int(3900 / pitch_hz)))
    poles = 0.95 * np.exp(2j * np.pi * np.array([500, 1500, 2500]) / RATE)
    voiced = scipy.signal.lfilter([1], np.poly([*poles, *poles.conj()]).real, source)
    return (0.1 * voiced / voiced.std() + noise(seconds, 0.002)).astype(np.float32)


def named(front_end, samples):
    return dict(zip(front_end.columns, front_end.frames(samples, RATE).T, strict=True))


def stacked(values, name, first, last):
    return np.column_stack([values[f"{name}_{index}"] for index in range(first, last + 1)])


def shape_by_scipy(weights):
    distribution = scipy.stats.rv_discrete(values=(np.arange(len(weights)), weights / weights.sum()))
    mean, variance, skewness, kurtosis = distribution.stats(moments="mvsk")
    return [mean, np.sqrt(variance), skewness, kurtosis]


@pytest.mark.parametrize(("size", "overlap"), [(256, 0.5), (1024, 0.5), (200, 0.25)])
def test_the_thesis_features_match_librosa_and_scipy(size, overlap):
    front_end = ThesisFrontEnd(frame_size=size, overlap=overlap)
    samples = vowel(0.7)[:-3]
    ours, hop = named(front_end, samples), front_end.hop
    assert len(ours) == front_end.width == 74
    assert len(ours["energy"]) == -(-len(samples) // hop)

    def check(actual, expected, tolerance=1e-4):
        np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance * 1e-1)

    samples = samples.astype(float)
    spectra = np.abs(librosa.stft(samples, n_fft=size, hop_length=hop))
    check(ours["energy"], librosa.feature.rms(y=samples, frame_length=size, hop_length=hop)[0])
    check(ours["flatness"], librosa.feature.spectral_flatness(S=spectra, power=1)[0])
    check(ours["spectral_centroid"] * RATE / size, librosa.feature.spectral_centroid(S=spectra, sr=RATE)[0])
    mel = librosa.filters.mel(sr=RATE, n_fft=size, n_mels=40, fmin=130, htk=True) @ spectra
    check(stacked(ours, "mfcc", 1, 13), scipy.fft.dct(np.log10(mel.T), norm="ortho")[:, 1:14], 1e-3)

    filtered = {}
    for t in (3, 4):
        start = t * hop - size // 2
        frame = samples[start : start + size]
        correlation = librosa.autocorrelate(frame, max_size=16)
        polynomial = np.r_[1, scipy.linalg.solve_toeplitz(correlation[:15], -correlation[1:])]
        residual = scipy.signal.lfilter(polynomial, 1, samples)[start : start + size]
        filtered[t] = np.abs(np.fft.rfft(residual * scipy.signal.get_window("hann", size)))
        envelope = np.abs(scipy.signal.hilbert(frame))
        check(stacked(ours, "autocorrelation", 0, 14)[t], correlation[:15])
        check(stacked(ours, "lpc", 1, 15)[t], polynomial[1:])
        check(stacked(ours, "lsf", 1, 15)[t], lsf_by_eigenvalues(polynomial))
        check(ours["zero_crossings"][t], librosa.zero_crossings(frame, pad=False).mean())
        check(ours["envelope"][t], envelope.mean())
        check(ours["variation"][t], scipy.spatial.distance.cosine(spectra[:, t - 1], spectra[:, t]))
        check(ours["residual_energy"][t], np.sqrt(np.mean(residual**2)))
        check(ours["residual_flatness"][t], scipy.stats.gmean(filtered[t]) / filtered[t].mean())
        for group, weights in {"spectral": spectra[:, t], "envelope": envelope}.items():
            shape = [ours[f"{group}_{name}"][t] for name in ("centroid", "spread", "skewness", "kurtosis")]
            check(shape, shape_by_scipy(weights))
    check(ours["residual_variation"][4], scipy.spatial.distance.cosine(filtered[3], filtered[4]))


def lsf_by_eigenvalues(polynomial):
    padded = np.r_[polynomial, 0]
    angles = np.angle(np.r_[np.roots(padded + padded[::-1]), np.roots(padded - padded[::-1])])
    return np.sort(angles[(angles > 1e-6) & (angles < np.pi - 1e-6)])


@settings(derandomize=True, deadline=None, max_examples=60)
@given(order=st.integers(2, 16), seed=st.integers(0, 1000))
def test_no_line_spectral_frequency_is_missed_however_sharp_the_filter(order, seed):
    polynomial = np.ones(1)
    for reflection in np.random.default_rng(seed).uniform(-0.9, 0.9, order):
        polynomial = np.r_[polynomial, 0] + reflection * np.r_[0, polynomial[::-1]]
    ours = linear_prediction.line_spectral_frequencies(polynomial[None, 1:])[0]
    np.testing.assert_allclose(ours, lsf_by_eigenvalues(polynomial), atol=1e-5)


def test_zeros_are_skipped_when_counting_crossings():
    frames = np.array([[1, 0, -1, 0], [1, 0, 1, 0], [0, 0, 0, 0]], np.float32)
    assert framewise.zero_crossing_rate(frames).tolist() == [0.25, 0, 0]


def test_moments_match_scipy_and_a_constant_has_no_shape():
    values = np.column_stack([np.random.default_rng(0).gamma(2, 1e-9, 200), np.full(200, 0.1)])
    varying, constant = framewise.moments(values).reshape(4, 2).T
    summary = scipy.stats.describe(values[:, 0], ddof=0)
    np.testing.assert_allclose(varying, [summary.mean, summary.variance, summary.skewness, summary.kurtosis])
    np.testing.assert_allclose(constant, [0.1, 0, 0, 0], atol=1e-12)


def test_groups_choose_columns():
    samples = vowel(0.3)
    everything = named(ThesisFrontEnd(), samples)
    production = named(ThesisFrontEnd(groups="production"), samples)
    assert len(production) == 18
    assert all(np.array_equal(values, everything[name]) for name, values in production.items())
    assert ThesisFrontEnd(without="lsf", moments=True).frames(samples, RATE).shape == (1, 4 * 59)
    with pytest.raises(ValidationError, match="no features"):
        ThesisFrontEnd(groups="lpc", without="lpc")


def test_removing_silence_leaves_the_speech():
    speech = vowel(1)
    paused = np.concatenate([noise(1, 1e-4), speech, np.zeros(RATE, np.float32)])
    front_end = ThesisFrontEnd(moments=True, remove_silence=True)
    np.testing.assert_array_equal(front_end.frames(paused, RATE), ThesisFrontEnd(moments=True).frames(speech, RATE))
    energy = named(ThesisFrontEnd(remove_silence=True), paused)["energy"]
    assert len(energy) == len(ThesisFrontEnd().frames(paused, RATE))
    assert energy.min() > 0.05


def test_the_sharma_frame_features_match_scipy():
    samples = vowel(1)
    ours = named(SharmaFrontEnd(moments=False), samples)
    assert (len(ours), len(ours["energy"]), SharmaFrontEnd().width) == (84, 50, 336)
    responses = []
    for t in (7, 8):
        frame = samples[160 * t : 160 * (t + 1)].astype(float)
        windowed = frame * scipy.signal.get_window("hann", 160)
        correlation = librosa.autocorrelate(windowed, max_size=11)
        polynomial = np.r_[1, scipy.linalg.solve_toeplitz(correlation[:10], -correlation[1:])]
        radians, response = scipy.signal.freqz(1, polynomial, np.linspace(0, np.pi, 129))
        responses.append(np.abs(response))
        envelope = np.abs(scipy.signal.hilbert(frame))
        mel = librosa.filters.mel(sr=RATE, n_fft=256, n_mels=40, fmin=130, htk=True) @ np.abs(
            np.fft.rfft(windowed, 256)
        )
        expected = {
            "residual_power": np.sum(np.convolve(windowed, polynomial) ** 2) / 160,
            "lpc_flatness": scipy.stats.gmean(responses[-1] ** 2) / np.mean(responses[-1] ** 2),
            "lpc_centroid": np.average(radians, weights=responses[-1]),
            "energy": np.mean(frame**2),
            "zero_crossings": librosa.zero_crossings(frame, pad=False).mean(),
            "envelope_variance": envelope.var(),
            "envelope_range": np.ptp(envelope),
            **{f"lpc_{index}": polynomial[index] for index in range(1, 11)},
            **{f"mfcc_{index}": scipy.fft.dct(np.log10(mel))[index] / np.sqrt(80) for index in range(13)},
        }
        assert {name: ours[name][t] for name in expected} == pytest.approx(expected, rel=2e-3)
    assert ours["lpc_dynamics"][8] == pytest.approx(np.mean((20 * np.log10(responses[1] / responses[0])) ** 2), 1e-3)
    assert np.median(ours["pitch_period"]) == pytest.approx(1 / 125, 0.02)


def test_each_rate_of_change_is_the_difference_of_the_feature_that_it_names():
    ours = named(SharmaFrontEnd(moments=False), vowel(0.5))
    sources = {name: name[2:] if name.startswith("d_") else name[1:] for name in ours if name.startswith(("d_", "dd_"))}
    assert len(sources) == 48
    for name, source in sources.items():
        np.testing.assert_allclose(ours[name], np.r_[0, np.diff(ours[source])], atol=1e-5 * np.abs(ours[source]).max())


@pytest.mark.parametrize("snr_db", [30, 0])
def test_pefac_follows_a_gliding_pitch_in_noise(snr_db):
    truth = np.geomspace(90, 280, 3 * RATE)
    phase = 2 * np.pi * np.cumsum(truth) / RATE
    voice = sum(np.cos(k * phase) / k for k in range(1, 14))
    samples = (0.1 * voice / voice.std() + noise(3, 0.1 * 10 ** (-snr_db / 20))).astype(np.float32)
    assert np.mean(np.abs(pefac.pitch_hz(samples, hop=160) / truth[80::160] - 1) < 0.03) > 0.95


def test_isnr_of_bursts_in_white_noise_is_their_snr():
    on = (np.arange(6 * RATE) % RATE) >= 0.8 * RATE
    for snr_db in (10, 20):
        samples = noise(6, 0.001) + on * noise(6, 0.001 * 10 ** (snr_db / 20), seed=1)
        isnr = named(SharmaFrontEnd(moments=False), samples)["isnr"]
        assert np.median(isnr[on[::160]]) == pytest.approx(snr_db, abs=2.5)
        assert np.median(isnr[~on[::160]]) < -5


def test_the_blind_channel_estimate_recovers_a_filter():
    hz = np.fft.rfftfreq(256, 1 / RATE)
    channel = np.abs(scipy.signal.freqz([1, 0.6], 1, hz, fs=RATE)[1]) ** 2
    speech = 10 ** (ltass_db(np.maximum(hz, 1)) / 10)
    kept = (hz >= 100) & (hz <= 3900)
    estimate = sharma.blind_channel(np.stack([speech, 1e-3 * speech * channel]))
    np.testing.assert_allclose(estimate, [np.ones(kept.sum()), channel[kept] / scipy.stats.gmean(channel[kept])])
    assert sharma.describe_spectra(estimate, hz[kept])[0] == pytest.approx([1, 0, np.pi / 2])


def test_the_speech_spectrum_adds_up_to_its_published_level():
    assert 10 * np.log10(np.sum(10 ** (ltass_db(np.arange(50.0, 4000)) / 10))) == pytest.approx(70, abs=0.5)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    front_end=st.sampled_from(
        [ThesisFrontEnd(), ThesisFrontEnd(frame_size=33, moments=True, remove_silence=True), SharmaFrontEnd()]
    ),
    count=st.integers(0, 3000),
    rate=st.sampled_from([8000, 16000, 44100]),
    level=st.sampled_from([0, 1e-20, 1 / 32768, 1]),
    hz=st.sampled_from([0, 50, 1000, 4000]),
)
def test_silence_tones_and_scraps_give_finite_features(front_end, count, rate, level, hz):
    values = front_end.frames((level * np.cos(2 * np.pi * hz / rate * np.arange(count))).astype(np.float32), rate)
    assert values.dtype == np.float32
    assert len(values) > 0
    assert values.shape[1] == front_end.width
    assert np.isfinite(values).all()


def test_the_settings_load_without_scipy_numba_or_torch():
    code = (
        "import sys, codecdetect_core.features.papers, codecdetect_core.models.paper_settings;"
        "assert not {'scipy', 'numba', 'torch', 'sklearn'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "numba", None)
    with pytest.raises(CodecDetectError, match=r"numba.*codecdetect\[signal\]"):
        ThesisFrontEnd().frames(vowel(0.1), RATE)
