"""Calls for the scale and fault benchmarks: synthesised speech that went through AMR, stored as a recorder would."""

import subprocess
from pathlib import Path

from codecdetect_jobs import synthetic

STORED_AS = {"wav": ["-c:a", "pcm_mulaw"], "mp3": ["-b:a", "32k"]}
_SPOKEN_S = 30


def _ffmpeg(*arguments: object, data: bytes = b"") -> None:
    subprocess.run(["ffmpeg", "-v", "error", "-y", *map(str, arguments)], input=data, check=True)


def repeat(call: Path, path: Path, seconds: float) -> Path:
    """The call over and over, without coding it again."""
    _ffmpeg("-stream_loop", -1, "-i", call, "-t", seconds, "-c", "copy", path)
    return path


def make_call(path: Path, seconds: float, speaker: int = 0) -> Path:
    """A `.wav` (G.711) or `.mp3` (32 kbit/s). A long one repeats half a minute of speech."""
    coded, piece = path.with_suffix(".amr"), path.with_stem("piece")
    speech = synthetic.speak(speaker, min(seconds, _SPOKEN_S)).astype("<f4").tobytes()
    _ffmpeg("-f", "f32le", "-ar", synthetic.RATE, "-i", "-", "-ar", 8000, "-b:a", "7.4k", coded, data=speech)
    _ffmpeg("-i", coded, "-t", seconds, *STORED_AS[path.suffix[1:]], path)
    coded.unlink()
    if seconds > _SPOKEN_S:
        repeat(path.rename(piece), path, seconds)
        piece.unlink()
    return path
