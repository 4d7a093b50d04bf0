"""NIST SPHERE, the format of telephone corpora, with or without shorten compression."""

import re

import numpy as np

from codecdetect_core.audio.blocks import BlockRecording, plain_samples
from codecdetect_core.audio.encodings import G711_LEVELS, SAMPLE_WIDTHS, Samples
from codecdetect_core.audio.recording import Recording
from codecdetect_core.audio.source import Source
from codecdetect_core.errors import RecordingError

_G711 = {"ulaw": "pcm_mulaw", "mu-law": "pcm_mulaw", "alaw": "pcm_alaw"}
_MAX_HEADER_BYTES = 65_536
# A shorten stream opens with its sample type. For each type of µ-law: the bits that state it; bits that state 16-bit
# PCM instead and keep the rest in step with the bytes; and the µ-law code of each stored value from -128 to 127.
_SHORTEN_ULAW = {
    "1001": ("011110000101", [127, *range(127), *range(255, 127, -1)]),
    "010011000": ("010010101", [*range(128), *range(255, 127, -1)]),
}


def open_sphere(source: Source, start: int) -> Recording:
    header = source.read_at(start, _MAX_HEADER_BYTES).partition(b"end_head")[0].decode("latin-1")
    fields = dict(re.findall(r"(?m)^(\w+) -\w+ (\S+)", header))
    try:
        offset = start + abs(int(header[8:16]))
        sample_rate, channels = round(float(fields["sample_rate"])), int(fields.get("channel_count", 1))
        width, promised = int(fields.get("sample_n_bytes", 2)), int(fields.get("sample_count", 0))
    except (KeyError, ValueError, OverflowError):
        raise RecordingError("its SPHERE header is cut off or damaged") from None
    coding = fields.get("sample_coding", "pcm").lower()
    order = "" if width == 1 else "be" if fields.get("sample_byte_format", "01") in ("10", "210", "3210") else "le"
    encoding = f"pcm_s{8 * width}{order}" if coding == "pcm" else _G711.get(coding)

    if "embedded-shorten" in coding and not coding.startswith("alaw"):
        recording = _open_shorten(source, offset, sample_rate, channels)
    elif encoding in SAMPLE_WIDTHS:
        codec = plain_samples(encoding, channels)
        recording = BlockRecording(source, offset, max(source.size - offset, 0), codec, sample_rate, channels)
    else:
        raise RecordingError(f"there is no decoder for its encoding (SPHERE {coding[:40]!r})", "unsupported")
    # Some corpora count the samples of all channels together.
    if recording.frames < promised < 1 << 40 and promised != recording.frames * channels:
        recording.note_promised_length(promised / sample_rate)
    return recording


def _open_shorten(source: Source, offset: int, sample_rate: int, channels: int) -> Recording:
    """FFmpeg decodes only PCM from shorten. µ-law is packed alike, so it is passed off as PCM and mapped back."""
    from codecdetect_core.audio.container import open_container

    opening, codes = source.read_at(offset, 7), None
    bits = f"{int.from_bytes(opening[5:]):016b}"
    for ulaw_bits, (pcm_bits, ulaw_codes) in _SHORTEN_ULAW.items():
        if bits.startswith(ulaw_bits):
            mended = pcm_bits + bits.removeprefix(ulaw_bits)
            opening, codes = opening[:5] + int(mended, 2).to_bytes(len(mended) // 8), ulaw_codes
    header = (
        f"NIST_1A\n   1024\nchannel_count -i {channels}\nsample_rate -i {sample_rate}\nsample_n_bytes -i 2\n"
        "sample_coding -s26 pcm,embedded-shorten-v2.00\nend_head\n"
    )
    recording = open_container(source, "nistsphere", offset + 7, header.encode().ljust(1024) + opening)
    return _Ulaw(recording, codes) if codes else recording


class _Ulaw(Recording):
    def __init__(self, stored: Recording, codes: list[int]) -> None:
        super().__init__("pcm_mulaw", stored.sample_rate, stored.channels)
        self._stored, self._levels = stored, G711_LEVELS["pcm_mulaw"][codes]
        self.frames, self.damage = stored.frames, stored.damage

    def close(self) -> None:
        self._stored.close()

    def _fill(self, block: Samples, start: int) -> None:
        values = (self._stored.read(start, len(block)) * 32768).astype(np.intp)
        self.damage = self.damage or self._stored.damage
        block[:] = self._levels.take(values + 128, mode="clip")
