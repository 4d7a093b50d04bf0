"""Calls for the scale and fault benchmarks: speech that went through AMR, stored as a call recorder would."""

import subprocess
from pathlib import Path

import numpy as np
import soundfile

from codecdetect_core.codecs.trips import resample
from codecdetect_jobs import synthetic

STORED_AS = {"wav": ["-c:a", "pcm_mulaw"], "mp3": ["-b:a", "32k"]}
_SPOKEN_S = 30


def _ffmpeg(*arguments: object, data: bytes | None = None) -> None:
    subprocess.run(["ffmpeg", "-v", "error", "-y", *map(str, arguments)], input=data, check=True)


def _speech(speaker: int, seconds: float, corpus: Path | None) -> np.ndarray:
    if corpus is None:
        return synthetic.speak(speaker, seconds)
    files = sorted(path for path in corpus.rglob("*") if path.suffix in (".wav", ".flac"))
    samples, rate = soundfile.read(files[np.random.default_rng(speaker).integers(len(files))], dtype="float32")
    return resample(samples.reshape(len(samples), -1)[:, 0], rate, synthetic.RATE)[: round(seconds * synthetic.RATE)]


def make_call(path: Path, seconds: float, speaker: int = 0, corpus: Path | None = None) -> Path:
    """A `.wav` (G.711) or `.mp3` (32 kbit/s). Half a minute of speech, from `corpus` or synthesised, is repeated."""
    coded, piece = path.with_suffix(".amr"), path.with_stem("piece")
    speech = _speech(speaker, min(seconds, _SPOKEN_S), corpus).astype("<f4").tobytes()
    _ffmpeg("-f", "f32le", "-ar", synthetic.RATE, "-i", "-", "-ar", 8000, "-b:a", "7.4k", coded, data=speech)
    _ffmpeg("-i", coded, "-t", seconds, *STORED_AS[path.suffix[1:]], path)
    coded.unlink()
    if seconds > _SPOKEN_S:
        _ffmpeg("-stream_loop", -1, "-i", path.rename(piece), "-t", seconds, "-c", "copy", path)
        piece.unlink()
    return path
