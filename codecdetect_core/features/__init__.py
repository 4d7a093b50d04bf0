"""Front ends: each turns samples into a (frames, width) matrix, the same way for training and serving."""

from typing import Annotated

from pydantic import Field

from codecdetect_core.features.detector import DetectorFrontEnd
from codecdetect_core.features.papers import SharmaFrontEnd, ThesisFrontEnd

FrontEnd = Annotated[DetectorFrontEnd | ThesisFrontEnd | SharmaFrontEnd, Field(discriminator="kind")]
