"""G.729 Annexes A and B through the system's libbcg729. It is GPL, so it is loaded when needed and never shipped."""

import ctypes
import ctypes.util
from functools import cache

import numpy as np
from numpy.typing import NDArray

FRAME = 80
_SPEECH_BYTES, _SILENCE_BYTES = 10, 2


@cache
def library() -> ctypes.CDLL | None:
    path = ctypes.util.find_library("bcg729")
    if path is None:
        return None
    loaded = ctypes.CDLL(path)
    pointer, byte = ctypes.c_void_p, ctypes.c_uint8
    loaded.initBcg729EncoderChannel.restype = loaded.initBcg729DecoderChannel.restype = pointer
    loaded.closeBcg729EncoderChannel.argtypes = loaded.closeBcg729DecoderChannel.argtypes = [pointer]
    loaded.bcg729Encoder.argtypes = [pointer] * 4
    loaded.bcg729Decoder.argtypes = [pointer, pointer, byte, byte, byte, byte, pointer]
    return loaded


def encode(samples: NDArray[np.int16], *, dtx: bool) -> list[bytes]:
    """One payload for each whole 10 ms: 10 bytes of speech, 2 that describe silence, or none."""
    bcg729 = library()
    assert bcg729 is not None
    samples = np.ascontiguousarray(samples)
    payload, length = ctypes.create_string_buffer(_SPEECH_BYTES), ctypes.c_uint8()
    channel = bcg729.initBcg729EncoderChannel(int(dtx))
    payloads, address = [], samples.ctypes.data
    for frame in range(len(samples) // FRAME):
        bcg729.bcg729Encoder(channel, address + 2 * FRAME * frame, payload, ctypes.byref(length))
        payloads.append(payload.raw[: length.value])
    bcg729.closeBcg729EncoderChannel(channel)
    return payloads


def decode(payloads: list[bytes]) -> NDArray[np.int16]:
    bcg729 = library()
    assert bcg729 is not None
    samples = np.zeros(len(payloads) * FRAME, np.int16)
    channel, address = bcg729.initBcg729DecoderChannel(), samples.ctypes.data
    for frame, payload in enumerate(payloads):
        # A frame that wasn't sent goes in as an erased silence frame, which continues the comfort noise.
        erased, silence = not payload, len(payload) <= _SILENCE_BYTES
        bcg729.bcg729Decoder(channel, payload or None, len(payload), erased, silence, 0, address + 2 * FRAME * frame)
    bcg729.closeBcg729DecoderChannel(channel)
    return samples
