"""Recordings that libsndfile reads: FLAC, AIFF, AU, CAF, Wave64 and Dialogic ADPCM."""

import io
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import soundfile

from codecdetect_core.audio.encodings import Samples
from codecdetect_core.audio.recording import UNDECODABLE_PART, Piece, Recording, SequentialRecording
from codecdetect_core.audio.source import Source, View

_ENCODINGS = {
    "ULAW": "pcm_mulaw",
    "ALAW": "pcm_alaw",
    "GSM610": "gsm",
    "IMA_ADPCM": "adpcm_ima_wav",
    "MS_ADPCM": "adpcm_ms",
    "VOX_ADPCM": "adpcm_ima_oki",
    **dict.fromkeys(("G721_32", "G723_24", "G723_40"), "adpcm_g726"),
    **dict.fromkeys(("NMS_ADPCM_16", "NMS_ADPCM_24", "NMS_ADPCM_32"), "nms_adpcm"),
}
_PIECE_FRAMES = 4096


def decode(file: bytes) -> Samples:
    """All samples of a small file in memory; none when libsndfile refuses it."""
    try:
        with soundfile.SoundFile(io.BytesIO(file)) as sound:
            return sound.read(sound.frames, "float32")
    except soundfile.LibsndfileError:
        return np.zeros(0, np.float32)


def open_sndfile(source: Source, start: int = 0, **layout: Any) -> Recording | None:
    """None when libsndfile refuses the file, or can't reach the end that its header promises."""
    try:
        return SndfileRecording(source, start, layout)
    except (soundfile.LibsndfileError, EOFError):
        return None


class _Sound(soundfile.SoundFile):
    def seekable(self) -> bool:
        # Else soundfile seeks after every read, which in FLAC is a search through the file.
        return False


class SndfileRecording(SequentialRecording):
    def __init__(self, source: Source, start: int, layout: dict[str, Any]) -> None:
        self._open = lambda: _Sound(View(source, start), **layout)
        sound = self._sound = self._open()
        super().__init__(_ENCODINGS.get(sound.subtype, "pcm"), sound.samplerate, sound.channels, source)
        if self.encoding in ("adpcm_g726", "nms_adpcm"):
            self.bitrate_kbps = float(sound.subtype[-2:])
        self._seeks = soundfile.SoundFile.seekable(sound)
        if not self._seeks:
            self._decode_through_s = math.inf
        else:
            # libFLAC takes long to find the very last sample, so the end is read up to instead.
            tail = sound.frames - sound.seek(max(sound.frames - _PIECE_FRAMES, 0))
            if not tail or len(sound.read(tail, "float32")) < tail:
                raise EOFError
        self.frames = self._check_length(sound.frames)

    def close(self) -> None:
        self._sound.close()

    def _pieces_from(self, start: int) -> Iterator[Piece]:
        if not self._seeks:
            self.close()
        position, placed = start if self._seeks else 0, not self._seeks
        while position < self.frames:
            try:
                if self._sound.closed:
                    self._sound = self._open()
                if not placed:
                    self._sound.seek(position)
                placed = True
                yield position, self._sound.read(_PIECE_FRAMES, "float32", always_2d=True)
            except soundfile.LibsndfileError:
                self.note_damage(UNDECODABLE_PART)
                self.close()  # a decoder that has failed stays failed
                placed = False
                yield position, np.zeros((_PIECE_FRAMES, self.channels), np.float32)
            position += _PIECE_FRAMES
