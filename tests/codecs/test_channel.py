import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from codecdetect_core.channel import sounds
from codecdetect_core.channel.condition import Condition
from codecdetect_core.channel.effects import Filter, lose_packets, refilter
from codecdetect_core.channel.history import draw_history
from codecdetect_core.channel.level import active_level_db
from codecdetect_core.channel.simulate import simulate
from codecdetect_jobs.synthetic import RATE, speak

SINE = np.sin(np.arange(80_000) * 0.3).astype(np.float32)


def history(seed=0, **condition):
    return draw_history(Condition(name="test", **condition), np.random.default_rng(seed))


def test_p56_level_of_a_sine_ignores_silence():
    assert active_level_db(SINE, 8000) == pytest.approx(-3.01, abs=0.05)
    assert active_level_db(np.pad(SINE, (0, 80_000)), 8000) == pytest.approx(-3.01, abs=0.2)
    assert active_level_db(np.zeros(8000), 8000) is None


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.floats(-40, 0))
def test_p56_level_follows_gain(gain_db):
    speech = speak(0, 3)
    moved = active_level_db(speech * 10 ** (gain_db / 20), RATE) - active_level_db(speech, RATE)
    assert moved == pytest.approx(gain_db, abs=0.15)


def test_noise_is_added_at_the_p56_snr():
    speech = np.pad(speak(0, 2), (0, 2 * RATE))
    (noisy,) = simulate([(speech, RATE)], [history(pcm_rate=RATE, noise={"kinds": "hum", "snr_db": 30})], {})
    assert active_level_db(noisy, RATE) == pytest.approx(-26, abs=0.1)
    assert 20 * np.log10(noisy[-RATE:].std()) == pytest.approx(-56, abs=0.5)


def test_a_clip_does_not_depend_on_its_neighbours():
    chain = [["amr_nb", "g729", "opus"], ["pcm", "g711", "mp3"]]
    histories = [history(seed, chain=chain, filter=1, reverb=1, between={"packet_loss": 1}) for seed in range(5)]
    sources = [(speak(0, 1), RATE)] * 5
    together = simulate(sources, histories, {})
    assert np.array_equal(together[3], simulate(sources[:1], histories[3:4], {})[0])


def test_the_bit_rate_is_that_of_the_first_codec_that_shows():
    drawn = history(chain=["g711", {"codec": "AMR", "bitrate_kbps": 5.9}, "g711"])
    assert (drawn.chain, drawn.bitrate_kbps) == (["amr_nb", "g711"], 5.9)
    assert history(chain=["opus"]).bitrate_kbps is None


@pytest.mark.parametrize("to_rate", [8000, 11025, 16000, 48000])
def test_refilter_delays_by_a_fraction_of_a_sample(to_rate):
    shifted = refilter(SINE[:8000], 8000, to_rate, Filter(), delay_s=0.4 / 8000)
    expected = np.sin((np.arange(to_rate) * 8000 / to_rate - 0.4) * 0.3)
    assert np.abs(shifted - expected)[500:-500].max() < 0.01


def test_lost_packets_change_about_their_share():
    changed = lose_packets(SINE, 8000, 0.1, np.random.default_rng(1)) != SINE
    assert 0.05 < changed.mean() < 0.15


@pytest.mark.parametrize("kind", sounds.SOUNDS)
def test_synthesised_sounds_have_the_stated_level(kind):
    sound = sounds.synthesise(kind, 20_000, np.random.default_rng(0))
    assert sound.shape == (20_000,) and sound.std() == pytest.approx(0.05, rel=0.01)


def test_the_far_end_lies_beneath_the_speech_and_leaves_its_label():
    speech = np.pad(speak(0, 2), (0, 2 * RATE))
    drawn = history(chain=["g726", "g711"], far_end={"kinds": "hiss", "codecs": "g711", "snr_db": 20})
    (mixed,) = simulate([(speech, RATE)], [drawn], {})
    assert drawn.chain == ["g726", "g711"]
    assert 20 * np.log10(mixed[-8000:].std()) == pytest.approx(-46, abs=1)
