"""What an encoding is called, and how plain samples are stored. Encodings go by FFmpeg's names."""

import numpy as np
from numpy.typing import NDArray

from codecdetect_core.labels import PCM

Samples = NDArray[np.float32]

_LABELS = {
    "pcm_mulaw": "g711",
    "pcm_alaw": "g711",
    "adpcm_g722": "g722",
    "adpcm_g726": "g726",
    "adpcm_g726le": "g726",
    "gsm": "gsm_fr",
    "gsm_ms": "gsm_fr",
    "aac_latm": "aac",
    "adpcm_ima_wav": "ima_adpcm",
    "adpcm_ima_qt": "ima_adpcm",
    "adpcm_ima_oki": "oki_adpcm",
    "adpcm_ms": "ms_adpcm",
    "wmav1": "wma",
    "wmav2": "wma",
    "wmapro": "wma",
    "wmavoice": "wma_voice",
}
_LOSSLESS = {"flac", "alac", "shorten", "wavpack", "tta", "ape", "tak", "wmalossless", "mp4als", "mlp", "truehd"}

# Of the lossy encodings that have one rate, without the padding and block headers that are stored with them.
BITS_PER_SAMPLE = {
    **dict.fromkeys(("pcm_mulaw", "pcm_alaw"), 8.0),
    **dict.fromkeys(("adpcm_g722", "adpcm_ima_wav", "adpcm_ima_qt", "adpcm_ima_oki", "adpcm_ms"), 4.0),
    **dict.fromkeys(("gsm", "gsm_ms"), 1.625),
}
# Bytes per sample.
SAMPLE_WIDTHS = {"pcm_mulaw": 1, "pcm_alaw": 1, "pcm_u8": 1, "pcm_s8": 1} | {
    f"pcm_{kind}{order}": int(kind[1:]) // 8
    for kind in ("s16", "s24", "s32", "s64", "f32", "f64")
    for order in ("le", "be")
}


def container_codec(encoding: str) -> str:
    """A label, `pcm` for any lossless encoding, or else the encoding's usual name."""
    return _LABELS.get(encoding) or (PCM if encoding.startswith("pcm_") or encoding in _LOSSLESS else encoding)


def _g711_levels() -> dict[str, Samples]:
    """The level of each of the 256 codes, by ITU-T G.711."""
    ulaw, alaw = np.arange(256) ^ 0xFF, np.arange(256) ^ 0x55
    ulaw_size = (((ulaw & 15) * 8 + 132) << (ulaw >> 4 & 7)) - 132
    segment = alaw >> 4 & 7
    alaw_size = ((alaw & 15) * 16 + np.where(segment, 264, 8)) << np.maximum(segment - 1, 0)
    return {
        "pcm_mulaw": (np.where(ulaw & 128, -ulaw_size, ulaw_size) / 32768).astype(np.float32),
        "pcm_alaw": (np.where(alaw & 128, alaw_size, -alaw_size) / 32768).astype(np.float32),
    }


G711_LEVELS = _g711_levels()


def to_float(samples: np.ndarray) -> Samples:
    """Integers scaled so that full scale is 1. Floats keep their values."""
    if samples.dtype == np.float32:
        return samples
    if samples.dtype.kind == "f":
        with np.errstate(over="ignore", invalid="ignore"):
            return samples.astype(np.float32)
    scaled = np.multiply(samples, 2.0 ** (1 - 8 * samples.itemsize), dtype=np.float32)
    return scaled - 1 if samples.dtype.kind == "u" else scaled


def unpack(stored: bytes, encoding: str) -> Samples:
    """The interleaved samples in `stored`, for an encoding of SAMPLE_WIDTHS."""
    if encoding in G711_LEVELS:
        return G711_LEVELS[encoding].take(np.frombuffer(stored, np.uint8))
    width, order = SAMPLE_WIDTHS[encoding], ">" if encoding.endswith("be") else "<"
    if width == 3:
        padded = np.zeros((len(stored) // 3, 4), np.uint8)
        padded[:, slice(0, 3) if order == ">" else slice(1, 4)] = np.frombuffer(stored, np.uint8).reshape(-1, 3)
        return to_float(padded.view(f"{order}i4").ravel())
    return to_float(np.frombuffer(stored, f"{order}{encoding[4].replace('s', 'i')}{width}"))
