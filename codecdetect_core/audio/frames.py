"""Streams of frames that each state their own length, with no index: the part that MP3 and AMR share."""

from abc import abstractmethod
from collections.abc import Sequence
from itertools import pairwise

import av
import numpy as np

from codecdetect_core.audio import ffmpeg
from codecdetect_core.audio.encodings import Samples
from codecdetect_core.audio.recording import UNDECODABLE_PART, Recording


class FrameRecording(Recording):
    _frame_length: int  # samples in a coded frame
    _warm_up: int  # coded frames that a fresh decoder may need before its output is right
    _delay = 0  # samples that the encoder put before the sound

    @abstractmethod
    def _coded(self, first: int, stop: int) -> tuple[bytes, Sequence[int]]:
        """Bytes in which the coded frames from `first` to `stop` follow one another, and their bounds in them.

        A lost frame is empty.
        """

    def _fresh_decoder(self) -> av.AudioCodecContext:
        return ffmpeg.new_decoder(self.encoding, self.sample_rate)

    def _is_pause(self, frame: bytes) -> bool:
        """Whether a frame that gives no samples was meant to give none."""
        return False

    def _first_needed(self, coded: bytes, bounds: Sequence[int], skip: int) -> int:
        """With which of these frames a fresh decoder must start, to be right after `skip` samples of them all."""
        return 0

    def _stretch(self, start: int, count: int) -> tuple[bytes, Sequence[int], int]:
        """The coded frames of a stretch and its warm-up, their bounds, and how many of their samples lie before it."""
        start += self._delay
        first = max(start // self._frame_length - self._warm_up, 0)
        return *self._coded(first, (start + count - 1) // self._frame_length + 1), start - first * self._frame_length

    def _fill(self, block: Samples, start: int) -> None:
        coded, bounds, skip = self._stretch(start, len(block))
        first = self._first_needed(coded, bounds, skip)
        bounds, skip = bounds[first:], skip - first * self._frame_length
        samples = ffmpeg.decode_at_once(self._fresh_decoder(), coded[bounds[0] : bounds[-1]])
        if len(samples) != (len(bounds) - 1) * self._frame_length:
            frames = [coded[begin:end] for begin, end in pairwise(bounds)]
            samples = self._decode_one_by_one(frames, skip // self._frame_length)
        block[:] = ffmpeg.with_channels(samples[skip : skip + len(block)], self.channels)

    def _decode_one_by_one(self, frames: list[bytes], warm_up: int) -> Samples:
        decoder = self._fresh_decoder()
        block = np.zeros((len(frames), self._frame_length, self.channels), np.float32)
        for index, frame in enumerate(frames):
            if self._is_pause(frame):
                continue
            if len(samples := ffmpeg.decode_at_once(decoder, frame)) == self._frame_length:
                block[index] = ffmpeg.with_channels(samples, self.channels)
            elif index >= warm_up:
                self.note_damage(UNDECODABLE_PART)
        return block.reshape(-1, self.channels)
