"""Open a recording, read blocks of it, and find its speech."""

from codecdetect_core.audio.formats import open_recording
from codecdetect_core.audio.headerless import HEADERLESS_EXTENSIONS, RAW_ENCODINGS, RawFormat
from codecdetect_core.audio.recording import ArrayRecording, Recording

__all__ = ["HEADERLESS_EXTENSIONS", "RAW_ENCODINGS", "ArrayRecording", "RawFormat", "Recording", "open_recording"]
