"""MP3, and the older layers of MPEG audio."""

import math
import re
from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import accumulate
from typing import NamedTuple

import av

from codecdetect_core.audio.frames import FrameRecording
from codecdetect_core.audio.recording import CUT_OFF, UNDECODABLE_PART, Recording
from codecdetect_core.audio.source import Source

# ISO 11172-3 and 13818-3, by (is MPEG-1, layer)
_KBPS = {
    (True, 1): range(32, 449, 32),
    (True, 2): (32, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 384),
    (True, 3): (32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320),
    (False, 1): (32, 48, 56, 64, 80, 96, 112, 128, 144, 160, 176, 192, 224, 256),
    (False, 2): (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160),
    (False, 3): (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160),
}
_RATES = {3: (44100, 48000, 32000), 2: (22050, 24000, 16000), 0: (11025, 12000, 8000)}
_SYNC = re.compile(rb"\xff(?=[\xe2-\xe7\xf2-\xf7\xfa-\xff][\x10-\xef])")
_PROOF_FRAMES = 6  # headers in a row, each where the last one says, that can't be chance
_PROBE_BYTES = 16_384
_MAX_FRAME_BYTES = 2_881
_MAX_JUNK_BYTES = 262_144
_WALK_BYTES = 1 << 20
_EXACT_UP_TO_BYTES = 8 << 20
_DECODER_DELAY = 529
_DECODER_MEMORY = 576 + 480  # samples: the granule that overlaps, and what the filter bank holds
_EMPTY_DB = 99.0  # on the scale of _granule_db, below any sound
_FRAMES_FOR_A_LEVEL = 3


@dataclass(frozen=True)
class _Kind:
    """What all frames of a stream share."""

    layer: int
    sample_rate: int
    frame_length: int
    sizes: dict[bytes, int]  # of a frame, by its first three bytes
    kbps: Sequence[int]


@cache
def _kind(version: int, layer: int, rate_index: int) -> _Kind:
    sample_rate, kbps = _RATES[version][rate_index], _KBPS[version == 3, layer]
    frame_length = 384 if layer == 1 else 1152 if layer == 2 or version == 3 else 576
    slot = 4 if layer == 1 else 1
    sizes = {
        bytes([0xFF, 0xE0 | version << 3 | (4 - layer) << 1 | no_crc, index << 4 | rate_index << 2 | low]): (
            (frame_length * 125 * rate // slot // sample_rate + (low >> 1)) * slot
        )
        for index, rate in enumerate(kbps, 1)
        for no_crc in (0, 1)
        for low in range(4)  # the padding and private bits
    }
    return _Kind(layer, sample_rate, frame_length, sizes, kbps)


def _walk(chunk: bytes, position: int, kind: _Kind, limit: int = _WALK_BYTES) -> list[int]:
    """The bounds of up to `limit` whole frames that follow one another from `position`."""
    bounds, size_of = [position], kind.sizes.get
    for _ in range(limit):
        size = size_of(chunk[position : position + 3])
        if not size or (position := position + size) > len(chunk):
            break
        bounds.append(position)
    return bounds


def _header_near(chunk: bytes, position: int, kind: _Kind) -> int:
    """The frame that arithmetic puts at `position` + 2, give or take its padding; the chunk's end if it is lost."""
    for at in range(position, position + 5):
        if chunk[at : at + 3] in kind.sizes:
            return at
    return len(chunk)


def _find_frames(chunk: bytes, position: int = 0, wanted: _Kind | None = None) -> tuple[int, _Kind] | None:
    """The first true frame from `position` on. With a `wanted` kind, a run up to the chunk's end is proof enough."""
    for sync in _SYNC.finditer(chunk, position):
        at = sync.start()
        if (rate_index := chunk[at + 2] >> 2 & 3) == 3:
            continue
        kind = _kind(chunk[at + 1] >> 3 & 3, 4 - (chunk[at + 1] >> 1 & 3), rate_index)
        if wanted in (None, kind):
            bounds = _walk(chunk, at, kind, _PROOF_FRAMES)
            if len(bounds) > _PROOF_FRAMES or (wanted and len(bounds) > 1 and bounds[-1] == len(chunk)):
                return at, kind
    return None


class _Side(NamedTuple):
    """Where a frame of layer III keeps its side information."""

    start: int
    end: int
    gain_shifts: tuple[int, int]  # bits that follow the first global_gain of the first and the last channel
    is_joint: bool  # whether the channels are coded together


@cache
def _side(second_byte: int, fourth_byte: int) -> _Side:
    start, is_mono = 4 if second_byte & 1 else 6, fourth_byte >= 0xC0  # a checksum may follow the header
    if second_byte & 8:
        size, shifts = (17, (89, 89)) if is_mono else (32, (207, 148))
    else:
        size, shifts = (9, (34, 34)) if is_mono else (17, (97, 34))
    return _Side(start, start + size, shifts, 0x50 <= fourth_byte < 0x80)


def _granule_db(fields: int) -> float:
    """From side information that ends with a global_gain: the quantiser's step, and more for the bits spent on it."""
    bits, big_values, gain = fields >> 17 & 0xFFF, fields >> 8 & 0x1FF, fields & 0xFF
    return 1.5 * gain + bits / 72 if big_values else _EMPTY_DB  # without values, the gain is arbitrary


def _frame_db(coded: bytes, frame: int) -> tuple[float, float]:
    """Of the two channels in a frame's first granule. Channels that are coded together share the larger."""
    start, end, (left_shift, right_shift), is_joint = _side(coded[frame + 1], coded[frame + 3])
    fields = int.from_bytes(coded[frame + start : frame + end])
    left = _granule_db(fields >> left_shift)
    right = left if right_shift == left_shift else _granule_db(fields >> right_shift)
    return (max(left, right),) * 2 if is_joint else (left, right)


def open_mpeg(source: Source, start: int, end: int, *, at_start_only: bool = False) -> Recording | None:
    """None when the bytes from `start` to `end` are no MPEG audio."""
    found = _find_frames(source.read_at(start, _PROBE_BYTES))
    # Quiet PCM and G.711 are full of 0xFF bytes, which can line up like frames; but never all through a file.
    middle = _find_frames(source.read_at((start + end) // 2, _PROBE_BYTES)) if not at_start_only or found else None
    if not found and middle:
        found = _find_frames(source.read_at(start, _MAX_JUNK_BYTES)) or (0, middle[1])
    if not found or (at_start_only and found[0]) or (found[1].layer == 1 and not middle):
        return None
    # Where files of two sample rates were joined, the middle belongs to the longer one.
    recording = _MpegRecording(source, start + found[0], end, (middle or found)[1])
    return recording if recording.share_of_file > (0.9 if at_start_only else 0.1) else None


class _MpegRecording(FrameRecording):
    """Frames are found by arithmetic at a constant bit rate, and else by walking through their headers.

    A long file of varying rate whose header is proved right is not walked: a jump goes to the same share of its bytes.
    """

    _decoder: av.AudioCodecContext | None = None

    def __init__(self, source: Source, start: int, end: int, kind: _Kind) -> None:
        self._read_at, self._kind, self._frame_length = source.read_at, kind, kind.frame_length
        head = source.read_at(start, _MAX_FRAME_BYTES)
        first_size = kind.sizes.get(head[:3], 0)
        promised_count, promised_bytes, self._delay, padding = _read_info(head[:first_size])
        self._start = start + (first_size if promised_count is not None else 0)
        self._end = self._before_tags(end)
        self._offsets = array("q")
        self._walked_to, self._lost_bytes = self._start, 0

        sample = source.read_at((self._start + self._end) // 2, _PROBE_BYTES)
        if not (found := _find_frames(sample, 0, kind)):
            sample, found = source.read_at(self._start, _PROBE_BYTES), None
        middle = found[0] if found else 0
        mono = sample[middle + 3 : middle + 4] >= b"\xc0"
        super().__init__(f"mp{kind.layer}", kind.sample_rate, 1 if mono else 2, source)

        size = self._end - self._start
        tail = source.read_at(self._end - min(size, _PROBE_BYTES), min(size, _PROBE_BYTES))
        self._frame_bytes = self._constant_frame_bytes(sample, middle, tail) if found else None
        if self._frame_bytes:
            count = int((size + 1.5) / self._frame_bytes)
        elif promised_count and size > _EXACT_UP_TO_BYTES and abs(promised_bytes - size) <= 2 * _MAX_FRAME_BYTES:
            count = promised_count
        else:
            self._walk_to(math.inf)
            count = len(self._offsets)
        self._count = count
        self.share_of_file = 1 - self._lost_bytes / max(size, 1)
        whole = promised_count is not None and abs(count - promised_count) <= 1
        self.frames = self._check_length(max(count * kind.frame_length - self._delay - whole * padding, 0))
        if promised_count and count < promised_count - 1:
            self.note_promised_length(promised_count * kind.frame_length / kind.sample_rate)
        if self._ends_within_a_frame(tail):
            self.note_damage(CUT_OFF)
        if count:
            mean_bytes = max(size - self._lost_bytes, 1) / count
            mean_kbps = mean_bytes * kind.sample_rate / kind.frame_length / 125
            nominal_kbps = min(kind.kbps, key=lambda kbps: abs(kbps - mean_kbps))
            self.bitrate_kbps = float(nominal_kbps) if self._frame_bytes else round(mean_kbps, 1)
            # The most warm-up that any frame needs. `_first_needed` cuts it down for each.
            least_bytes = self._frame_bytes or min(kind.sizes.values())
            reservoir, side_bytes = (511, 38) if kind.frame_length == 1152 else (255, 15 if mono else 23)
            lending_frames = math.ceil(reservoir / max(least_bytes - side_bytes, 8))
            self._warm_up = math.ceil(_DECODER_MEMORY / kind.frame_length) + lending_frames
        self._shows_level = kind.layer == 3

    def _coded_level(self, start: int, count: int) -> list[float]:
        coded, bounds, skip = self._stretch(start, count)
        bounds = bounds[skip // self._frame_length :]
        frames = range(0, len(bounds) - 1, max(len(bounds) // _FRAMES_FOR_A_LEVEL, 1))
        levels = [_frame_db(coded, bounds[n]) if bounds[n] < bounds[n + 1] else (_EMPTY_DB,) * 2 for n in frames]
        return [sum(channel) / len(levels) for channel in zip(*levels, strict=True)][: self.channels]

    def _first_needed(self, coded: bytes, bounds: Sequence[int], skip: int) -> int:
        first = max(skip - _DECODER_MEMORY, 0) // self._frame_length
        if self._kind.layer < 3 or bounds[first] == bounds[first + 1]:
            return first
        # A frame of layer III says how many bytes of its data lie in the frames before it.
        frame = bounds[first]
        side = frame + _side(coded[frame + 1], coded[frame + 3]).start
        owed = int.from_bytes(coded[side : side + 2]) >> (7 if self._frame_length == 1152 else 8)
        while owed > 0 and first:
            first -= 1
            if size := bounds[first + 1] - (frame := bounds[first]):
                owed -= size - _side(coded[frame + 1], coded[frame + 3]).end
        return first

    def _fresh_decoder(self) -> av.AudioCodecContext:
        # This decoder forgets all when flushed, which costs far less than making another.
        self._decoder = self._decoder or super()._fresh_decoder()
        self._decoder.flush_buffers()
        return self._decoder

    def _before_tags(self, end: int) -> int:
        if self._read_at(max(end - 128, 0), 3) == b"TAG":
            end -= 128
        footer = self._read_at(max(end - 32, 0), 32)
        if footer.startswith(b"APETAGEX") and len(footer) == 32:
            end -= int.from_bytes(footer[12:16], "little") + 32 * (footer[23] >> 7)
        return max(end, self._start)

    def _ends_within_a_frame(self, tail: bytes) -> bool:
        found = _find_frames(tail, 0, self._kind)
        return found is not None and tail.startswith(b"\xff", _walk(tail, found[0], self._kind)[-1])

    def _constant_frame_bytes(self, sample: bytes, middle: int, tail: bytes) -> float | None:
        """The mean size of a frame, if the start, middle and end share a bit rate and lie where it puts them."""
        kind, rate_index = self._kind, sample[middle + 2] >> 4
        if not (last := _find_frames(tail, 0, kind)):
            return None
        offsets = []
        for chunk_start, chunk, position in (
            (self._start, self._read_at(self._start, _PROBE_BYTES), 0),
            ((self._start + self._end) // 2, sample, middle),
            (self._end - len(tail), tail, last[0]),
        ):
            bounds = _walk(chunk, position, kind, 12)[:-1]
            if not bounds or any(chunk[bound + 2] >> 4 != rate_index for bound in bounds):
                return None
            offsets.append(chunk_start + bounds[-1] - self._start)
        nominal = kind.frame_length * 125 * kind.kbps[rate_index - 1] / kind.sample_rate
        for frame_bytes in (nominal, math.floor(nominal)):  # some encoders never pad
            if all(abs(math.remainder(offset, frame_bytes)) <= 1.5 for offset in offsets):
                return frame_bytes
        return None

    def _walk_to(self, count: float) -> None:
        """Extends the index to `count` frames, stepping over whatever lies between frames."""
        while len(self._offsets) < count and (start := self._walked_to) < self._end:
            chunk = self._read_at(start, min(_WALK_BYTES, self._end - start))
            is_last = start + _WALK_BYTES >= self._end
            position, safe_end = 0, len(chunk) if is_last else len(chunk) - 2 * _PROBE_BYTES
            while position < safe_end:
                *starts, position = _walk(chunk, position, self._kind)
                self._offsets.extend([start + offset for offset in starts])
                if position < safe_end:
                    found = _find_frames(chunk, position + 1, self._kind)
                    resumed = found[0] if found else safe_end
                    is_tag = chunk.startswith((b"ID3", b"TAG", b"APETAGEX", b"LYRICS"), position)
                    if not is_tag and (found or resumed - position > _MAX_FRAME_BYTES):
                        self.note_damage(UNDECODABLE_PART)
                    self._lost_bytes += resumed - position
                    position = resumed
            self._walked_to = self._end if is_last or position <= 0 else start + position
            self._check_length(len(self._offsets) * self._frame_length)

    def _coded(self, first: int, stop: int) -> tuple[bytes, Sequence[int]]:
        count, kind = stop - first, self._kind
        mean_bytes = self._frame_bytes or (self._end - self._start) / self._count
        starts: Iterable[int]
        if not self._frame_bytes and (first - len(self._offsets)) * mean_bytes < _WALK_BYTES:
            self._walk_to(stop)
            offsets = self._offsets[first:stop]
            start = offsets[0] if offsets else self._end
            chunk = self._read_at(
                start, min(offsets[-1] - start, 64 * _WALK_BYTES) + _MAX_FRAME_BYTES if offsets else 0
            )
            bounds = _walk(chunk, 0, kind, count)
            starts = (offset - start for offset in offsets)
        else:
            start = max(self._start + int(first * mean_bytes) - 2, self._start)
            most_bytes = self._frame_bytes or max(kind.sizes.values())
            chunk = self._read_at(start, min(int((count + _PROOF_FRAMES) * most_bytes) + 4, self._end - start))
            if self._frame_bytes:
                bounds = _walk(chunk, _header_near(chunk, 0, kind), kind, count)
                starts = (_header_near(chunk, int(n * mean_bytes), kind) for n in range(count))
            else:
                found = _find_frames(chunk, 0, kind)
                bounds = _walk(chunk, found[0], kind, count) if found else [0]
                starts = bounds[:-1]
        if len(bounds) > count:
            return chunk, bounds
        frames = [chunk[at : _walk(chunk, at, kind, 1)[-1]] for at in starts]
        frames += [b""] * (count - len(frames))
        return b"".join(frames), [0, *accumulate(map(len, frames))]


def _read_info(frame: bytes) -> tuple[int | None, int, int, int]:
    """What an encoder's opening frame says: the stream's frames and bytes, and the samples to drop at each end."""
    if frame[36:40] == b"VBRI":
        return int.from_bytes(frame[50:54]), int.from_bytes(frame[46:50]), 0, 0
    tag = re.match(rb"(?s).{13,38}?(?:Xing|Info)\0\0\0(.)", frame)
    if not tag:
        return None, 0, 0, 0
    position, fields = tag.end(), []
    for bit, size in enumerate((4, 4, 100, 4)):
        size *= tag[1][0] >> bit & 1
        fields.append(int.from_bytes(frame[position : position + size]))
        position += size
    if not frame.startswith((b"LAME", b"Lavf", b"Lavc"), position):
        return fields[0], fields[1], 0, 0
    delay, padding = divmod(int.from_bytes(frame[position + 21 : position + 24]), 4096)
    return fields[0], fields[1], delay + _DECODER_DELAY, max(padding - _DECODER_DELAY, 0)
