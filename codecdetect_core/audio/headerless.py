"""Files that hold nothing but coded samples, so that only their extension or the user can name the encoding."""

from dataclasses import dataclass

from codecdetect_core.audio.blocks import BlockRecording, plain_samples, speech_frames
from codecdetect_core.audio.encodings import SAMPLE_WIDTHS
from codecdetect_core.audio.recording import Recording
from codecdetect_core.audio.source import Source
from codecdetect_core.errors import CodecDetectError, RecordingError
from codecdetect_core.labels import squash

RAW_ENCODINGS = {
    "ulaw": "pcm_mulaw",
    "alaw": "pcm_alaw",
    **{name: f"pcm_{name}" for name in ("s16le", "s16be", "u8", "s8", "s24le", "s32le", "f32le")},
    "gsm": "gsm",
    "g722": "adpcm_g722",
    "g729": "g729",
    "vox": "adpcm_ima_oki",
}
_OTHER_SPELLINGS = {
    **dict.fromkeys(("mulaw", "μlaw", "pcmu", "g711u", "pcmmulaw"), "ulaw"),
    **dict.fromkeys(("pcma", "g711a"), "alaw"),
    **dict.fromkeys(("sln", "slin"), "s16le"),
    "gsmfr": "gsm",
}
_FIXED_RATES = {"g722": 16000, "g729": 8000}
_GSM_FRAME_BYTES = 33


@dataclass(frozen=True)
class RawFormat:
    """How to read a file that has no header. `encoding` is one of RAW_ENCODINGS."""

    encoding: str
    sample_rate: int
    channels: int = 1

    def __post_init__(self) -> None:
        spelling = squash(self.encoding)
        encoding = _OTHER_SPELLINGS.get(spelling, spelling.removeprefix("pcm"))
        if encoding not in RAW_ENCODINGS:
            raise CodecDetectError(f"{self.encoding!r} is not a raw encoding. Use one of {', '.join(RAW_ENCODINGS)}.")
        if self.channels != 1 and RAW_ENCODINGS[encoding] not in SAMPLE_WIDTHS:
            raise CodecDetectError(f"Headerless {encoding} has one channel, not {self.channels}.")
        if self.sample_rate != _FIXED_RATES.get(encoding, self.sample_rate):
            raise CodecDetectError(f"{encoding} runs at {_FIXED_RATES[encoding]} Hz, not {self.sample_rate}.")
        object.__setattr__(self, "encoding", encoding)


HEADERLESS_EXTENSIONS = {
    **dict.fromkeys((".ulaw", ".ul", ".mulaw"), RawFormat("ulaw", 8000)),
    **dict.fromkeys((".alaw", ".al"), RawFormat("alaw", 8000)),
    ".sln": RawFormat("s16le", 8000),
    **{f".sln{rate // 1000}": RawFormat("s16le", rate) for rate in (12000, 16000, 24000, 32000, 44100, 48000)},
    ".gsm": RawFormat("gsm", 8000),
    ".g722": RawFormat("g722", 16000),
    ".g729": RawFormat("g729", 8000),
    ".vox": RawFormat("vox", 8000),
}


def headerless_format(name: str, given: RawFormat | None) -> RawFormat | None:
    """The extension names the encoding, so one option can't garble a mixed folder. The user may correct its rate."""
    by_extension = HEADERLESS_EXTENSIONS.get(name[name.rfind(".") :].lower())
    return given if not by_extension or (given and given.encoding == by_extension.encoding) else by_extension


def open_headerless(source: Source, raw: RawFormat) -> Recording | None:
    encoding = RAW_ENCODINGS[raw.encoding]
    if encoding in SAMPLE_WIDTHS:
        codec = plain_samples(encoding, raw.channels)
    elif raw.encoding == "vox":
        from codecdetect_core.audio.sndfile import open_sndfile

        # This decoder never forgets its state, so it has to run from the start.
        return open_sndfile(source, format="RAW", subtype="VOX_ADPCM", samplerate=raw.sample_rate, channels=1)
    else:
        if raw.encoding == "gsm":
            _check_gsm_signature(source)
        codec = speech_frames(encoding, raw.sample_rate)
    return BlockRecording(source, 0, source.size, codec, raw.sample_rate, raw.channels)


def _check_gsm_signature(source: Source) -> None:
    first_bytes = source.read_at(0, 50 * _GSM_FRAME_BYTES)[::_GSM_FRAME_BYTES]
    if sum(byte >> 4 == 0xD for byte in first_bytes) <= len(first_bytes) / 2:
        raise RecordingError("it is named as headerless GSM, but doesn't hold GSM 06.10 frames")
