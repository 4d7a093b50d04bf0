"""The one table of codecs: how each is really used, and what encodes and decodes it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from codecdetect_core.labels import LABELS, UNKNOWN, parse_label, squash
from codecdetect_core.settings import Settings


class Coding(Settings):
    """One pass through one codec, with nothing left to choose."""

    codec: str
    sample_rate: int
    bitrate_kbps: float
    encoder: str
    decoder: str
    dtx: bool = False
    options: dict[str, str] = {}  # noqa: RUF012  pydantic copies it


def _bit_rate(coding: Coding) -> list[str]:
    return ["-b:a", str(round(coding.bitrate_kbps * 1000))]


def _no_rate(coding: Coding) -> list[str]:
    return []


def _codec2_mode(coding: Coding) -> list[str]:
    return ["-mode", "700C" if coding.bitrate_kbps == 0.7 else str(round(coding.bitrate_kbps * 1000))]


@dataclass(frozen=True)
class Codec:
    """Wherever there is a choice, the first entry is the default, and a repeated one is drawn more often."""

    name: str
    modes: Mapping[int, tuple[float, ...]]  # sample rate: bit rates in kbit/s
    encoders: tuple[str, ...]
    decoders: tuple[str, ...]
    container: str
    tool: Literal["ffmpeg", "sox", "bcg729", "invented"] = "ffmpeg"
    rate_arguments: Callable[[Coding], list[str]] = _bit_rate
    dtx_arguments: tuple[str, ...] | None = None  # None: the encoder has no DTX
    dtx_decoder: str | None = None  # ffmpeg's own decoders drop or refuse silence frames
    options: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    variable_rate: bool = False  # any bit rate goes, and the audio doesn't show which
    delays: Mapping[int, int] = field(default_factory=dict)  # sample rate: samples that the container doesn't undo

    @property
    def label(self) -> str:
        return self.name if self.name in LABELS else UNKNOWN


def _invented(family: str, sample_rates: tuple[int, ...], **designs: tuple[float, ...]) -> Codec:
    """Each draw of the options is another codec. They have no bit stream, so the bit rate means nothing."""
    options = {name: tuple(map(str, values)) for name, values in designs.items()}
    modes = {rate: (1,) * sample_rates.count(rate) for rate in sample_rates}
    return Codec(f"invented_{family}", modes, ("",), ("",), "", tool="invented", options=options)


# fmt: off
_LABELLED = (
    Codec("g711", {8000: (64,)}, ("pcm_mulaw", "pcm_alaw"), ("",), "wav", rate_arguments=_no_rate),
    Codec("g722", {16000: (64,)}, ("g722",), ("",), "wav", rate_arguments=_no_rate, delays={16000: 22}),
    Codec("g723_1", {8000: (6.3,)}, ("g723_1",), ("",), "g723_1", delays={8000: 60}),
    Codec("g726", {8000: (32, 32, 16, 24, 40)}, ("g726",), ("",), "wav"),
    Codec("g729", {8000: (8,)}, ("bcg729",), ("bcg729", "g729"), "g729", tool="bcg729",
          dtx_arguments=(), dtx_decoder="bcg729", delays={8000: 40}),
    Codec("gsm_fr", {8000: (13,)}, ("libgsm",), ("",), "gsm", rate_arguments=_no_rate),
    Codec("amr_nb", {8000: (12.2, 12.2, 12.2, 4.75, 4.75, 5.15, 5.9, 5.9, 6.7, 7.4, 7.4, 7.95, 10.2)},
          ("libopencore_amrnb",), ("libopencore_amrnb", "amrnb"), "amr",
          dtx_arguments=("-dtx", "1"), dtx_decoder="libopencore_amrnb", delays={8000: 40}),
    Codec("amr_wb", {16000: (12.65, 12.65, 6.6, 8.85, 14.25, 15.85, 18.25, 19.85, 23.05, 23.85, 23.85)},
          ("libvo_amrwbenc",), ("libopencore_amrwb", "amrwb"), "amr",
          dtx_arguments=("-dtx", "1"), dtx_decoder="libopencore_amrwb", delays={16000: 94}),
    Codec("speex", {8000: (15, 15, 15, 3.95, 5.95, 8, 8, 11, 11, 18.2, 24.6),
                    16000: (27.8, 27.8, 9.8, 12.8, 16.8, 20.6, 23.8), 32000: (29.6, 18.6, 22.4)},
          ("libspeex",), ("libspeex", "libspeex", "speex"), "ogg",
          dtx_arguments=("-vad", "1", "-dtx", "1"), dtx_decoder="libspeex",
          options={"compression_level": ("3", "2", "4")}, delays={8000: 80, 16000: 220, 32000: 502}),
    Codec("opus", {48000: (24, 8, 10, 12, 16, 16, 20, 24, 32, 32, 40, 48, 64), 16000: (16, 8, 10, 12, 20, 24, 32, 40),
                   8000: (12, 6, 8, 10, 16, 20), 12000: (16, 12, 20), 24000: (24, 16, 32)},
          ("libopus",), ("libopus", "opus"), "ogg", variable_rate=True,
          options={"application": ("voip", "voip", "voip", "audio"), "vbr": ("on", "on", "constrained", "off"),
                   "frame_duration": ("20", "20", "20", "20", "10", "40", "60"),
                   "compression_level": ("10", "9", "5", "5", "2", "0")}),
    Codec("mp3", {8000: (16, 8, 8, 16, 24, 32, 32), 16000: (32, 16, 24, 32, 48), 22050: (32, 16, 24, 48, 64),
                  44100: (64, 32, 48, 64, 96), 48000: (64, 32, 48), 11025: (16, 24, 32)},
          ("libmp3lame",), ("mp3float", "mp3"), "mp3", options={"compression_level": ("5", "3", "7", "7")}),
    Codec("aac", {16000: (32, 16, 24, 32, 48), 44100: (64, 32, 48), 48000: (64, 32, 48), 8000: (16, 12, 24),
                  22050: (32, 24, 48)},
          ("aac",), ("",), "mp4", variable_rate=True,
          options={"aac_coder": ("twoloop", "fast", "fast"), "aac_pns": ("1", "0", "0")}),
    Codec("vorbis", {16000: (32, 16, 24, 40, 48), 44100: (64, 32, 48, 80), 8000: (16, 12, 24), 22050: (32, 24, 48),
                     48000: (64, 48)},
          ("libvorbis",), ("",), "ogg", variable_rate=True),
    Codec("codec2", {8000: (3.2, 2.4, 1.6, 1.4, 1.3, 1.2, 0.7)}, ("libcodec2",), ("",), "codec2",
          rate_arguments=_codec2_mode, delays={8000: 160}),
    Codec("ima_adpcm", {8000: (32, 32, 32, 32, 32, 32), 16000: (64, 64), 11025: (44.1,), 22050: (88.2,)},
          ("adpcm_ima_wav",), ("",), "wav", rate_arguments=_no_rate),
)
# These teach the model `unknown`, or test it on what it never heard.
_OTHERS = (
    Codec("wma", {16000: (24, 32), 8000: (24,), 22050: (32,), 44100: (48,)}, ("wmav2", "wmav1"), ("",), "asf"),
    Codec("mp2", {16000: (32, 24, 48), 24000: (48, 32), 48000: (64, 48)}, ("mp2", "libtwolame"), ("",), "mp2"),
    Codec("real_144", {8000: (8,)}, ("real_144",), ("",), "rm", rate_arguments=_no_rate),
    Codec("nellymoser", {8000: (16,), 16000: (32,), 22050: (44.1,)}, ("nellymoser",), ("",), "flv",
          rate_arguments=_no_rate),
    Codec("ms_adpcm", {8000: (32,), 16000: (64,)}, ("adpcm_ms",), ("",), "wav", rate_arguments=_no_rate),
    Codec("yamaha_adpcm", {8000: (32,), 16000: (64,)}, ("adpcm_yamaha",), ("",), "wav", rate_arguments=_no_rate),
    Codec("adx", {8000: (36,), 16000: (72,)}, ("adpcm_adx",), ("",), "adx", rate_arguments=_no_rate),
    Codec("dfpwm", {48000: (48,)}, ("dfpwm",), ("",), "wav", rate_arguments=_no_rate),
    Codec("ac3", {32000: (32, 48), 48000: (48, 64)}, ("ac3",), ("",), "ac3"),
    Codec("sbc", {16000: (32, 48)}, ("sbc",), ("",), "sbc"),
    Codec("lpc10", {8000: (2.4,)}, ("lpc10",), ("",), "lpc10", tool="sox"),
    Codec("cvsd", {8000: (16,)}, ("cvsd",), ("",), "cvsd", tool="sox"),
    _invented("transform", (8000, 8000, 16000, 16000, 16000, 22050, 32000, 48000),
              hop_ms=(6, 1, 2, 3, 4, 5, 7, 8, 9, 12, 14, 15, 18, 25), beta=(0, 0, 8, 15), band=(4, 1, 2, 6),
              top=(1, 1, 0.97, 0.92, 0.85, 0.7), shaping=(0.5, 0, 0.25, 0.75, 1), snr_db=(15, 9, 12, 18, 21, 24),
              fill=(0, 0, 0.5, 0.8)),
    _invented("adpcm", (8000, 8000, 8000, 16000), bits=(3, 1, 1, 1, 2, 4), oversampling=(2, 2, 3, 4),
              order=(2, 1, 4, 10), leak=(0.9, 0.8, 0.95, 0.98), learning=(0, 0.01, 0.05),
              agility=(0.2, 0.02, 0.05, 0.1, 0.4)),
    _invented("dpcm", (8000, 8000, 16000), block=(28, 8, 14, 20, 40, 64, 120), bits=(4, 3, 3, 4, 5), order=(2, 1, 2, 8),
              pole=(0.8, 0, 0, 0.3, 0.55, 0.7, 0.93), headroom=(1, 0.9, 1.2, 1.5)),
    _invented("celp", (8000, 8000, 8000, 8000, 8000, 16000), subframe=(48, 20, 32, 40, 40, 53, 60, 64, 80),
              subframes=(4, 2, 3, 6), order=(10, 8, 10, 16), entries=(0, 0, 0, 32, 128), pitches=(1, 1, 1, 0, 2, 3),
              density=(0.15, 0.05, 0.08, 0.11, 0.2, 0.3), one_gain=(0, 0, 1), weighting=(0.6, 0.4, 0.8),
              postfilter=(0, 0, 0.1, 0.2, 0.3), highpass_hz=(0, 60, 90, 130)),
)
# fmt: on
CODECS = {codec.name: codec for codec in _LABELLED + _OTHERS}


def parse_codec_name(spelling: str) -> str:
    """A name in the table, or `pcm` or `unknown`, from any usual spelling."""
    return {squash(name): name for name in CODECS}.get(squash(spelling)) or parse_label(spelling)
