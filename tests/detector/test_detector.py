"""The shipped model on voices that it never heard, through real encoders."""

import io
import json
import shutil

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

from codecdetect_core import CodecDetectError, Detector, round_trip
from codecdetect_core.audio import ArrayRecording, open_recording
from codecdetect_core.channel import sounds
from codecdetect_core.codecs.trips import resample, to_int16
from codecdetect_core.labels import LABELS
from codecdetect_core.models.folder import SHIPPED
from codecdetect_core.windows import Grid, Route
from codecdetect_jobs.synthetic import RATE, speak


@pytest.fixture(scope="module")
def detector():
    return Detector()


def call(codec, seconds=8, voice=200, **settings):
    return round_trip(resample(speak(voice, seconds), RATE, 8000), 8000, codec, **settings)


def stored(samples, subtype, format="WAV"):
    file = io.BytesIO()
    soundfile.write(file, samples, 8000, subtype, format=format)
    return file.getvalue()


def sound(kind, seconds, seed=1000):
    return resample(sounds.synthesise(kind, seconds * RATE, np.random.default_rng(seed)), RATE, 8000)


@pytest.mark.parametrize("codec", ["g711", "g723_1", "g729", "gsm_fr", "amr_nb", "speex", "mp3", "codec2"])
def test_narrowband_codecs_are_named(detector, codec):
    """Most voices, not each: no model is always right, and benchmarks/accuracy.py measures how often."""
    results = [detector.classify_samples(call(codec, voice=voice), 8000)[0] for voice in range(200, 205)]
    assert sum((each.codec, each.chain, each.also_found) == (codec, [codec], []) for each in results) >= 3
    for result in results:
        assert set(result.scores) == set(LABELS) and result.scores[result.codec] >= result.confidence


@pytest.mark.parametrize("codec", ["amr_wb", "g722", "opus"])
def test_wideband_codecs_are_named(detector, codec):
    (result,) = detector.classify_samples(round_trip(speak(201, 8), RATE, codec), RATE)
    assert result.codec == codec and result.bandwidth_hz > 6000


def test_a_mobile_call_stored_as_ulaw(detector):
    (result,) = detector.classify(stored(call("amr_nb", bitrate_kbps=12.2), "ULAW"))
    assert (result.codec, result.chain, result.bitrate_kbps) == ("amr_nb", ["amr_nb", "g711"], 12.2)
    assert (result.container_codec, result.g711_law, result.duration_s) == ("g711", "ulaw", 8)


@pytest.mark.parametrize(
    ("subtype", "label"), [("GSM610", "gsm_fr"), ("IMA_ADPCM", "ima_adpcm"), ("MS_ADPCM", "unknown")]
)
def test_the_chain_ends_with_the_files_own_encoding(detector, subtype, label):
    assert detector.classify(stored(call("pcm"), subtype))[0].chain[-1] == label


def test_channels_are_judged_apart(detector):
    channels = np.column_stack([call("g729"), np.zeros(8 * 8000, np.float32), call("gsm_fr", voice=202)])
    results = detector.classify_samples(to_int16(channels), 8000)
    assert [(result.channel, result.status, result.codec) for result in results] == [
        (0, "ok", "g729"),
        (1, "no_speech", None),
        (2, "ok", "gsm_fr"),
    ]


def test_a_copied_channel_is_marked(detector):
    first, second = detector.classify_samples(np.column_stack([call("g729")] * 2), 8000)
    assert (first.message, second.message, second.codec) == (None, "the same sound as channel 0", "g729")


@pytest.mark.parametrize("kind", sounds.SOUNDS)
@pytest.mark.parametrize("seconds", [3, 120])
def test_tones_noise_and_music_are_no_speech(detector, kind, seconds):
    (result,) = detector.classify(stored(sound(kind, seconds), "ALAW"))
    assert (result.status, result.codec, result.chain) == ("no_speech", None, []) and result.message


def test_under_half_a_second_of_speech_is_no_speech(detector):
    word = call("g729")[4000:6800]
    assert detector.classify_samples(word, 8000)[0].status == "no_speech"
    assert detector.classify_samples(np.pad(word, 40_000), 8000)[0].status == "no_speech"


def test_a_little_speech_is_found_in_a_long_silence(detector):
    (result,) = detector.classify_samples(np.pad(call("g729", 4), (150 * 8000, 20 * 8000)), 8000)
    assert result.codec == "g729"


def test_ringing_a_prompt_and_hold_music_do_not_decide(detector):
    opening = [sound("ringing", 10), call("gsm_fr", 8, voice=203), round_trip(sound("melody", 70), 8000, "speex")]
    (result,) = detector.classify(stored(np.concatenate([*opening, call("g723_1", 50)]), "ULAW"))
    assert result.chain == ["g723_1", "g711"]


def test_an_easy_call_is_settled_early(detector):
    (result,) = detector.classify(stored(np.tile(call("g723_1", 20), 9), "ULAW"))
    assert result.codec == "g723_1" and result.analysed_s < 10


def test_both_parties_of_a_mono_call_are_found(detector):
    first_talks = np.arange(60 * 8000) % 88_000 < 56_000
    (result,) = detector.classify_samples(
        np.where(first_talks, call("g723_1", 60), call("gsm_fr", 60, voice=202)), 8000
    )
    assert (result.codec, result.also_found) == ("g723_1", ["gsm_fr"])


def test_the_timeline_finds_a_splice_and_tiles_the_recording(detector):
    samples = call("g723_1", 20)
    assert [segment.codec for segment in detector.classify_samples(samples, 8000, timeline=True)[0].segments] == [
        "g723_1"
    ]
    samples[9 * 8000 : 12 * 8000] = call("mp3", 3, bitrate_kbps=8)
    segments = detector.classify_samples(np.pad(samples, (0, 40_000)), 8000, timeline=True)[0].segments
    assert [segment.codec for segment in segments] == ["g723_1", "mp3", "g723_1"]
    assert [segment.start_s for segment in segments] == pytest.approx([0, 9, 12], abs=1)
    assert [segment.end_s for segment in segments] == [segments[1].start_s, segments[2].start_s, 25]


def test_full_band_audio_gets_no_confident_pcm(detector):
    speech = resample(speak(204, 6), RATE, 48000)
    full_band = speech + 0.1 * speech * np.cos(np.arange(len(speech)) * 2 * np.pi * 14000 / 48000)
    (result,) = detector.classify_samples(full_band, 48000, timeline=True)
    assert result.bandwidth_hz > 14000
    assert all(each.codec != "pcm" or each.confidence <= 0.5 for each in (result, *result.segments))


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(0, 30_000), st.sampled_from([8000, 11025, 12345, 44100]), st.floats(1e-6, 1e5), st.booleans())
def test_any_length_rate_and_level_gives_a_coherent_result(detector, length, rate, gain, timeline):
    (result,) = detector.classify_samples(np.resize(speak(205, 2), length) * gain, rate, timeline=timeline)
    assert result.status in ("ok", "no_speech") and result.analysed_s <= result.duration_s + 1e-3
    if result.status == "ok":
        assert 0 <= result.confidence <= 1 and result.codec == (result.chain or ["pcm"])[0]
        assert not timeline or (result.segments[0].start_s, result.segments[-1].end_s) == (0, result.duration_s)


def test_an_unreadable_file_is_an_error_that_names_it(detector, tmp_path):
    (tmp_path / "page.wav").write_text("<Error/>")
    for name in ("page.wav", "absent.wav"):
        (result,) = detector.classify(tmp_path / name)
        assert (result.status, result.channel, result.path) == ("error", None, str(tmp_path / name))
        assert name in result.message


def test_a_model_folder_that_cannot_be_used_says_why(tmp_path):
    with pytest.raises(CodecDetectError, match="not a model folder"):
        Detector(tmp_path)
    folder = shutil.copytree(SHIPPED, tmp_path / "model")
    (folder / "model.onnx").write_bytes(b"nonsense")
    with pytest.raises(CodecDetectError, match=r"model\.onnx .* is damaged"):
        Detector(folder)
    (folder / "model.json").write_text(json.dumps({"format_version": 3}))
    with pytest.raises(CodecDetectError, match="newer codecdetect"):
        Detector(folder)


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.integers(4000, 2_000_000), st.integers(1, 12), st.integers(1, 300))
def test_a_route_reads_each_block_once_and_ends(frames, first_look, most_blocks):
    grid = Grid(ArrayRecording(np.zeros(frames, np.int16), 8000), 0.4, 0.8)
    route, blocks = Route(grid, first_look, most_blocks), []
    while not route.has_ended:
        blocks += route.take(2, [block + 1 for block in blocks[-1:]] * 2) or route.take(7)
    assert len(blocks) == len(set(blocks)) == min(grid.blocks, most_blocks) and max(blocks) < grid.blocks


@pytest.mark.parametrize("subtype", ["MPEG_LAYER_III", "GSM610"])
def test_skipping_pauses_keeps_the_quieter_party(subtype):
    loud, quiet = call("pcm", 2), call("pcm", 2, voice=201) / 5
    pause = np.random.default_rng(0).normal(0, 3e-4, len(loud))
    file = stored(np.concatenate([loud, pause, quiet]), subtype, "WAV" if subtype == "GSM610" else "MP3")
    with open_recording(io.BytesIO(file)) as recording:
        grid = Grid(recording, 0.4, 0)
        kept = grid.without_pauses(list(range(13)), [0])
    assert {1, 2, 11, 12} <= set(kept) and not {7, 8} & set(kept)
