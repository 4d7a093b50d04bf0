import io
import struct
import tracemalloc

import numpy as np
import pytest

from codecdetect_core.audio import ArrayRecording, mpeg, open_recording
from codecdetect_core.errors import RecordingError
from tests.audio.recordings import FORMATS, encoded, ffmpeg, opened, read_all, speech, written
from tests.audio.test_formats import shorten, sphere


def patched(stored, offset, replacement):
    return stored[:offset] + replacement + stored[offset + len(replacement) :]


@pytest.mark.parametrize("size", [0, 16_000, 0x7FFFFFFF, 0xFFFFFFFF])
@pytest.mark.parametrize("name", ["s16le.wav", "gsm.wav", "ima.wav", "g726.wav", "mp3.wav"])
def test_wav_sizes_that_the_recorder_never_finished(name, size):
    stored = encoded(name)
    unfinished = patched(stored, stored.index(b"data") + 4, struct.pack("<I", size))
    samples, whole = read_all(patched(unfinished, 4, bytes(4))), read_all(stored)
    assert np.array_equal(samples[: len(whole)], whole)
    assert len(samples) <= len(whole) + 2  # a byte of padding
    assert opened(unfinished).damage is None


def test_wav_oddities():
    plain = written(speech())
    picture = b"id3 " + struct.pack("<I", 50_000) + bytes(range(250)) * 200
    for stored in (
        plain + picture,
        plain[:36] + b"note\3\0\0\0abc" + plain[36:],  # no padding after an odd chunk
        plain[:36] + b"note\3\0\0\0abc\0" + plain[36:],
        plain[:12] + plain[36:] + plain[12:36],  # the format comes last
        patched(plain, 32, b"\4\0"),  # a wrong block size
        written(speech(), endian="BIG"),
        written(speech(), endian="BIG", subtype="PCM_24"),
    ):
        assert np.array_equal(read_all(stored)[:, 0], speech() / 32768)
    assert "joined on" in opened(plain + plain).damage


@pytest.mark.parametrize(
    "name",
    ["ulaw.wav", "gsm.wav", "g726.wav", "plain.flac", "plain.aiff", "plain.au", "plain.caf", "plain.w64", "8k.mp3",
     "vbr.mp3", "bare.mp3", "adts.aac", "fragments.mp4", "voice.opus", "vorbis.ogg", "nb.amr", "video.mkv", "wma.wma"],
)  # fmt: skip
def test_a_cut_off_file_gives_what_is_there_and_says_so(name):
    stored = encoded(name)
    with opened(stored[: len(stored) * 2 // 3 + 11]) as recording:
        samples = recording.read(0, recording.frames)
        assert recording.damage
    assert 6.9 < recording.duration_s < 8.5
    sure = 6 * recording.sample_rate
    assert np.array_equal(samples[:sure], read_all(stored)[:sure])


@pytest.mark.parametrize("name", ["plain.flac", "8k.mp3", "vbr.mp3", "nb.amr", "aac.m4a"])
def test_a_hole_costs_only_its_own_stretch(name):
    stored = encoded(name)
    with opened(patched(stored, len(stored) // 2, b"\xaa" * (len(stored) // 20))) as recording:
        samples = recording.read(0, recording.frames)
        assert recording.damage
    whole, sure = read_all(stored), 3 * recording.sample_rate
    assert recording.duration_s > 11
    assert np.array_equal(samples[:sure], whole[:sure])
    assert samples[-sure:].std() == pytest.approx(whole[-sure:].std(), rel=0.1)


def test_an_mp3_stays_whole_when_two_threads_each_describe_its_stream():
    with opened(ffmpeg(written(speech()), "-b:a 32k", "a.mp3")) as recording:
        mpeg._kind.cache_clear()  # what the loser of that race sees
        assert recording.read(40_000, 8000).any() and recording.damage is None


def test_joined_mp3_files_are_read_to_the_end():
    with opened(encoded("8k.mp3") * 3) as recording:
        assert recording.duration_s == pytest.approx(36.5, abs=0.3)
        assert recording.read(30 * 8000, 8000).std() > 0.01
        assert recording.damage is None
    with opened(encoded("8k.mp3") + encoded("vbr.mp3")) as recording:
        assert (recording.sample_rate, bool(recording.damage)) == (16000, True)


@pytest.mark.parametrize("name", ["voice.opus", "vorbis.ogg", "aac.ts", "adts.aac", "nb.amr"])
def test_other_joined_files_are_read_to_the_end(name):
    with opened(encoded(name) + ffmpeg(written(speech()), FORMATS[name][0], name)) as recording:
        assert recording.duration_s == pytest.approx(24, abs=0.3)
        assert recording.read(20 * recording.sample_rate, recording.sample_rate).std() > 0.01
        assert recording.damage is None


@pytest.mark.parametrize("name", ["a.webm", "a.ogg"])
def test_a_clock_that_starts_late_is_no_length(name):
    recording = opened(ffmpeg(encoded("voice.opus"), "-c copy -output_ts_offset 5000", name))
    assert (round(recording.duration_s), recording.damage) == (12, None)


def test_a_leap_in_the_timestamps_is_no_length():
    stored = encoded("video.flv")
    last_tag = len(stored)
    while stored[last_tag := last_tag - 4 - int.from_bytes(stored[last_tag - 4 : last_tag])] != 8:  # 8 is sound
        pass
    assert opened(patched(stored, last_tag + 4, b"\x7f")).duration_s == pytest.approx(12, abs=0.2)


def test_flac_that_states_no_length():
    stored = encoded("plain.flac")
    assert np.array_equal(read_all(patched(stored, 22, bytes(4)))[:, 0], speech() / 32768)


def test_nan_and_infinity_become_silence():
    samples = speech() / 32768
    samples[[10, 20, 30, 40]] = np.nan, np.inf, -np.inf, 1e300
    stored = [written(samples, format=format, subtype="DOUBLE") for format in ("WAV", "CAF")]
    for recording in ArrayRecording(samples, 8000), *map(opened, stored):
        block = recording.read(0, 50)[:, 0]
        assert not block[10::10].any()
        assert np.array_equal(block[1:10], samples[1:10])
        assert "NaN" in recording.damage


@pytest.mark.parametrize(
    ("stored", "message"),
    [
        (b"", "empty"),
        (b"RIFF\x24\0\0\0WAVEfmt \x10\0\0\0\1\0\1\0\x40\x1f\0\0\x80\x3e", "header is cut off"),
        (b"<Error/>\n", "XML or HTML"),
        (b"\x02#!SILK_V3" + bytes(99), "SILK"),
        (b"just some words\n" * 99, "no known audio format"),
    ],
)
def test_what_is_no_recording_is_named(stored, message):
    with pytest.raises(RecordingError, match=message):
        opened(stored, "call.wav")


def test_a_video_without_sound():
    with pytest.raises(RecordingError, match="no sound track"):
        opened(ffmpeg(encoded("video.mp4"), "-an -c copy", "a.mp4"))


def test_a_playlist_is_never_followed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "other.ts").write_bytes(encoded("aac.ts"))
    for playlist in (
        "ffconcat version 1.0\nfile other.ts\n",
        f"#EXTM3U\n#EXT-X-TARGETDURATION:12\n#EXTINF:12,\n{tmp_path}/other.ts\n#EXT-X-ENDLIST\n",
    ):
        for tag in b"", b"ID3\3\0\0\0\0\0\0":
            with pytest.raises(RecordingError, match="playlist"):
                opened(tag + playlist.encode(), "a.m3u8")


class Endless(io.RawIOBase):
    """A header and many copies of a body, which counts the bytes that are read."""

    def __init__(self, header, body, copies):
        self.header, self.body, self.size = header, body, len(header) + len(body) * copies
        self.position = self.bytes_read = 0

    def seekable(self):
        return True

    def seek(self, offset, whence=0):
        self.position = offset + (0, self.position, self.size)[whence]
        return self.position

    def read(self, size):
        chunk = self.header[self.position :] or self.body[(self.position - len(self.header)) % len(self.body) :]
        chunk = chunk[: min(size, self.size - self.position)]
        self.position += len(chunk)
        self.bytes_read += len(chunk)
        return chunk


def repeated_wav(name, copies):
    header, mark, body = encoded(name).partition(b"data")
    return Endless(header + mark + b"\xff" * 4, body[4:][: int.from_bytes(body[:4], "little")], copies)


def test_limits_are_refused_from_the_header():
    plain = written(speech())
    too_long = repeated_wav("ulaw.wav", 15_000)
    for file, message in (
        (io.BytesIO(patched(plain, 24, struct.pack("<I", 4000))), "4000 Hz"),
        (io.BytesIO(patched(plain, 24, struct.pack("<I", 2_000_000))), "2000000 Hz"),
        (io.BytesIO(patched(plain, 22, struct.pack("<H", 300))), "300 channels"),
        (too_long, "48 hours"),
    ):
        with pytest.raises(RecordingError, match=message) as refusal:
            open_recording(file)
        assert refusal.value.kind == "limit"
    assert too_long.bytes_read < 10_000


def repeated_vbr_mp3(copies):
    stored = encoded("vbr.mp3")
    tag = stored.index(b"Xing")
    frames, size = struct.unpack_from(">II", stored, tag + 8)
    body = stored[stored.index(b"\xff\xf3", tag + 150) :]
    promise = struct.pack(">II", frames * copies, size + len(body) * (copies - 1))
    return Endless(patched(stored[: -len(body)], tag + 8, promise), body, copies)


@pytest.mark.parametrize("name", ["ulaw.wav", "gsm.wav", "g726.wav", "constant.mp3", "vbr.mp3"])
def test_ten_hours_are_read_from_a_few_small_ranges(name):
    if name == "constant.mp3":
        file = Endless(b"", ffmpeg(written(speech()), "-b:a 32k -write_xing 0 -id3v2_version 0", name), 3000)
    else:
        file = repeated_vbr_mp3(3000) if name == "vbr.mp3" else repeated_wav(name, 3000)
    with open_recording(file) as recording:
        blocks = [recording.read(recording.frames * n // 7, 2 * recording.sample_rate) for n in range(1, 7)]
        assert recording.damage is None
    assert recording.duration_s == pytest.approx(36_000, rel=0.02)
    assert all(block.std() > 0.01 for block in blocks)
    assert file.bytes_read < 500_000


@pytest.mark.parametrize("name", ["plain.flac", "voice.opus", "nb.amr", "8k.mp3"])
def test_reading_in_order_holds_only_the_current_block(name):
    stored = ffmpeg(encoded(name), "-af aloop=9:1000000 -compression_level 0 -ar 8000", name)
    with opened(stored) as recording:
        tracemalloc.start()
        for start in range(0, recording.frames, recording.sample_rate):
            recording.read(start, recording.sample_rate)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert recording.duration_s > 119
    assert peak < recording.frames * 4 / 8


@pytest.mark.parametrize("name", ["ulaw.wav", "plain.flac", "8k.mp3", "aac.m4a", "voice.opus"])
def test_a_failing_store_is_not_taken_for_a_damaged_recording(name):
    class Failing(io.BytesIO):
        reads_left = 0

        def read(self, size):
            self.reads_left -= 1
            if self.reads_left < 0:
                raise RecordingError("timed out", "transient")
            return super().read(size)

    for reads in range(200):
        file = Failing(encoded(name))
        file.reads_left = reads
        try:
            with open_recording(file) as recording:
                recording.read(0, recording.frames)
        except RecordingError as error:
            assert error.kind == "transient"
        else:
            assert reads > 0
            assert file.reads_left >= 0
            return
    pytest.fail("never read")


def corrupted(stored, rng):
    damaged = bytearray(stored)
    for _ in range(rng.integers(1, 6)):
        # Headers and indexes are at the ends, and are what the parsers read.
        place = int(
            rng.choice([rng.integers(64), rng.integers(1200), rng.integers(len(stored)), -rng.integers(1, 900)])
        )
        length = int(rng.choice([1, 2, 4, 500]))
        filling = [rng.bytes(length), bytes(length), b"\xff" * length, b""][rng.integers(4)]
        place %= max(len(damaged), 1)
        damaged[place : place + length] = filling
    return bytes(damaged[: rng.integers(len(stored))] if rng.random() < 0.25 else damaged)


def check_corrupted(stored, name, seeds):
    for seed in seeds:
        rng = np.random.default_rng(seed)
        try:
            with opened(corrupted(stored, rng), name) as recording:
                for start in 0, *rng.integers(recording.frames, size=2).tolist(), max(recording.frames - 100, 0):
                    levels = recording.loudness([start], 4000)
                    assert levels is None or np.isfinite(levels).all(), seed
                    block = recording.read(start, 4000)
                    assert block.shape == (min(4000, recording.frames - start), recording.channels), seed
                    assert block.dtype == np.float32, seed
                    assert np.isfinite(block).all(), seed
        except RecordingError as error:
            assert str(error), seed


@pytest.mark.parametrize("name", FORMATS)
def test_any_corruption_gives_samples_or_a_clear_error(name):
    has_own_parser = name.endswith((".wav", ".mp3", ".amr")) and not name.startswith("g72")
    check_corrupted(encoded(name), name, range(120 if has_own_parser else 20))


def test_corrupted_sphere_gives_samples_or_a_clear_error():
    values = speech()[: 256 * 8] // 256
    check_corrupted(sphere("sample_count -i 2048\nsample_n_bytes -i 2", speech()[:2048].tobytes()), None, range(300))
    check_corrupted(sphere("sample_coding -s27 ulaw,embedded-shorten-v2.00", shorten(values, 8)), None, range(200))
