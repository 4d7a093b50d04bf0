"""Small recordings in many formats, made by real encoders from synthesised speech."""

import functools
import io
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import soundfile
import soxr

from codecdetect_core.audio import open_recording
from codecdetect_jobs import synthetic

SECONDS = 12
PICTURE = "-f lavfi -i color=size=32x32:rate=5:duration=14"

# file name: FFmpeg's options, and the container_codec
LOSSLESS = {
    **{f"{kind}.wav": (f"-c:a pcm_{kind}", "pcm") for kind in ("s16le", "s24le", "s32le", "s64le", "f32le", "f64le")},
    "rf64.wav": ("-rf64 always", "pcm"),
    **{f"plain.{extension}": ("", "pcm") for extension in ("flac", "aiff", "au", "caf", "w64", "wv", "tta")},
    "24.flac": ("-sample_fmt s32", "pcm"),
    "flac.oga": ("-c:a flac", "pcm"),
    "flac.mka": ("-c:a flac", "pcm"),
    "pcm.mka": ("-c:a pcm_s16le", "pcm"),
    "alac.m4a": ("-c:a alac", "pcm"),
    "alac.caf": ("-c:a alac", "pcm"),
    "pcm.mov": ("-c:a pcm_s16be", "pcm"),
    "pcm.avi": ("-c:a pcm_s16le", "pcm"),
    "bare.SLN": ("-f s16le", "pcm"),
}
LOSSY = {
    "ulaw.wav": ("-c:a pcm_mulaw", "g711"),
    "alaw.au": ("-c:a pcm_alaw", "g711"),
    "gsm.wav": ("-c:a libgsm_ms", "gsm_fr"),
    "ima.wav": ("-c:a adpcm_ima_wav", "ima_adpcm"),
    "ms.wav": ("-c:a adpcm_ms", "ms_adpcm"),
    "g726.wav": ("-c:a g726 -b:a 32k", "g726"),
    "g722.wav": ("-c:a g722 -ar 16000", "g722"),
    "g723.wav": ("-c:a g723_1 -b:a 6300", "g723_1"),
    "mp3.wav": ("-c:a libmp3lame -b:a 16k", "mp3"),
    "8k.mp3": ("-b:a 8k", "mp3"),
    "bare.mp3": ("-b:a 32k -ar 22050 -write_xing 0 -id3v2_version 0", "mp3"),
    "stereo.mp3": ("-b:a 64k -ar 44100 -ac 2 -write_id3v1 1 -metadata title=call", "mp3"),
    "vbr.mp3": ("-q:a 6 -ar 16000", "mp3"),
    "bare_vbr.mp3": ("-q:a 6 -ar 32000 -write_xing 0", "mp3"),
    "layer2.mp2": ("-ar 16000 -b:a 32k", "mp2"),
    "aac.m4a": ("-ar 16000 -b:a 32k -aac_pns 0", "aac"),
    "fragments.mp4": ("-ar 16000 -aac_pns 0 -movflags empty_moov -frag_duration 1000000", "aac"),
    "adts.aac": ("-ar 16000 -q:a 1 -aac_pns 0", "aac"),
    "aac.ts": ("-ar 16000 -c:a aac -aac_pns 0", "aac"),
    "voice.opus": ("-b:a 16k -compression_level 2", "opus"),
    "live.webm": ("-b:a 16k -compression_level 2 -live 1", "opus"),
    "vorbis.ogg": ("", "vorbis"),
    "speex.spx": ("", "speex"),
    "nb.amr": ("-b:a 12200", "amr_nb"),
    "dtx.amr": ("-b:a 7400 -dtx 1", "amr_nb"),
    "dtx.3gp": ("-c:a libopencore_amrnb -b:a 7400 -dtx 1", "amr_nb"),
    "wb.amr": ("-c:a libvo_amrwbenc -ar 16000 -b:a 12650 -dtx 1", "amr_wb"),
    "wma.wma": ("-ar 16000 -b:a 32k", "wma"),
    "video.mp4": (f"{PICTURE} -c:v mpeg4 -aac_pns 0", "aac"),
    "video.mkv": (f"{PICTURE} -c:v mpeg4 -c:a libvorbis", "vorbis"),
    "video.avi": (f"{PICTURE} -c:v mpeg4 -c:a libmp3lame", "mp3"),
    "video.flv": (f"{PICTURE} -c:a libmp3lame -ar 11025", "mp3"),
    "bare.ulaw": ("-f mulaw", "g711"),
    "bare.AL": ("-f alaw", "g711"),
    "bare.gsm": ("", "gsm_fr"),
    "bare.g722": ("-ar 16000", "g722"),
}
FORMATS = LOSSLESS | LOSSY


@functools.cache
def speech():
    """8 kHz int16, with a silence in it, and a length that no frame size divides."""
    samples = soxr.resample(synthetic.speak(1, SECONDS + 1), synthetic.RATE, 8000)[: SECONDS * 8000 + 37]
    samples[3 * 8000 : 4 * 8000] = 0
    return np.round(samples * 32767).astype(np.int16)


def written(samples, sample_rate=8000, format="WAV", **options):
    file = io.BytesIO()
    soundfile.write(file, samples, sample_rate, format=format, **options)
    return file.getvalue()


def ffmpeg(stored, options, name):
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "source"), Path(folder, name)
        source.write_bytes(stored)
        subprocess.run(["ffmpeg", "-v", "error", "-i", source, *options.split(), target], check=True)
        return target.read_bytes()


@functools.cache
def encoded(name):
    return ffmpeg(written(speech()), FORMATS[name][0], name)


def opened(stored, name=None, **options):
    return open_recording(io.BytesIO(stored), name=name, **options)


def read_all(stored, name=None, **options):
    with opened(stored, name, **options) as recording:
        return recording.read(0, recording.frames)
