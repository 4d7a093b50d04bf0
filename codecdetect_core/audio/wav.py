"""WAV, RIFX and RF64. Recorders often leave their sizes wrong, so the file's own length has the last word."""

import io
import re
import struct
from dataclasses import dataclass

import numpy as np

from codecdetect_core.audio.blocks import SPEECH_WARM_UP, BlockCodec, BlockRecording, plain_samples, speech_frames
from codecdetect_core.audio.cuts import UNKNOWN_SIZE
from codecdetect_core.audio.encodings import SAMPLE_WIDTHS, Samples
from codecdetect_core.audio.recording import Recording
from codecdetect_core.audio.source import Source
from codecdetect_core.errors import RecordingError

_PCM, _MS_ADPCM, _FLOAT, _IMA_ADPCM, _GSM, _EXTENSIBLE = 0x1, 0x2, 0x3, 0x11, 0x31, 0xFFFE
_G711 = {0x6: "pcm_alaw", 0x7: "pcm_mulaw", 0x101: "pcm_mulaw", 0x102: "pcm_alaw"}
_MPEG = (0x50, 0x55)
_VENDOR_CODECS = {
    range(0x69, 0x7A): "Voxware or Lernout & Hauspie",
    range(0x1100, 0x1105): "Lernout & Hauspie",
    range(0x181C, 0x181D): "Voxware RT24",
}
_NMS_ADPCM = 0x38
_CHUNK_NAME = re.compile(rb"[A-Za-z_][\w ]{3}")
_MAX_CHUNKS = 1000
_PROBE_BYTES = 2048


@dataclass(frozen=True)
class _Header:
    order: str  # struct's sign for the byte order
    fmt: bytes  # the body of the format chunk
    offset: int  # of the sound
    declared_size: int


def open_wav(source: Source, start: int) -> Recording | None:
    header = _read_header(source, start)
    tag, channels, sample_rate, byte_rate, block_bytes, bits = struct.unpack_from(header.order + "HHIIHH", header.fmt)
    if tag == _EXTENSIBLE and len(header.fmt) >= 28:
        tag = struct.unpack_from(header.order + "I", header.fmt, 24)[0]
    size, followed_by_wav = _true_size(source, header, byte_rate)
    if not size:
        raise RecordingError("it has a WAV header but no sound")

    recording: Recording | None
    if codec := _block_codec(header, tag, channels, sample_rate, block_bytes, bits):
        recording = BlockRecording(source, header.offset, size, codec, sample_rate, channels)
    elif tag in _MPEG:
        from codecdetect_core.audio.mpeg import open_mpeg

        recording = open_mpeg(source, header.offset, header.offset + size)
    elif tag == _NMS_ADPCM:
        from codecdetect_core.audio.sndfile import open_sndfile

        recording = open_sndfile(source, start)
    else:
        vendor = next((f"{name}, " for tags, name in _VENDOR_CODECS.items() if tag in tags), "")
        recording = _open_with_ffmpeg(source, header, size, block_bytes, f"{vendor}WAV format tag 0x{tag:04X}")

    if recording and size + block_bytes < header.declared_size < UNKNOWN_SIZE:
        recording.note_promised_length(recording.duration_s * header.declared_size / size)
    if recording and followed_by_wav:
        recording.note_damage("another WAV file is joined on behind this one, and was not read")
    return recording


def _read_header(source: Source, start: int) -> _Header:
    order = ">" if source.read_at(start, 4) == b"RIFX" else "<"
    position, fmt, long_size = start + 12, b"", 0
    sound: tuple[int, int] | None = None
    for _ in range(_MAX_CHUNKS):
        chunk = source.read_at(position, 8)
        if len(chunk) < 8:
            break
        name, size = struct.unpack(order + "4sI", chunk)
        position += 8
        if name == b"fmt ":
            fmt = source.read_at(position, min(size, 1024))
        elif name == b"ds64":
            long_size = int.from_bytes(source.read_at(position + 8, 8), "little")
        elif name == b"data":
            size = long_size or size
            sound = position, size
        if sound and len(fmt) >= 14:
            return _Header(order, fmt.ljust(16, b"\0"), *sound)
        position += size
        if size % 2 and source.read_at(position, 4) not in (b"fmt ", b"data", b"fact", b"LIST"):
            position += 1  # the padding, which some writers forget
    raise RecordingError("its WAV header is cut off or damaged")


def _true_size(source: Source, header: _Header, byte_rate: int) -> tuple[int, bool]:
    """The bytes of sound, and whether a second WAV file follows them."""
    available = source.size - header.offset
    surplus = available - header.declared_size
    if surplus <= 0:
        return available, False
    if header.declared_size and surplus < byte_rate:
        return header.declared_size, False
    # A recorder that died leaves the size of its last update, with sound behind it instead of a chunk or a tag.
    following = source.read_at(header.offset + header.declared_size, 64)
    for rest in (following, following[header.declared_size % 2 :]):
        chunk_size = struct.unpack_from(header.order + "I", rest.ljust(8, b"\xff"), 4)[0]
        if (_CHUNK_NAME.match(rest) and chunk_size <= surplus) or rest.startswith((b"ID3", b"APETAGEX", b"<?xml")):
            return header.declared_size, rest.startswith(b"RIFF")
    return available, False


def _block_codec(
    header: _Header, tag: int, channels: int, sample_rate: int, block_bytes: int, bits: int
) -> BlockCodec | None:
    if tag in _G711:
        return plain_samples(_G711[tag], channels)
    if tag in (_PCM, _FLOAT):
        # Writers get the block size wrong more often than the bits, except that 24 bits may sit in four bytes.
        width = 4 if bits > 16 and block_bytes == 4 * channels else (bits + 7) // 8
        kind, order = "f" if tag == _FLOAT else "s", "be" if header.order == ">" else "le"
        encoding = "pcm_u8" if (tag, width) == (_PCM, 1) else f"pcm_{kind}{8 * width}{order}"
        if encoding not in SAMPLE_WIDTHS:
            raise RecordingError(f"its WAV header claims samples of {bits} bits")
        return plain_samples(encoding, channels)

    if tag == _GSM and (channels, block_bytes) == (1, 65):
        return speech_frames("gsm_ms", sample_rate)
    if tag not in (_IMA_ADPCM, _MS_ADPCM) or bits != 4 or not 0 < 8 * channels < block_bytes:
        return None
    from codecdetect_core.audio import sndfile

    def decode(coded: bytes) -> Samples:
        # The wanted blocks as a little file of their own, whose sizes are right.
        return sndfile.decode(_plain_header(header, len(coded)) + coded)

    # FFmpeg takes the format chunks that libsndfile finds too short or odd.
    block_frames = len(decode(bytes(block_bytes)))
    encoding = "adpcm_ms" if tag == _MS_ADPCM else "adpcm_ima_wav"
    return BlockCodec(encoding, block_bytes, block_frames, decode) if block_frames else None


def _open_with_ffmpeg(source: Source, header: _Header, size: int, block_bytes: int, encoding_name: str) -> Recording:
    """FFmpeg would seek by the header's byte rate, which is often rounded or wrong. So a block's length is measured."""
    from codecdetect_core.audio.container import open_container

    def little_file(coded: bytes) -> Recording:
        return open_container(Source(io.BytesIO(coded)), "wav", 0, _plain_header(header, len(coded)), encoding_name)

    def decode(coded: bytes) -> Samples:
        try:
            with little_file(coded) as recording:
                return recording.read(0, recording.frames)
        except RecordingError:
            return np.zeros(0, np.float32)

    blocks = 1 + _PROBE_BYTES // max(block_bytes, 1)
    if 0 < 2 * blocks * block_bytes <= size:
        coded = source.read_at(header.offset, 2 * blocks * block_bytes)
        with little_file(coded) as probe:
            block_frames, rest = divmod(probe.frames, 2 * blocks)
            if block_frames and not rest and 2 * len(decode(coded[: len(coded) // 2])) == probe.frames:
                codec = BlockCodec(probe.encoding, block_bytes, block_frames, decode, SPEECH_WARM_UP)
                return BlockRecording(source, header.offset, size, codec, probe.sample_rate, probe.channels)
    return open_container(source, "wav", header.offset, _plain_header(header, min(size, UNKNOWN_SIZE)), encoding_name)


def _plain_header(header: _Header, size: int) -> bytes:
    fmt = header.fmt + bytes(len(header.fmt) % 2)
    magic = b"RIFX" if header.order == ">" else b"RIFF"
    fields = magic, 20 + len(fmt) + size, b"WAVEfmt ", len(fmt), fmt, b"data", size
    return struct.pack(f"{header.order}4sI8sI{len(fmt)}s4sI", *fields)
