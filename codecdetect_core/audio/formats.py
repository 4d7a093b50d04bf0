"""Tells a file's format from its first bytes, and hands it to the reader for that format."""

import re
import shutil
from tempfile import SpooledTemporaryFile
from typing import BinaryIO, cast

from codecdetect_core.audio.cuts import is_cut_off
from codecdetect_core.audio.headerless import RawFormat, headerless_format, open_headerless
from codecdetect_core.audio.recording import CUT_OFF, Recording
from codecdetect_core.audio.source import Source
from codecdetect_core.audio.sphere import open_sphere
from codecdetect_core.audio.wav import open_wav
from codecdetect_core.errors import RecordingError

# By the name of FFmpeg's demuxer. Only formats that hold their own sound belong here: no playlists.
_SIGNATURES = {
    "wav": rb"(?:RIFF|RIFX|RF64|BW64)....WAVE",
    "amr": rb"#!AMR(?:-WB)?\n",
    "flac": rb"fLaC[\0\x80]",
    "ogg": rb"OggS\0",
    "mp4": rb"....ftyp|\0...(?:moov|mdat|wide|free|skip)",
    "matroska": rb"\x1a\x45\xdf\xa3",
    "aiff": rb"FORM....AIF[FC]",
    "au": rb"\.snd\0|dns\..\0",
    "caf": rb"caff\0\x01",
    "w64": rb"riff\x2e\x91\xcf\x11",
    "nistsphere": rb"NIST_1A\n",
    "voc": rb"Creative Voice File",
    "asf": rb"\x30\x26\xb2\x75\x8e\x66\xcf\x11",
    "avi": rb"RIFF....AVI ",
    "qcp": rb"RIFF....QLCM",
    "flv": rb"FLV\x01",
    "mpeg": rb"\0\0\x01\xba[\x21-\x7f]",
    "rm": rb"\.RMF\0|\.ra\xfd",
    "mxf": rb"\x06\x0e\x2b\x34\x02\x05\x01\x01",
    "wv": rb"wvpk...\0",
    "tta": rb"TTA1[\x01\x02]\0",
    "ape": rb"MAC .[\x0e\x0f]",
    "shn": rb"ajkg[\x01-\x03]",
    "dss": rb"[\x02\x03]dss",
    "ilbc": rb"#!iLBC[23]0\n",
    "mpegts": rb"(?:....)?\x47[\x40\x1f](?:.{186}\x47(?:.{187}\x47){3}|.{190}\x47(?:.{191}\x47){3})",
    "ac3": rb"\x0b\x77..(?P<mode>..).{58,3834}\x0b\x77..(?P=mode)",
}
# Bare samples could match these by chance, so an extension or option that names an encoding goes first.
_WEAK_SIGNATURES = {"mpegts", "ac3"}
_SIGNATURE = re.compile(b"|".join(b"(?P<%s>%s)" % (name.encode(), sign) for name, sign in _SIGNATURES.items()), re.S)
_FOR_LIBSNDFILE = {"flac", "aiff", "au", "caf", "w64", "voc"}

_REFUSED = {
    rb"\x02?#!SILK": "there is no decoder for its encoding (SILK, as WeChat and Skype store it)",
    rb"\xc0\xde\xc2[\0\x01]": "there is no decoder for its encoding (Codec 2): decode it with c2dec first",
    rb"#!EVS": "there is no decoder for its encoding (EVS)",
    rb"#!AMR(?:-WB)?_MC": "there is no decoder for its encoding (multi-channel AMR)",
    rb"[\x02\x03]ds2": "there is no decoder for its encoding (DSS Pro)",
    rb"(?:\xef\xbb\xbf)?(?:#EXTM3U|ffconcat |\[playlist\])": "it is a playlist, whose files are never opened",
    rb"\xd4\xc3\xb2\xa1|\xa1\xb2\xc3\xd4|\n\r\r\n": "it is a packet capture: extract its RTP streams first",
    rb"PK\x03\x04|\x1f\x8b\x08|7z\xbc\xaf|Rar!\x1a": "it is a compressed archive: unpack it first",
    rb"version https://git-lfs": "it is a Git LFS pointer, not the recording itself",
    rb"(?:\xef\xbb\xbf)?\s*<(?:\?xml|!DOCTYPE|html|Error)": "it holds XML or HTML, not sound",
}
_HEAD_BYTES = 4096
_MAX_TAGS = 16


def open_recording(file: BinaryIO, *, name: str | None = None, raw: RawFormat | None = None) -> Recording:
    """Opens the recording in `file`, or raises RecordingError.

    The content decides the format. Only a file without a header goes by the extension of `name`, or by `raw`.
    """
    name = name or str(getattr(file, "name", ""))
    source = Source(file if getattr(file, "seekable", bool)() else _spool(file))
    if not source.size:
        raise RecordingError("the file is empty")
    try:
        recording = _open(source, headerless_format(name, raw))
    finally:
        source.raise_failure()
    if recording is None or not recording.frames:
        raise RecordingError("it holds no sound that can be decoded")
    return recording


def _spool(stream: BinaryIO) -> BinaryIO:
    copy = SpooledTemporaryFile(max_size=16 << 20)  # noqa: SIM115 - lives as long as the recording
    shutil.copyfileobj(stream, copy)
    return cast(BinaryIO, copy)


def _open(source: Source, raw: RawFormat | None) -> Recording | None:
    start, head = _skip_id3_tags(source)
    signature = _SIGNATURE.match(head)
    format_name = signature.lastgroup if signature else "aac" if _is_adts(source, start) else None
    if format_name and not (raw and not start and format_name in _WEAK_SIGNATURES):
        return _open_format(source, start, format_name)
    for sign, message in _REFUSED.items():
        if re.match(sign, head):
            raise RecordingError(message, "unsupported")

    if not raw or start or head.startswith(b"\xff"):
        from codecdetect_core.audio.mpeg import open_mpeg

        if recording := open_mpeg(source, start, source.size, at_start_only=bool(raw) and not start):
            return recording
    if raw and not start:
        return open_headerless(source, raw)
    raise RecordingError(
        "it is in no known audio format; if it is headerless, name its encoding and sample rate", "unsupported"
    )


def _is_adts(source: Source, position: int) -> bool:
    """Whether bare AAC frames follow one another. One header alone is too short to be a signature."""
    for _ in range(4):
        header = source.read_at(position, 6)
        size = int.from_bytes(header[3:]) >> 5 & 0x1FFF
        if header[:2] not in (b"\xff\xf0", b"\xff\xf1", b"\xff\xf8", b"\xff\xf9") or not 7 < size < 4096:
            return False
        position += size
    return True


def _skip_id3_tags(source: Source) -> tuple[int, bytes]:
    """Where the content starts, and its first bytes. Taggers put ID3 in front of any format."""
    start = 0
    for _ in range(_MAX_TAGS):
        head = source.read_at(start, _HEAD_BYTES)
        tag = re.match(rb"(?s)ID3[\x02-\x04]\0(.)([\0-\x7f]{4})", head)
        if not tag:
            break
        footer_bytes = 10 if tag[1][0] & 0x10 else 0
        start += 10 + sum(byte << 7 * place for place, byte in enumerate(reversed(tag[2]))) + footer_bytes
    return start, head


def _open_format(source: Source, start: int, format_name: str) -> Recording | None:
    # Each reader is imported when it is needed, since loading a decoding library takes longer than judging a call.
    if format_name == "wav":
        return open_wav(source, start)
    if format_name == "amr":
        from codecdetect_core.audio.amr import AmrRecording

        return AmrRecording(source, start)
    if format_name == "nistsphere":
        return open_sphere(source, start)
    recording = None
    if format_name in _FOR_LIBSNDFILE:
        from codecdetect_core.audio.sndfile import open_sndfile

        recording = open_sndfile(source, start)
    if not recording:
        from codecdetect_core.audio.container import open_container

        recording = open_container(source, format_name, start)
    if is_cut_off(source, start, format_name):
        recording.note_damage(CUT_OFF)
    return recording
