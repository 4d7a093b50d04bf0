"""AMR-NB and AMR-WB storage files (RFC 4867, section 5)."""

from array import array
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate

from codecdetect_core.audio.frames import FrameRecording
from codecdetect_core.audio.recording import CUT_OFF, UNDECODABLE_PART
from codecdetect_core.audio.source import Source

MODES_KBPS = {
    "amr_nb": (4.75, 5.15, 5.9, 6.7, 7.4, 7.95, 10.2, 12.2),
    "amr_wb": (6.6, 8.85, 12.65, 14.25, 15.85, 18.25, 19.85, 23.05, 23.85),
}
# By frame type, with the header byte: the speech modes, then comfort noise, lost and empty frames.
_FRAME_BYTES = {
    "amr_nb": (13, 14, 16, 18, 20, 21, 27, 32, 6, 7, 6, 6, 0, 0, 0, 1),
    "amr_wb": (18, 24, 33, 37, 41, 47, 51, 59, 61, 6, 0, 0, 0, 0, 1, 1),
}
# By header byte; 0 where that is no header.
_SIZES = {
    encoding: bytes(0 if header & 0x83 else sizes[header >> 3] for header in range(256))
    for encoding, sizes in _FRAME_BYTES.items()
}
_WALK_BYTES = 1 << 20
_PROOF_FRAMES = 4


def is_pause(encoding: str, frame: bytes) -> bool:
    """Whether this is one of the frames that stand for a pause or a loss on the air."""
    return encoding in MODES_KBPS and (frame[0] >> 3 & 15 >= len(MODES_KBPS[encoding]) or not frame[0] & 4)


def usual_kbps(encoding: str, headers: bytes) -> float | None:
    """The bit rate of most speech frames."""
    modes = Counter(header >> 3 & 15 for header in headers if not is_pause(encoding, bytes([header])))
    return MODES_KBPS[encoding][modes.most_common(1)[0][0]] if modes else None


class AmrRecording(FrameRecording):
    _warm_up = 25

    def __init__(self, source: Source, start: int) -> None:
        wide = source.read_at(start, 9) == b"#!AMR-WB\n"
        super().__init__("amr_wb" if wide else "amr_nb", 16000 if wide else 8000, 1, source)
        self._read_at, self._sizes = source.read_at, _SIZES[self.encoding]
        self._frame_length = self.sample_rate // 50
        self._offsets = array("q")
        headers = bytearray()
        self._magic = b"#!AMR-WB\n" if wide else b"#!AMR\n"
        position = start + len(self._magic)
        while chunk := source.read_at(position, _WALK_BYTES + 64 * _PROOF_FRAMES):
            starts, length = self._walk(chunk)
            self._offsets.extend([position + offset for offset in starts])
            headers.extend(chunk[offset] for offset in starts[:: 1 + len(starts) // 500])
            self.frames = self._check_length(len(self._offsets) * self._frame_length)
            position += length
        if position > source.size:
            self._offsets.pop()
            self.frames -= self._frame_length
            self.note_damage(CUT_OFF)
        self.bitrate_kbps = usual_kbps(self.encoding, bytes(headers))

    def _walk(self, chunk: bytes) -> tuple[list[int], int]:
        """Where the chunk's frames start, and where the last one ends."""
        starts, position, sizes, end = [], 0, self._sizes, min(len(chunk), _WALK_BYTES)
        while position < end:
            if size := sizes[chunk[position]]:
                starts.append(position)
                position += size
                continue
            if chunk.startswith(self._magic, position):  # files were joined
                position += len(self._magic)
                continue
            self.note_damage(UNDECODABLE_PART)
            # One byte in ten looks like a header, so only several equal ones in step end the damage.
            while position < end and not (
                (size := sizes[chunk[position]])
                and chunk[position : position + size * _PROOF_FRAMES : size]
                == chunk[position : position + 1] * _PROOF_FRAMES
            ):
                position += 1
        return starts, position

    def _is_pause(self, frame: bytes) -> bool:
        return is_pause(self.encoding, frame)

    def _coded(self, first: int, stop: int) -> tuple[bytes, Sequence[int]]:
        offsets = self._offsets[first:stop]
        chunk = self._read_at(offsets[0], offsets[-1] - offsets[0] + 64)
        frames = [chunk[(at := offset - offsets[0]) : at + self._sizes[chunk[at]]] for offset in offsets]
        return b"".join(frames), [0, *accumulate(map(len, frames))]
