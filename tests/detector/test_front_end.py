import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import lfilter

from codecdetect_core import round_trip
from codecdetect_core.audio.traces import find_decoders, find_g711, measure_bandwidth
from codecdetect_core.codecs.choice import CodecChoice
from codecdetect_core.codecs.trips import resample, round_trips
from codecdetect_core.features.detector import HIGH_BAND, LEVEL, LOW_BAND, RESIDUAL, DetectorFrontEnd
from codecdetect_jobs.synthetic import RATE, speak

FRONT_END = DetectorFrontEnd()
SPEECH = resample(speak(2, 2), RATE, 8000)
G711 = {
    law: round_trips([SPEECH], [CodecChoice(codec="g711", encoder=encoder).draw()])[0]
    for law, encoder in (("ulaw", "pcm_mulaw"), ("alaw", "pcm_alaw"))
}


def rounded(samples, step=1):
    return (np.rint(samples * 32768 / step) * step / 32768).astype(np.float32)


def test_the_residual_recovers_the_excitation():
    excitation = np.random.default_rng(0).standard_normal(8000)
    signal = lfilter([0.01], [1, -1.2, 0.8], excitation).astype(np.float32)
    residual = FRONT_END.frames(signal, 8000)[:, RESIDUAL].ravel()
    assert np.corrcoef(residual, excitation[80 : 80 + len(residual)])[0, 1] > 0.9


def test_only_the_level_column_sees_gain():
    loud, quiet = FRONT_END.frames(SPEECH, 8000), FRONT_END.frames(SPEECH / 4, 8000)
    assert np.abs(loud - quiet)[:, :LEVEL].mean() < 0.002
    assert np.median(loud[:, LEVEL] - quiet[:, LEVEL]) == pytest.approx(np.log10(16), abs=0.01)


@pytest.mark.parametrize("rate", [16000, 22050, 44100])
def test_tones_land_in_their_bins_at_any_rate(rate):
    seconds = np.arange(rate) / rate
    tones = (np.sin(2 * np.pi * 1000 * seconds) + np.sin(2 * np.pi * 6000 * seconds)).astype(np.float32)
    frames = FRONT_END.frames(tones, rate)
    assert frames.shape == (49, FRONT_END.width)
    assert (frames[20, LOW_BAND].argmax() + 1) * 25 == 1000
    assert 4000 + (frames[20, HIGH_BAND].argmax() + 1) * 50 == 6000


def test_a_window_has_the_features_of_its_place_in_the_clip():
    window = FRONT_END.frames(SPEECH[1600:6720], 8000)
    assert np.allclose(window, FRONT_END.frames(SPEECH, 8000)[10:41], atol=1e-2)


@pytest.mark.parametrize("level", [0, 1, 32768, 2**31])
def test_silence_and_huge_offsets_stay_finite(level):
    assert np.isfinite(FRONT_END.frames(np.full(5120, level, np.float32), 8000)).all()


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.sampled_from(list(G711)), st.floats(-15, 3))
def test_g711_is_proved_after_a_change_of_gain(law, gain_db):
    assert find_g711(rounded(G711[law][:5120] * 10 ** (gain_db / 20))) == law


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.floats(-70, 0), st.sampled_from([1, 4, 8, 16, 256]))
def test_quiet_or_coarse_pcm_is_not_g711(gain_db, step):
    assert find_g711(rounded(SPEECH[:5120] * 10 ** (gain_db / 20), step)) is None


@pytest.mark.parametrize("codec", ["gsm_fr", "amr_nb", "g726", "ima_adpcm"])
def test_untouched_samples_hint_at_their_decoder(codec):
    assert codec in find_decoders(round_trip(SPEECH, 8000, codec)[:5120])


@pytest.mark.parametrize(("codec", "gain"), [("pcm", 1), ("pcm", 0.02), ("g729", 1), ("gsm_fr", 1.3), ("g711", 0.7)])
def test_other_samples_hint_at_no_decoder(codec, gain):
    assert find_decoders(rounded(round_trip(SPEECH, 8000, codec)[:5120] * gain)) == ()


@pytest.mark.parametrize("rate", [16000, 48000])
@pytest.mark.parametrize("gain", [1, 0.05])
def test_an_upsampled_call_keeps_its_bandwidth(rate, gain):
    call = rounded(resample(round_trip(SPEECH, 8000, "g729"), 8000, rate) * gain)
    assert 3700 <= measure_bandwidth(call[None], rate) <= 4200


def test_wideband_speech_has_its_full_bandwidth():
    assert measure_bandwidth(speak(2, 2)[None], RATE) > 7400
