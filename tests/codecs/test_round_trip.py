import numpy as np
import pytest
from scipy.signal import correlate

from codecdetect_core import CodecDetectError, round_trip
from codecdetect_core.codecs import CODECS, encoders
from codecdetect_core.codecs.choice import CodecChoice
from codecdetect_core.codecs.table import Coding
from codecdetect_core.codecs.trips import resample, round_trips
from codecdetect_core.labels import LABELS, parse_chain, parse_label, visible_chain, with_last
from codecdetect_jobs.synthetic import RATE, speak


@pytest.fixture(scope="module")
def speech():
    return speak(1, 2)


def test_the_table_has_every_label_of_a_codec():
    assert {codec.label for codec in CODECS.values()} == set(LABELS) - {"pcm"}


@pytest.mark.parametrize("name", CODECS)
def test_every_mode_encodes_and_decodes(name, speech):
    codec = CODECS[name]
    modes = sorted(set(CodecChoice(codec=name).modes()))
    rng = np.random.default_rng(0)
    codings = [
        Coding(**CodecChoice(codec=name).draw(rng).model_dump() | {"sample_rate": rate, "bitrate_kbps": kbps})
        for rate, kbps in modes
    ]
    clips = [resample(speech[:RATE], RATE, coding.sample_rate) for coding in codings]
    for coding, clip, decoded in zip(codings, clips, round_trips(clips, codings), strict=True):
        assert len(decoded) == encoders.decoded_rate(coding), coding
        assert 0.15 < decoded.std() / clip.std() < 1.6, coding
        assert coding.encoder in codec.encoders and not np.array_equal(decoded, clip)


@pytest.mark.parametrize("rate", [8000, 16000])
@pytest.mark.parametrize("label", sorted(set(LABELS) - {"pcm", "unknown", "codec2"}))  # Codec 2 keeps no waveform
def test_a_round_trip_stays_in_step_with_its_input(label, rate, speech):
    samples = resample(speech, RATE, rate)
    decoded = round_trip(samples, rate, label)
    assert decoded.shape == samples.shape and decoded.dtype == np.float32
    lag_s = (np.abs(correlate(decoded, samples)).argmax() - len(samples) + 1) / rate
    assert abs(lag_s) <= 0.0015


@pytest.mark.parametrize("label", ["amr_nb", "amr_wb", "g729", "speex"])
def test_dtx_keeps_speech_after_a_pause_in_its_place(label, speech):
    samples = np.concatenate([speech, np.zeros(2 * RATE, np.float32), speech])
    decoded = round_trip(samples, RATE, label, dtx=True)
    assert decoded[round(2.5 * RATE) : round(3.9 * RATE)].std() < 0.05 * speech.std()
    assert decoded[4 * RATE :].std() > 0.6 * speech.std()


def test_channels_are_coded_apart_and_int16_is_accepted(speech):
    stereo = (np.column_stack([speech, np.zeros_like(speech)]) * 32768).astype(np.int16)
    decoded = round_trip(stereo, RATE, "G.729")
    assert decoded.shape == stereo.shape
    assert decoded[:, 0].std() > 50 * decoded[:, 1].std()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"codec": "spex"}, "Did you mean speex"),
        ({"codec": "amr", "bitrate_kbps": 9}, "4.75, 5.15"),
        ({"codec": "mp3", "dtx": True}, "no DTX"),
        ({"codec": "unknown"}, "nothing encodes"),
    ],
)
def test_impossible_settings_are_explained(settings, message, speech):
    with pytest.raises(CodecDetectError, match=message):
        round_trip(speech, RATE, **settings)


def test_a_missing_encoder_is_named_with_its_install_command(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(CodecDetectError, match=r"lpc10.*apt-get install sox"):
        encoders.require_encoders(["pcm", "lpc10"])


@pytest.mark.parametrize(
    ("spelling", "label"),
    [
        ("G.729", "g729"),
        ("PCMU", "g711"),
        ("AMR-NB", "amr_nb"),
        (" µ-law ", "g711"),
        ("G.722.2", "amr_wb"),
        ("GSM-EFR", "amr_nb"),
    ],
)
def test_labels_in_their_usual_spellings(spelling, label):
    assert parse_label(spelling) == label


def test_g711_counts_only_as_the_last_step():
    assert visible_chain(parse_chain("GSM > G.711 > GSM")) == ["gsm_fr", "gsm_fr"]
    assert visible_chain(parse_chain("[pcm, amr_nb, g711]")) == ["amr_nb", "g711"]
    assert with_last(["g711"], "mp3") == ["mp3"]
    assert with_last(["amr_nb"], "ilbc") == ["amr_nb", "unknown"]


@pytest.mark.parametrize("name", [name for name, codec in CODECS.items() if codec.tool == "invented"])
def test_invented_codecs_keep_the_speech_and_add_their_own_noise(name, speech):
    rng = np.random.default_rng(1)
    codings = [CodecChoice(codec=name).draw(rng) for _ in range(20)]
    clips = [resample(speech[:RATE], RATE, coding.sample_rate) for coding in codings]
    likeness = [np.corrcoef(*pair)[0, 1] for pair in zip(clips, round_trips(clips, codings), strict=True)]
    assert min(likeness) > 0.3 and np.median(likeness) > 0.8 and max(likeness) < 0.9999


def test_an_invented_transform_narrower_than_its_band_is_not_silent(speech):
    coding = CodecChoice(codec="invented_transform", sample_rate=8000).draw(np.random.default_rng(0))
    coding = coding.model_copy(update={"options": coding.options | {"hop_ms": "1", "band": "6", "top": "0.7"}})
    clip = resample(speech[:RATE], RATE, 8000)
    assert np.corrcoef(clip, round_trips([clip], [coding])[0])[0, 1] > 0.5
