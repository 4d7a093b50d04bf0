import csv
import io
import subprocess
from pathlib import Path

import numpy as np
import pytest
import soundfile

from codecdetect_core.audio import ArrayRecording, RawFormat, open_recording
from codecdetect_core.errors import CodecDetectError, RecordingError
from tests.audio.recordings import FORMATS, LOSSLESS, LOSSY, encoded, ffmpeg, opened, read_all, speech, written

PUBLIC_SAMPLES = Path(__file__).parents[3] / "shared" / "formats"
PUBLIC_INDEX = PUBLIC_SAMPLES / "index.csv"
MP3 = [name for name in LOSSY if name.endswith(".mp3")]


def error_db(samples, reference):
    return 10 * np.log10(np.sum((samples - reference) ** 2) / np.sum(reference**2) + 1e-20)


def loudness(samples, sample_rate):
    """Of each 20 ms."""
    return np.array([part.std() for part in np.array_split(samples[: 11 * sample_rate], 550)])


@pytest.mark.parametrize("name", LOSSLESS)
def test_every_lossless_container_gives_the_same_samples(name):
    with opened(encoded(name), name) as recording:
        assert (recording.container_codec, recording.lossy, recording.damage) == ("pcm", False, None)
        # FFmpeg counts Wave64's padding as sound.
        assert recording.frames == len(speech()) + 3 * name.endswith("w64")
        for start in (70_001, 9_999, 0, 40_000, 41_000, len(speech()) - 8000):
            assert np.array_equal(recording.read(start, 8000)[:, 0] * 32768, speech()[start : start + 8000])


@pytest.mark.parametrize("name", LOSSY)
def test_lossy_formats_give_the_speech_and_name_their_codec(name):
    with opened(encoded(name), name) as recording:
        samples = recording.read(0, recording.frames)
        assert (recording.container_codec, recording.lossy, recording.damage) == (LOSSY[name][1], True, None)
    assert 11.99 <= recording.duration_s < 12.3
    assert samples.shape == (recording.frames, recording.channels)
    assert samples.dtype == np.float32
    heard, spoken = loudness(samples[:, 0], recording.sample_rate), loudness(speech() / 32768, 8000)
    assert max(np.corrcoef(heard, np.roll(spoken, delay))[0, 1] for delay in range(-3, 10)) > 0.9


@pytest.mark.parametrize("name", LOSSY)
def test_a_block_after_a_seek_is_what_decoding_from_the_start_gives(name):
    whole = read_all(encoded(name), name)
    with opened(encoded(name), name) as recording:
        length = recording.sample_rate // 4
        # These count time in milliseconds.
        slack = recording.sample_rate // 500 if name.endswith((".webm", ".flv")) else 0
        for start in (int(second * recording.sample_rate) for second in (9.7, 1.3, 5.21, 11.2, 6.4)):
            block = recording.read(start, length)
            errors = [error_db(block, whole[start + lag :][:length]) for lag in range(-slack, slack + 1)]
            assert min(errors) < -30, start


@pytest.mark.parametrize("name", ["ulaw.wav", "ima.wav", "plain.flac", "aac.m4a", "layer2.mp2", *MP3])
def test_scattered_stretches_are_exactly_what_decoding_from_the_start_gives(name):
    whole, count = read_all(encoded(name)), 1500
    starts = [-2000, -700, *np.random.default_rng(0).integers(len(whole), size=60), len(whole) - 700, len(whole)]
    padded = np.pad(whole, ((2000, count), (0, 0)))
    with opened(encoded(name)) as recording:
        stretches = recording.read_many(starts, count)
        assert recording.damage is None
    assert stretches.dtype == np.float32
    np.testing.assert_allclose(stretches, [padded[2000 + start :][:count] for start in starts], atol=1e-7)


@pytest.mark.parametrize("application", ["voip", "lowdelay"])
def test_opus_has_caught_up_in_each_of_its_modes(application):
    stored = ffmpeg(written(speech()), f"-b:a 16k -compression_level 2 -application {application}", "a.opus")
    whole, starts = read_all(stored), range(11 * 48000, 4 * 48000, -17_000)
    for start, stretch in zip(starts, opened(stored).read_many(starts, 19_200), strict=True):
        assert error_db(stretch, whole[start : start + 19_200]) < -50


@pytest.mark.parametrize(
    ("options", "name"),
    [("-c:a libgsm_ms -af pan=mono|c0=c0", "a.wav"), ("-af pan=mono|c0=c0", "a.gsm"), ("-b:a 32k", "a.mp3"),
     ("-q:a 6 -af pan=mono|c0=c0", "a.mp3"), ("-b:a 128k -ar 44100", "a.mp3"),
     ("-b:a 64k -ar 32000 -af pan=mono|c0=c0", "a.mp3")],
)  # fmt: skip
def test_loudness_tells_each_party_s_speech_from_its_pauses(options, name):
    talking = np.arange(12)[:, None] // 2 % 2 == [0, 1]  # by second and party
    voice = np.tile(speech()[5 * 8000 : 6 * 8000], 12)[:, None] / 32768
    call = voice * talking.repeat(8000, axis=0) + np.random.default_rng(0).normal(0, 3e-4, (96_000, 2))
    file = io.BytesIO(ffmpeg(written(call), options, name))
    with open_recording(file, name=name) as recording:
        count = recording.sample_rate // 2
        starts = [int((second + 0.3) * recording.sample_rate) for second in range(13)]
        levels = recording.loudness(starts, count)
        file.close()  # what was looked at is not fetched again
        assert recording.read_many(starts, count).any()
    assert np.isneginf(levels[12]).all()
    for channel, talks in zip(levels[:12].T, talking.T[: levels.shape[1]], strict=True):
        assert channel[talks].min() > channel[~talks].max()


@pytest.mark.parametrize("name", ["ulaw.wav", "layer2.mp2", "voice.opus"])
def test_other_encodings_show_no_loudness(name):
    assert opened(encoded(name)).loudness([0], 8000) is None


@pytest.mark.parametrize("name", ["ulaw.wav", "alaw.au", "gsm.wav", "ms.wav", "8k.mp3", "stereo.mp3", "vbr.mp3"])
def test_samples_match_another_decoder(name):
    reference = soundfile.read(io.BytesIO(ffmpeg(encoded(name), "-c:a pcm_f32le", "x.wav")), always_2d=True)[0]
    np.testing.assert_allclose(read_all(encoded(name)), reference, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "kbps"),
    {"ulaw.wav": 64, "gsm.wav": 13, "ima.wav": 32, "g726.wav": 32, "g723.wav": 6.3, "8k.mp3": 8, "bare.mp3": 32,
     "nb.amr": 12.2, "dtx.3gp": 7.4, "wb.amr": 12.65, "plain.flac": None}.items(),
)  # fmt: skip
def test_bit_rate(name, kbps):
    assert opened(encoded(name)).bitrate_kbps == kbps


@pytest.mark.parametrize("name", [name for name in FORMATS if not name.startswith("bare.") or name == "bare.mp3"])
def test_content_beats_the_extension_and_the_raw_option(name):
    misnamed = opened(encoded(name), *([] if name == "aac.ts" else ["call.ulaw"]))
    assert (misnamed.encoding, misnamed.frames) == ((right := opened(encoded(name))).encoding, right.frames)
    if name != "aac.ts":
        assert opened(encoded(name), raw=RawFormat("s16le", 8000)).encoding == right.encoding


@pytest.mark.parametrize("name", ["bare.ulaw", "bare.AL", "bare.SLN", "bare.gsm", "bare.g722"])
def test_a_headerless_file_under_another_name_is_never_guessed_at(name):
    for start in (0, len(encoded(name)) // 4):  # the second starts in the silence
        with pytest.raises(RecordingError, match="name its encoding"):
            opened(encoded(name)[start:], "call.wav")


def test_the_raw_option_serves_other_names_and_may_correct_an_extension_s_rate():
    stereo = np.stack([speech(), speech()[::-1]], axis=1)
    assert np.array_equal(
        read_all(stereo.astype(">i2").tobytes(), "a.raw", raw=RawFormat("S16BE", 16000, 2)), stereo / 32768
    )
    assert opened(encoded("bare.AL"), "a.alaw", raw=RawFormat("PCMU", 8000)).g711_law == "alaw"
    assert opened(encoded("bare.AL"), "a.alaw", raw=RawFormat("A-law", 16000)).sample_rate == 16000
    with pytest.raises(CodecDetectError, match="'wav' is not a raw encoding"):
        RawFormat("wav", 8000)
    with pytest.raises(RecordingError, match="doesn't hold GSM"):
        opened(encoded("bare.AL"), "a.gsm")


@pytest.mark.parametrize("kept", [0, 10**6])
def test_dialogic_adpcm_is_exact_after_a_jump(monkeypatch, kept):
    monkeypatch.setattr("codecdetect_core.audio.recording._MOST_SAMPLES_KEPT", kept)
    stored = written(speech()[:-1], format="RAW", subtype="VOX_ADPCM")
    whole = read_all(stored, "a.VOX")
    assert error_db(whole[:96_000, 0], speech()[:96_000] / 32768) < -10
    with opened(stored, "a.vox") as recording:
        for start in (70_001, 5_001):
            assert np.array_equal(recording.read(start, 999), whole[start : start + 999])


def test_headerless_g729_has_ten_bytes_to_ten_milliseconds():
    recording = opened(np.random.default_rng(0).bytes(3005), "a.G729")
    assert (recording.container_codec, recording.duration_s, recording.bitrate_kbps) == ("g729", 3, 8)
    assert recording.read(8000, 8000).std() > 0
    assert recording.damage is None


@pytest.mark.parametrize(
    ("options", "name"), [("", "a.wav"), ("", "a.flac"), ("-c:a pcm_s16le", "a.mka"), ("-c:a wavpack", "a.mka")]
)
def test_channels_stay_apart(options, name):
    parties = np.stack([np.roll(speech()[:16000], 500 * channel) * (channel > 0) for channel in range(8)], axis=1)
    assert np.array_equal(read_all(ffmpeg(written(parties), options, name)), parties / 32768)


def test_each_party_s_own_track_becomes_a_channel():
    stored = ffmpeg(
        written(speech()), "-filter_complex asplit[a][b];[b]areverse[c] -map [a] -map [c] -c:a flac", "a.mka"
    )
    assert np.array_equal(read_all(stored) * 32768, np.stack([speech(), speech()[::-1]], axis=1))


def test_a_pause_in_which_nothing_was_sent_keeps_its_length():
    stored = ffmpeg(encoded("voice.opus"), r"-c copy -bsf:a setts=ts=TS+gte(N\,300)*5000", "a.webm")
    with opened(stored) as recording:
        assert recording.duration_s == pytest.approx(17, abs=0.05)
        assert not recording.read(7 * 48000, 3 * 48000).any()
        assert recording.read(13 * 48000, 48000).std() > 0.01


def test_id3_in_front_of_another_format():
    assert np.array_equal(read_all(b"ID3\3\0\0\0\0\1\0" + bytes(128) + encoded("plain.flac"))[:, 0], speech() / 32768)


def test_a_stream_that_can_only_be_read():
    class Pipe:
        read = io.BytesIO(encoded("aac.m4a")).read

    assert open_recording(Pipe()).duration_s == pytest.approx(12, abs=0.1)


def sphere(fields, body):
    return (
        f"NIST_1A\n   1024\nchannel_count -i 1\nsample_rate -i 8000\n{fields}\nend_head\n".encode().ljust(1024) + body
    )


def shorten(values, sample_type):
    """Version 2, with no prediction."""

    def unsigned(value, low_bits):
        return "0" * (value >> low_bits) + "1" + f"{value:032b}"[32 - low_bits :]

    bits = "".join(unsigned(n.bit_length(), 2) + unsigned(n, n.bit_length()) for n in (sample_type, 1, 256, 0, 0, 0))
    for block in values.reshape(-1, 256).tolist():
        bits += unsigned(0, 2) + unsigned(7, 3) + "".join(unsigned(2 * n if n >= 0 else 2 * ~n + 1, 8) for n in block)
    bits += unsigned(4, 2)
    bits += "0" * (-len(bits) % 32)
    return b"ajkg\2" + int(bits, 2).to_bytes(len(bits) // 8)


@pytest.mark.parametrize("sample_type", [0, 8])
def test_sphere_with_shortened_ulaw(sample_type):
    codes = np.frombuffer(encoded("bare.ulaw")[: 256 * 40], np.uint8).astype(int)
    negative = codes - 128 if sample_type == 8 else np.where(codes == 127, -128, codes - 127)
    body = shorten(np.where(codes >= 128, 255 - codes, negative), sample_type)
    stored = sphere("sample_n_bytes -i 1\nsample_coding -s27 ulaw,embedded-shorten-v2.00", body)
    assert opened(stored).g711_law == "ulaw"
    assert np.array_equal(read_all(stored), read_all(encoded("bare.ulaw"), "a.ul")[: len(codes)])


def test_sphere_pcm_in_either_byte_order():
    for order, dtype in ("01", "<i2"), ("10", ">i2"):
        stored = sphere(f"sample_n_bytes -i 2\nsample_byte_format -s2 {order}", speech().astype(dtype).tobytes())
        assert np.array_equal(read_all(stored)[:, 0], speech() / 32768)


def test_amr_silence_frames_keep_their_time(tmp_path):
    (tmp_path / "s.wav").write_bytes(written(speech()))
    subprocess.run(["sox", "s.wav", "x.amr-nb", "pad", "1", "1"], cwd=tmp_path, check=True)
    with opened((tmp_path / "x.amr-nb").read_bytes()) as recording:
        samples = recording.read(0, recording.frames)[:, 0]
        assert (round(recording.duration_s, 1), recording.damage) == (14, None)
    assert np.corrcoef(loudness(samples[8000:], 8000), loudness(speech(), 8000))[0, 1] > 0.9


def test_arrays():
    assert np.array_equal(ArrayRecording(speech(), 8000).read(-5, 105), speech()[:100, None] / 32768)
    assert ArrayRecording(np.zeros((10, 2)), 8000).read(8, 5).shape == (2, 2)
    for samples, message in (np.zeros((2, 8000)), "transpose"), (np.zeros(9, np.int64), "int16 or float"):
        with pytest.raises(RecordingError, match=message):
            ArrayRecording(samples, 8000)


@pytest.mark.parametrize(
    "row",
    list(csv.DictReader(PUBLIC_INDEX.read_text().splitlines())) if PUBLIC_INDEX.exists() else [],
    ids=lambda row: row["file"],
)
def test_public_samples(row):
    path = PUBLIC_SAMPLES / row["file"]
    if row["file"] in ("voxware.wav", "sbc12.wav", "header_only.wav"):
        with pytest.raises(RecordingError, match=r"WAV format tag 0x|no sound"):
            opened(path.read_bytes())
        return
    with opened(path.read_bytes(), path.name) as recording:
        samples = recording.read(0, recording.frames)
        assert (recording.sample_rate, recording.channels) == (int(row["sample_rate"]), int(row["channels"]))
        assert recording.duration_s == pytest.approx(float(row["seconds"]), abs=0.02)
        assert bool(recording.damage) == (row["file"] == "evrc_named_wav.wav")  # which is the start of a longer file
    if row["decodes_with_soundfile"] == "yes" and recording.container_codec != "opus":
        reference = soundfile.read(path, always_2d=True)[0]
        np.testing.assert_allclose(samples, reference[: len(samples)], atol=1e-5)
