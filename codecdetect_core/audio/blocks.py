"""Encodings whose blocks all have one size, so that arithmetic finds any moment and only its bytes are read."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from codecdetect_core.audio.encodings import SAMPLE_WIDTHS, Samples, unpack
from codecdetect_core.audio.recording import UNDECODABLE_PART, Recording
from codecdetect_core.audio.source import Source

# Frames after which a speech decoder that started anywhere has caught up with one that ran from the beginning.
SPEECH_WARM_UP = 4000
# Bytes and samples of a frame.
_SPEECH_FRAMES = {"gsm": (33, 160), "gsm_ms": (65, 320), "adpcm_g722": (1, 2), "g729": (10, 80)}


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

    def _read(self, start: int, stop: int) -> Samples:
        codec = self._codec
        first = max(start - codec.warm_up_frames, 0) // codec.block_frames
        count = math.ceil(stop / codec.block_frames) - first
        stored = self._read_at(self._offset + first * codec.block_bytes, count * codec.block_bytes)
        samples = codec.decode(stored[: len(stored) - len(stored) % codec.block_bytes]).reshape(-1, self.channels)
        skip = start - first * codec.block_frames
        block = samples[skip : skip + stop - start]
        if len(block) < stop - start:
            self.note_damage(UNDECODABLE_PART)
            block = np.pad(block, ((0, stop - start - len(block)), (0, 0)))
        return self._finite(block) if codec.encoding.startswith("pcm_f") else block
