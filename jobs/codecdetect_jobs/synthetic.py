"""Synthesised speech, for examples, demos and tests that need no outside data."""

import io
import shutil
import subprocess

import numpy as np
import soundfile

from codecdetect_core.codecs.choice import pick
from codecdetect_core.codecs.trips import Samples, resample
from codecdetect_core.errors import CodecDetectError

RATE = 16000
_ACCENTS = ("en-us", "en-gb", "en-gb-scotland", "en-029", "en-gb-x-rp")
_VOICES = ("m1", "f1", "m2", "f2", "m3", "f3", "m4", "f4", "m5", "f5", "m6", "m7")
_SENTENCE = (
    ("Good morning,", "Thanks for holding,", "Just a moment,", "As I said,", "Sorry about that,", "Well,"),
    ("my neighbour", "the engineer", "your colleague", "our branch office", "the driver", "a new customer"),
    ("ordered", "cancelled", "asked about", "measured", "forgot", "will bring", "has paid for"),
    ("seven", "twelve", "thirty four", "ninety", "two hundred", "a few", "sixty five"),
    ("yellow chairs", "train tickets", "spare batteries", "boxes of fish", "garden lamps", "winter jackets"),
    ("on Thursday.", "before lunch.", "last June.", "by the harbour.", "without asking.", "this evening?"),
)


def speak(speaker: int, seconds: float) -> Samples:
    """The same voice and words for the same `speaker`, at `RATE`."""
    if not shutil.which("espeak-ng"):
        raise CodecDetectError(
            "synthetic speech needs espeak-ng. On Debian or Ubuntu, run: sudo apt-get install espeak-ng"
        )
    rng = np.random.default_rng(speaker)
    text = " ".join(pick(words, rng) for _ in range(int(seconds / 2) + 1) for words in _SENTENCE)
    voice = f"{pick(_ACCENTS, rng)}+{_VOICES[speaker % len(_VOICES)]}"
    command = ["espeak-ng", "--stdout", "-v", voice, "-p", str(rng.integers(30, 70)), "-s", str(rng.integers(140, 185))]
    spoken = subprocess.run(command, input=text.encode(), capture_output=True, check=True).stdout
    samples, rate = soundfile.read(io.BytesIO(spoken), dtype="float32")
    speech = np.resize(resample(samples, rate, RATE), round(seconds * RATE)) / 2
    # A microphone never gives exact silence.
    return speech + rng.standard_normal(len(speech), np.float32) * np.float32(2e-4)
