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
    _warm_up: int  # coded frames that a fresh decoder needs before its output is right
    _delay = 0  # samples that the encoder put before the sound

    @abstractmethod
    def _coded(self, first: int, stop: int) -> tuple[bytes, Sequence[int]]:
        """The coded frames from `first` to `stop`, joined, and their bounds. A lost frame is empty."""

    def _fresh_decoder(self) -> av.AudioCodecContext:
        return ffmpeg.new_decoder(self.encoding, self.sample_rate)

    def _is_pause(self, frame: bytes) -> bool:
        """Whether a frame that gives no samples was meant to give none."""
        return False

    def _read(self, start: int, stop: int) -> Samples:
        start, stop = start + self._delay, stop + self._delay
        wanted = start // self._frame_length
        first = max(wanted - self._warm_up, 0)
        coded, bounds = self._coded(first, (stop - 1) // self._frame_length + 1)
        samples = ffmpeg.decode_at_once(self._fresh_decoder(), coded) if coded else None
        if samples is None or len(samples) != (len(bounds) - 1) * self._frame_length:
            samples = self._decode_one_by_one([coded[begin:end] for begin, end in pairwise(bounds)], wanted - first)
        skip = first * self._frame_length
        return self._finite(ffmpeg.with_channels(samples[start - skip : stop - skip], self.channels))

    def _decode_one_by_one(self, frames: list[bytes], warm_up: int) -> Samples:
        decoder = self._fresh_decoder()
        block = np.zeros((len(frames), self._frame_length, self.channels), np.float32)
        for index, frame in enumerate(frames):
            if self._is_pause(frame):
                continue
            if frame and len(samples := ffmpeg.decode_at_once(decoder, frame)) == self._frame_length:
                block[index] = ffmpeg.with_channels(samples, self.channels)
            elif index >= warm_up:
                self.note_damage(UNDECODABLE_PART)
        return block.reshape(-1, self.channels)
