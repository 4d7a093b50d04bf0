"""What happens to one recording. Imports neither Spark nor Ray."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from codecdetect_core.codecs import round_trip
    from codecdetect_core.detector import Detector
    from codecdetect_core.errors import CodecDetectError
    from codecdetect_core.result import Result, Segment

__all__ = ["CodecDetectError", "Detector", "Result", "Segment", "round_trip"]
_MODULES = {
    "CodecDetectError": "errors",
    "Detector": "detector",
    "Result": "result",
    "Segment": "result",
    "round_trip": "codecs",
}


def __getattr__(name: str) -> Any:
    """Imported on first use, so that `codecdetect --help` needs no NumPy."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
