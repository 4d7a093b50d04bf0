"""Encodings whose blocks all have one size, so that arithmetic finds any moment and only its bytes are read."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal

from codecdetect_core.audio.encodings import SAMPLE_WIDTHS, Samples, unpack
from codecdetect_core.audio.recording import UNDECODABLE_PART, Recording
from codecdetect_core.audio.source import Source

# Frames after which a speech decoder that started anywhere has caught up with one that ran from the beginning.
SPEECH_WARM_UP = 4000
# Bytes and samples of a frame.
_SPEECH_FRAMES = {"gsm": (33, 160), "gsm_ms": (65, 320), "adpcm_g722": (1, 2), "g729": (10, 80)}
# GSM 06.10 states the largest value of its excitation: the two bytes of a block that hold the first, and its 64 levels.
_GSM_MAXIMA: dict[str, tuple[int, Literal["big", "little"]]] = {"gsm": (6, "big"), "gsm_ms": (5, "little")}
_GSM_MAXIMA_DB = [20 * math.log10(step if step <= 16 else 2 ** (step / 8 + 2)) for step in range(1, 65)]


@dataclass(frozen=True)
class BlockCodec:
    encoding: str
    block_bytes: int
    block_frames: int
    decode: Callable[[bytes], Samples]  # whole blocks to interleaved samples, from a fresh decoder
    warm_up_frames: int = 0


def plain_samples(encoding: str, channels: int) -> BlockCodec:
    return BlockCodec(encoding, SAMPLE_WIDTHS[encoding] * channels, 1, partial(unpack, encoding=encoding))


def speech_frames(encoding: str, sample_rate: int) -> BlockCodec:
    def decode(coded: bytes) -> Samples:
        from codecdetect_core.audio import ffmpeg

        return ffmpeg.decode_at_once(ffmpeg.new_decoder(encoding, sample_rate), coded)

    return BlockCodec(encoding, *_SPEECH_FRAMES[encoding], decode, SPEECH_WARM_UP)


class BlockRecording(Recording):
    def __init__(
        self, source: Source, offset: int, size: int, codec: BlockCodec, sample_rate: int, channels: int
    ) -> None:
        super().__init__(codec.encoding, sample_rate, channels, source)
        self._read_at, self._offset, self._codec = source.read_at, offset, codec
        self.frames = self._check_length(size // codec.block_bytes * codec.block_frames)
        if self.lossy and not self.bitrate_kbps:
            self.bitrate_kbps = round(codec.block_bytes * 8 * sample_rate / codec.block_frames / channels / 1000, 1)
            if (self.encoding, self.bitrate_kbps) == ("g723_1", 6.4):
                self.bitrate_kbps = 6.3  # the rest is padding
        self._shows_level = codec.encoding in _GSM_MAXIMA

    def _stretch(self, start: int, count: int) -> tuple[bytes, int]:
        """The whole blocks of a stretch and its warm-up, and how many of their frames lie before it."""
        codec = self._codec
        first = max(start - codec.warm_up_frames, 0) // codec.block_frames
        blocks = math.ceil((start + count) / codec.block_frames) - first
        stored = self._read_at(self._offset + first * codec.block_bytes, blocks * codec.block_bytes)
        return stored[: len(stored) - len(stored) % codec.block_bytes], start - first * codec.block_frames

    def _coded_level(self, start: int, count: int) -> float:
        stored, skip = self._stretch(start, count)
        (offset, order), size = _GSM_MAXIMA[self.encoding], self._codec.block_bytes
        places = range(skip // self._codec.block_frames * size + offset, len(stored), size)
        levels = [_GSM_MAXIMA_DB[int.from_bytes(stored[at : at + 2], order) >> 7 & 63] for at in places]
        return sum(levels) / max(len(levels), 1)

    def _fill(self, block: Samples, start: int) -> None:
        stored, skip = self._stretch(start, len(block))
        samples = self._codec.decode(stored).reshape(-1, self.channels)
        samples = samples[skip : skip + len(block)]
        block[: len(samples)] = samples
        if len(samples) < len(block):
            self.note_damage(UNDECODABLE_PART)
