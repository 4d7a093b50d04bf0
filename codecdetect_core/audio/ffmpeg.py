"""FFmpeg's decoders, through PyAV."""

import av
import numpy as np

from codecdetect_core.audio.encodings import Samples, to_float

# The decoders that bear these encodings' names round to 16 bits with dither.
_DECODERS = {"mp1": "mp1float", "mp2": "mp2float", "mp3": "mp3float"}


def new_decoder(encoding: str, sample_rate: int) -> av.AudioCodecContext:
    """A decoder for bare frames. It starts as mono; frames that say otherwise overrule that."""
    decoder = av.CodecContext.create(av.Codec(_DECODERS.get(encoding, encoding), "r"))
    assert isinstance(decoder, av.AudioCodecContext)
    decoder.sample_rate, decoder.layout, decoder.thread_count = sample_rate, "mono", 1
    return decoder


def samples_of(frame: av.AudioFrame) -> Samples:
    """A frame's samples, shaped (n, channels)."""
    channels = frame.layout.nb_channels
    if frame.format.is_planar and channels >= 8:
        # PyAV reads past the end of its list of planes when a frame has that many.
        frame = av.AudioResampler(format=frame.format.packed).resample(frame)[0]
    stored = frame.to_ndarray()
    return to_float(stored.T if frame.format.is_planar else stored.reshape(-1, channels))


def decode_at_once(decoder: av.AudioCodecContext, coded: bytes) -> Samples:
    """The samples of a run of frames, or none if any frame fails or changes the number of channels."""
    joined = av.AudioFifo()
    try:
        for frame in decoder.decode(av.Packet(coded)) if coded else ():
            joined.write(frame)
    except (av.FFmpegError, ValueError):
        joined = av.AudioFifo()
    whole = joined.read()
    return samples_of(whole) if whole else np.zeros((0, 1), np.float32)


def with_channels(samples: Samples, channels: int) -> Samples:
    """For streams that switch between mono and stereo: mono is heard on every channel, and none is ever mixed."""
    return samples if samples.shape[1] == channels else samples[:, np.arange(channels) % samples.shape[1]]
