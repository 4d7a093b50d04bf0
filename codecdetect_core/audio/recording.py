"""What every reader offers: the recording's facts, and any block of its samples."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, Self

import numpy as np

from codecdetect_core.audio.encodings import BITS_PER_SAMPLE, Samples, container_codec, to_float
from codecdetect_core.audio.source import Source
from codecdetect_core.errors import RecordingError
from codecdetect_core.labels import PCM

MIN_SAMPLE_RATE = 8_000
MAX_SAMPLE_RATE = 768_000
MAX_CHANNELS = 256
MAX_HOURS = 48

CUT_OFF = "the file is cut off"
UNDECODABLE_PART = "part of the file is damaged and can't be decoded"
# Some programs store floats on the scale of 16- or 32-bit integers. Anything larger is no sound.
_LARGEST_SAMPLE = 2.0**31
_MOST_SAMPLES_KEPT = 10_000_000
_LAWS: dict[str, Literal["ulaw", "alaw"]] = {"pcm_mulaw": "ulaw", "pcm_alaw": "alaw"}

# Decoded samples, shaped (n, channels), and the frame at which they start.
Piece = tuple[int, Samples]


class Recording(ABC):
    """An open recording. A frame is one sample of each channel.

    `damage` says in plain words what is wrong with the file. Reading may find more, so look at it last.
    """

    _shows_level = False  # whether `_coded_level` works

    def __init__(self, encoding: str, sample_rate: int, channels: int, source: Source | None = None) -> None:
        if sample_rate <= 0 or channels <= 0:
            raise RecordingError(f"it claims {channels} channels at {sample_rate} Hz")
        if not MIN_SAMPLE_RATE <= sample_rate <= MAX_SAMPLE_RATE:
            limits = f"{MIN_SAMPLE_RATE} to {MAX_SAMPLE_RATE} Hz"
            raise RecordingError(f"its sample rate, {sample_rate} Hz, is outside the limits of {limits}", "limit")
        if channels > MAX_CHANNELS:
            raise RecordingError(f"it has {channels} channels, and the limit is {MAX_CHANNELS}", "limit")
        self.sample_rate, self.channels = sample_rate, channels
        self.encoding = encoding
        self.container_codec = container_codec(encoding)
        self.lossy = self.container_codec != PCM
        self.g711_law = _LAWS.get(encoding)
        # Of one channel, where the codec codes each on its own.
        self.bitrate_kbps = round(BITS_PER_SAMPLE.get(encoding, 0) * sample_rate / 1000, 1) or None
        self.damage: str | None = None
        self.frames = 0
        self._source = source

    @property
    def duration_s(self) -> float:
        return self.frames / self.sample_rate

    def read(self, start: int, count: int) -> Samples:
        """`count` frames from `start`, fewer at the end, shaped (n, channels). What can't be decoded is silence."""
        stop = min(start + count, self.frames)
        start = max(start, 0)
        return self.read_many([start], max(stop - start, 0))[0]

    def read_many(self, starts: Sequence[int], count: int) -> Samples:
        """`count` frames from each start, shaped (len(starts), count, channels). Outside the recording is silence."""
        blocks = np.zeros((len(starts), count, self.channels), np.float32)
        try:
            for index, first, stop in self._within(starts, count):
                offset = first - starts[index]
                self._fill(blocks[index, offset : offset + stop - first], first)
        finally:
            if self._source:
                self._source.raise_failure()
        if not (blocks.min(initial=0) >= -_LARGEST_SAMPLE and blocks.max(initial=0) <= _LARGEST_SAMPLE):
            self.note_damage("some samples are NaN, infinite or far out of range, and count as silence")
            blocks[~(np.abs(blocks) <= _LARGEST_SAMPLE)] = 0
        return blocks

    def loudness(self, starts: Sequence[int], count: int) -> Samples | None:
        """A rough level for each stretch and channel, told without decoding; None where the encoding doesn't show one.

        It is a mean over the stretch, in about dB from no fixed zero, so it only ranks stretches of one recording.
        """
        if not (self._shows_level and self._source):
            return None
        levels = np.full((len(starts), self.channels), -np.inf, np.float32)
        with self._source.keeping():
            for index, first, stop in self._within(starts, count):
                levels[index] = self._coded_level(first, stop - first)
        return levels

    def close(self) -> None:  # noqa: B027 - most readers hold nothing
        """Frees the decoder. The file stays open."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @abstractmethod
    def _fill(self, block: Samples, start: int) -> None:
        """Writes the frames from `start` on over the zeros of `block`, which lies within the recording."""

    def _coded_level(self, start: int, count: int) -> float | Sequence[float]:
        """The level of a stretch within the recording, for all channels or for each."""
        raise NotImplementedError

    def _within(self, starts: Sequence[int], count: int) -> Iterator[tuple[int, int, int]]:
        """For each stretch that reaches into the recording: its index, and where that part starts and stops."""
        for index, start in enumerate(map(int, starts)):
            first, stop = max(start, 0), min(start + count, self.frames)
            if first < stop:
                yield index, first, stop

    def _check_length(self, frames: int) -> int:
        if frames > MAX_HOURS * 3600 * self.sample_rate:
            raise RecordingError(f"it is longer than the limit of {MAX_HOURS} hours", "limit")
        return frames

    def note_damage(self, damage: str) -> None:
        self.damage = self.damage or damage

    def note_promised_length(self, promised_s: float) -> None:
        self.note_damage(f"{CUT_OFF} after {self.duration_s:.1f} of its {promised_s:.1f} s")


def _assemble(pieces: Iterable[Piece], block: Samples, start: int) -> None:
    for position, samples in pieces:
        first, last = max(position, start), min(position + len(samples), start + len(block))
        if first < last:
            block[first - start : last - start] = samples[first - position : last - position]


class SequentialRecording(Recording):
    """A recording whose decoder runs forwards, and has to be started afresh for a jump."""

    _decode_through_s = 1.0  # a shorter jump ahead costs more than decoding what lies between
    _pieces: Iterator[Piece] | None = None
    _whole: Samples | None = None
    _held: list[Piece]
    _held_from = _decoded_to = 0

    @abstractmethod
    def _pieces_from(self, start: int) -> Iterator[Piece]:
        """Pieces in order, properly decoded from `start` on. They may begin earlier."""

    def _fill(self, block: Samples, start: int) -> None:
        stop = start + len(block)
        if self._decode_through_s == math.inf and self.frames * self.channels <= _MOST_SAMPLES_KEPT:
            # Each jump back would decode from the start again.
            if self._whole is None:
                whole = np.zeros((self.frames, self.channels), np.float32)
                _assemble(self._pieces_from(0), whole, 0)
                self._whole = whole
            block[:] = self._whole[start:stop]
            return
        reach = self._decoded_to + self._decode_through_s * self.sample_rate
        if self._pieces is None or not self._held_from <= start <= reach:
            self._pieces, self._held, self._decoded_to = self._pieces_from(start), [], 0
        self._held = [piece for piece in self._held if piece[0] + len(piece[1]) > start]
        self._held_from = start
        while self._decoded_to < stop and (piece := next(self._pieces, None)):
            self._decoded_to = piece[0] + len(piece[1])
            if self._decoded_to > start:
                self._held.append(piece)
        _assemble(self._held, block, start)


class ArrayRecording(Recording):
    """Samples in memory: integers or floats, shaped (n,) or (n, channels)."""

    def __init__(self, samples: np.ndarray, sample_rate: float) -> None:
        samples = np.asarray(samples)
        if samples.ndim not in (1, 2):
            raise RecordingError(f"samples must be shaped (n,) or (n, channels), not {samples.shape}")
        if samples.dtype.kind != "f" and samples.dtype.name not in ("uint8", "int8", "int16", "int32"):
            raise RecordingError(f"samples must be int16 or float, not {samples.dtype}")
        self._samples = samples[:, None] if samples.ndim == 1 else samples
        frames, channels = self._samples.shape
        if frames <= MAX_CHANNELS < channels:
            raise RecordingError(f"samples must be shaped (n, channels), so transpose these {samples.shape}", "limit")
        super().__init__(PCM, round(sample_rate), channels)
        self.frames = self._check_length(frames)

    def _fill(self, block: Samples, start: int) -> None:
        block[:] = to_float(self._samples[start : start + len(block)])
