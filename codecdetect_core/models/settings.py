"""A recipe's `[model]` and `[training]` tables. Torch loads only when a network is built."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal

from pydantic import Field, NonNegativeInt, field_validator

from codecdetect_core.errors import CodecDetectError
from codecdetect_core.labels import parse_chain
from codecdetect_core.models.folder import ModelClass
from codecdetect_core.models.paper_settings import PaperEstimator, PaperNetwork
from codecdetect_core.settings import Settings

if TYPE_CHECKING:
    import torch


class DetectorShape(Settings):
    takes_moments: ClassVar[bool] = False

    waveform_channels: tuple[int, int, int, int] = (32, 48, 64, 96)
    spectrum_channels: int = Field(64, ge=1)
    texture_channels: int = Field(16, ge=1)
    extra_layers: tuple[NonNegativeInt, NonNegativeInt, NonNegativeInt] = (
        0,
        0,
        0,
    )  # at 1000, 250 and 50 steps a second
    removes_pitch: bool = False
    joint_channels: int = Field(128, ge=1)
    embedding: int = Field(192, ge=1)
    dropout: float = Field(0.05, ge=0, lt=1)

    def build(self, width: int, classes: Sequence[ModelClass]) -> torch.nn.Module:
        from codecdetect_core.models.detector_network import DetectorNetwork

        return DetectorNetwork(self, classes)


class GlanceModel(DetectorShape):
    """It learns beside the full network, from that one's answers as well as from the labels."""

    window_s: float = Field(0.4, ge=0.2)


class DetectorModel(DetectorShape):
    """The networks of the shipped model."""

    kind: Literal["detector"] = "detector"
    glance: GlanceModel | None = None


Architecture = Annotated[DetectorModel | PaperNetwork | PaperEstimator, Field(discriminator="kind")]


class Training(Settings):
    """docs/training.md describes each key."""

    epochs: int = Field(10, ge=1)
    batch_size: int = Field(64, ge=2)
    optimizer: Literal["adam", "muon"] = "adam"
    learning_rate: float = Field(1e-3, gt=0)
    weight_decay: float = Field(0.0, ge=0)
    schedule: Literal["constant", "one_cycle"] = "one_cycle"
    window_s: float | None = Field(None, ge=0.1)
    share: float = Field(1.0, gt=0, le=1)
    conditions: tuple[str, ...] = ()
    bitrates: bool = True
    against_rest: str | None = None
    start_from: str | None = None
    workers: int = Field(1, ge=1)
    gpu: bool | None = None
    shuffle_mb: int = Field(512, ge=1)

    @field_validator("against_rest")
    @classmethod
    def _is_chain(cls, spelling: str | None) -> str | None:
        try:
            return spelling and ">".join(parse_chain(spelling))
        except CodecDetectError as error:
            raise ValueError(str(error)) from None
