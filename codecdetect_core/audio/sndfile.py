"""Recordings that libsndfile reads: FLAC, AIFF, AU, CAF, Wave64, SPHERE and Dialogic ADPCM."""

import io
import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import soundfile

from codecdetect_core.audio.encodings import Samples
from codecdetect_core.audio.recording import UNDECODABLE_PART, Piece, Recording, SequentialRecording
from codecdetect_core.audio.source import Source, View

# libsndfile's subtype: the encoding, and its bits per sample
_LOSSY = {
    "ULAW": ("pcm_mulaw", 8),
    "ALAW": ("pcm_alaw", 8),
    "GSM610": ("gsm", 1.625),
    "IMA_ADPCM": ("adpcm_ima_wav", 4),
    "MS_ADPCM": ("adpcm_ms", 4),
    "VOX_ADPCM": ("adpcm_ima_oki", 4),
    "G721_32": ("adpcm_g726", 4),
    "G723_24": ("adpcm_g726", 3),
    "G723_40": ("adpcm_g726", 5),
    "NMS_ADPCM_16": ("nms_adpcm", 2),
    "NMS_ADPCM_24": ("nms_adpcm", 3),
    "NMS_ADPCM_32": ("nms_adpcm", 4),
}
_PIECE_FRAMES = 4096
# How libsndfile's log tells of a data chunk that is longer than the file.
_SHORT_DATA = re.compile(r"(?:SSND|data|Data Size) *: (\d+) \(should be (\d+)\)")


def decode(file: bytes, **layout: Any) -> Samples:
    """All samples of a small file in memory; none when libsndfile refuses it."""
    try:
        with soundfile.SoundFile(io.BytesIO(file), **layout) as sound:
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
        encoding, bits = _LOSSY.get(sound.subtype, ("pcm", 0))
        super().__init__(encoding, sound.samplerate, sound.channels, source)
        self.bitrate_kbps = bits * self.sample_rate / 1000 or None
        self._seeks = soundfile.SoundFile.seekable(sound)
        if not self._seeks:
            self._decode_through_s = math.inf
        elif not sound.frames or sound.seek(sound.frames - 1) < 0 or not len(sound.read(1)):
            raise EOFError
        self.frames = self._check_length(sound.frames)
        if (short := _SHORT_DATA.search(sound.extra_info)) and 0 < int(short[2]) < int(short[1]) - 1 < 0x7F000000:
            self.note_promised_length(self.duration_s * int(short[1]) / int(short[2]))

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
