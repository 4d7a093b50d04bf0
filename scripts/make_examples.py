"""Writes example calls into a folder: synthesised speech through real codecs, stored as archives store it."""

import sys
from pathlib import Path

import numpy as np
import soundfile

from codecdetect_core import round_trip
from codecdetect_core.codecs.trips import resample
from codecdetect_jobs.synthetic import RATE, speak

# The shipped model was trained on the first twelve voices.
_FIRST_VOICE = 100


def _party(voice: int, codec: str, rate: int = 8000, bitrate_kbps: float | None = None) -> np.ndarray:
    coded = round_trip(speak(_FIRST_VOICE + voice, 12), RATE, codec, bitrate_kbps=bitrate_kbps)
    return resample(coded, RATE, rate)


def make_examples(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    soundfile.write(folder / "mobile.wav", _party(0, "amr_nb", bitrate_kbps=7.4), 8000, "ULAW")
    soundfile.write(folder / "trunk.mp3", _party(1, "g729"), 8000, compression_level=0.55, bitrate_mode="CONSTANT")
    soundfile.write(folder / "two-channels.wav", np.column_stack([_party(2, "gsm_fr"), _party(3, "pcm")]), 8000, "ALAW")
    soundfile.write(folder / "upsampled.flac", _party(4, "g723_1", 48000), 48000)
    soundfile.write(folder / "wideband.wav", _party(5, "amr_wb", 16000), 16000)
    seconds = np.arange(12 * 8000) / 8000
    soundfile.write(folder / "ringing.wav", 0.1 * np.sin(2 * np.pi * 425 * seconds) * (seconds % 5 < 1), 8000, "ALAW")


if __name__ == "__main__":
    make_examples(Path(sys.argv[1]))
