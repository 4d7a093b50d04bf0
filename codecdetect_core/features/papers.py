"""The front ends of Jon 2017 and Sharma et al. 2012. SciPy and Numba load only when features are asked for."""

import importlib.util
from abc import abstractmethod
from typing import Literal, Self

import numpy as np
import soxr
from pydantic import Field, field_validator, model_validator

from codecdetect_core.errors import CodecDetectError
from codecdetect_core.settings import Settings

RATE = 8000
MOMENTS = ("mean", "variance", "skewness", "kurtosis")

ThesisGroup = Literal[
    "autocorrelation", "envelope", "energy", "envelope_shape", "flatness", "variation", "spectral_shape",
    "zero_crossings", "mfcc", "lpc", "lsf", "residual",
]  # fmt: skip


def _numbered(name: str, first: int, last: int) -> tuple[str, ...]:
    return tuple(f"{name}_{index}" for index in range(first, last + 1))


_SHAPE = ("centroid", "spread", "skewness", "kurtosis")
THESIS_COLUMNS: dict[ThesisGroup, tuple[str, ...]] = {
    "autocorrelation": _numbered("autocorrelation", 0, 14),
    "envelope": ("envelope",),
    "energy": ("energy",),
    "envelope_shape": tuple(f"envelope_{name}" for name in _SHAPE),
    "flatness": ("flatness",),
    "variation": ("variation",),
    "spectral_shape": tuple(f"spectral_{name}" for name in _SHAPE),
    "zero_crossings": ("zero_crossings",),
    "mfcc": _numbered("mfcc", 1, 13),
    "lpc": _numbered("lpc", 1, 15),
    "lsf": _numbered("lsf", 1, 15),
    "residual": ("residual_energy", "residual_variation", "residual_flatness"),
}

SHARMA_FRAME = 160
SHARMA_STATIC = (
    *_numbered("lpc", 1, 10),
    *("residual_power", "lpc_flatness", "lpc_dynamics", "lpc_centroid", "energy", "zero_crossings"),
    *("envelope_variance", "envelope_range", "isnr", "pitch_period", "bce_flatness", "bce_dynamics", "bce_centroid"),
    *_numbered("mfcc", 0, 12),
)
SHARMA_COLUMNS = (
    *SHARMA_STATIC,
    *(f"d_{name}" for name in SHARMA_STATIC if name != "lpc_dynamics"),
    *_numbered("dd_mfcc", 0, 12),
)


class _PaperFrontEnd(Settings):
    moments: bool = False  # one vector per clip, as the SVM, CART and the feed-forward network take
    remove_silence: bool = False

    @property
    @abstractmethod
    def frame_columns(self) -> tuple[str, ...]: ...

    @abstractmethod
    def _per_frame(self, samples: np.ndarray) -> np.ndarray: ...

    @property
    def columns(self) -> tuple[str, ...]:
        """The name of each feature."""
        if self.moments:
            return tuple(f"{moment}({name})" for moment in MOMENTS for name in self.frame_columns)
        return self.frame_columns

    @property
    def width(self) -> int:
        return len(self.frame_columns) * (len(MOMENTS) if self.moments else 1)

    def frames(self, samples: np.ndarray, sample_rate: int) -> np.ndarray:
        """(n,) samples to (frames, width) features. Clips of one length give the same number of frames."""
        if missing := [name for name in ("scipy", "numba") if importlib.util.find_spec(name) is None]:
            raise CodecDetectError(
                f"This model's features need {' and '.join(missing)}. Run: pip install 'codecdetect[signal]'"
            )
        from codecdetect_core.features import framewise

        samples = np.asarray(samples, np.float32) if len(samples) else np.zeros(1, np.float32)
        if sample_rate != RATE:
            samples = soxr.resample(np.pad(samples, (0, max(0, sample_rate // 100 - len(samples)))), sample_rate, RATE)
        if self.remove_silence:
            speech = framewise.without_silence(samples, sample_rate=RATE)
            samples = speech if self.moments else np.resize(speech, len(samples))  # repeats, to keep the length
        values = self._per_frame(samples)
        return (framewise.moments(values)[None] if self.moments else values).astype(np.float32, copy=False)


class ThesisFrontEnd(_PaperFrontEnd):
    """The 74 features of Jon 2017, table 4.1, or some of their groups."""

    kind: Literal["thesis"] = "thesis"
    frame_size: int = Field(256, ge=32, le=8192)  # samples at 8 kHz
    overlap: float = Field(0.5, ge=0, le=0.95)
    groups: tuple[ThesisGroup, ...] = tuple(THESIS_COLUMNS)  # or one group's name, or "production"
    without: tuple[ThesisGroup, ...] = ()

    @field_validator("groups", "without", mode="before")
    @classmethod
    def _by_name(cls, value: object) -> object:
        if isinstance(value, str):
            return ("lpc", "residual") if value == "production" else (value,)
        return value

    @model_validator(mode="after")
    def _has_features(self) -> Self:
        if not self.frame_columns:
            raise ValueError("`groups` and `without` leave no features")
        return self

    @property
    def hop(self) -> int:
        return round(self.frame_size * (1 - self.overlap))

    @property
    def hop_s(self) -> float:
        return self.hop / RATE

    @property
    def frame_columns(self) -> tuple[str, ...]:
        return tuple(name for group in self._chosen_groups() for name in THESIS_COLUMNS[group])

    def _chosen_groups(self) -> list[ThesisGroup]:
        return [group for group in THESIS_COLUMNS if group in self.groups and group not in self.without]

    def _per_frame(self, samples: np.ndarray) -> np.ndarray:
        from codecdetect_core.features.thesis import thesis_features

        groups = thesis_features(samples, frame_size=self.frame_size, hop=self.hop)
        return np.concatenate([groups[group] for group in self._chosen_groups()], axis=1, dtype=np.float32)


class SharmaFrontEnd(_PaperFrontEnd):
    """The features that Sharma et al. 2012 name: 84 for each 20 ms, and by default their four moments."""

    kind: Literal["sharma"] = "sharma"
    moments: bool = True

    @property
    def hop_s(self) -> float:
        return SHARMA_FRAME / RATE

    @property
    def frame_columns(self) -> tuple[str, ...]:
        return SHARMA_COLUMNS

    def _per_frame(self, samples: np.ndarray) -> np.ndarray:
        from codecdetect_core.features.sharma import sharma_features

        return sharma_features(samples)
