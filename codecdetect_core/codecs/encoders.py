"""Runs the real encoders and decoders, on many clips in one call, since starting ffmpeg costs more than a clip."""

import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from codecdetect_core.codecs import bcg729
from codecdetect_core.codecs.table import CODECS, Coding
from codecdetect_core.errors import CodecDetectError

# ffmpeg scans all of its streams for each packet, so far larger batches get slower again.
CLIPS_PER_CALL = 64
_FFMPEG = ["ffmpeg", "-nostdin", "-v", "error", "-y", "-filter_threads", "1"]
_NO_PROBING = ["-probesize", "32", "-analyzeduration", "1"]
_PACKAGES = {"ffmpeg": "ffmpeg libavcodec-extra", "sox": "sox", "bcg729": "ffmpeg libbcg729-0"}


@cache
def _ffmpeg_has(kind: str) -> set[str]:
    if not shutil.which("ffmpeg"):
        return set()
    return set(re.findall(r"^ A\S{5} (\S+)", _run(["ffmpeg", "-hide_banner", f"-{kind}"]).decode(), re.MULTILINE))


def _installed(name: str) -> bool:
    codec = CODECS[name]
    if codec.tool == "invented":
        return True
    if codec.tool == "sox":
        return bool(shutil.which("sox"))
    encodes = bool(bcg729.library()) if codec.tool == "bcg729" else set(codec.encoders) <= _ffmpeg_has("encoders")
    return encodes and set(codec.decoders) - {"", "bcg729"} <= _ffmpeg_has("decoders")


def require_encoders(names: Iterable[str]) -> None:
    """Names every codec that this machine can't encode, with the command that installs it."""
    if missing := sorted({name for name in names if name in CODECS and not _installed(name)}):
        packages = dict.fromkeys(word for name in missing for word in _PACKAGES[CODECS[name].tool].split())
        raise CodecDetectError(
            f"no encoder is installed for {', '.join(missing)}. "
            f"On Debian or Ubuntu, run: sudo apt-get install {' '.join(packages)}"
        )


def _run(command: list[str], folder: Path | None = None, given: bytes | None = None) -> bytes:
    finished = subprocess.run(command, cwd=folder, input=given, capture_output=True)
    if finished.returncode:
        raise CodecDetectError(f"{command[0]} failed: {finished.stderr.decode(errors='replace').strip()[-600:]}")
    return finished.stdout


def _ffmpeg(folder: Path, conversions: list[tuple[list[str], list[str]]]) -> None:
    """Each conversion is the arguments of one input and of its output. Each gets a codec instance of its own."""
    if conversions:
        inputs = [word for source, _ in conversions for word in (*_NO_PROBING, *source)]
        outputs = [word for index, (_, to) in enumerate(conversions) for word in ("-map", f"{index}:a", *to)]
        _run(_FFMPEG + inputs + outputs, folder)


def _encoder_arguments(coding: Coding) -> list[str]:
    codec = CODECS[coding.codec]
    arguments = ["-c:a", coding.encoder, "-threads", "1", *codec.rate_arguments(coding)]
    arguments += [word for name, value in coding.options.items() for word in (f"-{name}", value)]
    return [*arguments, *((coding.dtx and codec.dtx_arguments) or ()), "-f", codec.container]


def decoded_rate(coding: Coding) -> int:
    """Opus decoders give 48 kHz, whatever went in."""
    return 48000 if coding.codec == "opus" else coding.sample_rate


def _code_batch(clips: Sequence[NDArray[np.int16]], codings: Sequence[Coding], folder: Path) -> list[NDArray[np.int16]]:
    to_encode, to_decode = [], []
    for index, (samples, coding) in enumerate(zip(clips, codings, strict=True)):
        codec = CODECS[coding.codec]
        source, coded, decoded = (folder / f"{index}.{stage}" for stage in ("in", "coded", "out"))
        if codec.tool == "invented":
            from codecdetect_core.codecs import invented  # needs the `signal` extra

            invented.code(samples, coding).tofile(decoded)
            continue
        if codec.tool == "sox":
            raw, form = ["-t", "s16", "-r", str(coding.sample_rate), "-c", "1", "-"], ["-t", codec.container, "-"]
            stream = _run(["sox", "-D", *raw, *form], given=samples.tobytes())
            decoded.write_bytes(_run(["sox", "-D", *form, *raw], given=stream))
            continue
        if codec.tool == "bcg729":
            payloads = bcg729.encode(samples, dtx=coding.dtx)
            if coding.decoder == "bcg729":
                bcg729.decode(payloads).tofile(decoded)
                continue
            coded.write_bytes(b"".join(payloads))
        else:
            samples.tofile(source)
            raw = ["-f", "s16le", "-ar", str(coding.sample_rate), "-i", source.name]
            to_encode.append((raw, [*_encoder_arguments(coding), coded.name]))
        demuxer = "mp3" if codec.container == "mp2" else codec.container
        decoder = ["-c:a", coding.decoder] if coding.decoder else []
        to_raw = ["-ar", str(decoded_rate(coding)), "-ac", "1", "-f", "s16le", decoded.name]
        to_decode.append((["-f", demuxer, *decoder, "-i", coded.name], to_raw))
    _ffmpeg(folder, to_encode)
    _ffmpeg(folder, to_decode)
    return [np.fromfile(folder / f"{index}.out", np.int16) for index in range(len(clips))]


def encode_and_decode(clips: Sequence[NDArray[np.int16]], codings: Sequence[Coding]) -> list[NDArray[np.int16]]:
    """Each clip, given at its coding's sample rate, as the decoder returns it at `decoded_rate`."""
    decoded = []
    for start in range(0, len(clips), CLIPS_PER_CALL):
        batch = slice(start, start + CLIPS_PER_CALL)
        with tempfile.TemporaryDirectory(prefix="codecdetect-") as folder:
            decoded += _code_batch(clips[batch], codings[batch], Path(folder))
    return decoded
