"""What happens to many recordings: the Spark and Ray jobs, and the command."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from codecdetect_jobs.udf import detect_codec, register_udf

__all__ = ["detect_codec", "register_udf"]


def __getattr__(name: str) -> Any:
    """Imported on first use, since the command must start without pyarrow."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from codecdetect_jobs import udf

    return getattr(udf, name)
