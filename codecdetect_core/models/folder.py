"""A model is a folder: `model.onnx`, `model.json` and a card. Loading one runs no pickle."""

import hashlib
import json
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, ValidationError

from codecdetect_core import storage
from codecdetect_core.errors import CodecDetectError
from codecdetect_core.features import FrontEnd
from codecdetect_core.labels import NO_SPEECH, PCM
from codecdetect_core.settings import Settings

FORMAT_VERSION = 2  # a model without a glance is still written as 1
SHIPPED = str(Path(__file__).parents[1] / "pretrained")
GRAPH, DESCRIPTION, CARD, WEIGHTS, RECIPE = "model.onnx", "model.json", "README.md", "weights.npz", "recipe.json"
GLANCE_GRAPH = "glance.onnx"


class ModelClass(Settings):
    """One output of a model. The chain is empty for `pcm`, and `[no_speech]` for tones, music and noise."""

    chain: tuple[str, ...]
    bitrate_kbps: float | None = None
    prior: float = Field(1.0, gt=0)  # its share of the training clips

    @property
    def codec(self) -> str:
        return self.chain[0] if self.chain else PCM

    @property
    def is_speech(self) -> bool:
        return self.codec != NO_SPEECH


@dataclass(frozen=True)
class Targets:
    """(labels, classes) masks. A label may fit several classes, as when a user's call has no known bit rate."""

    exact: np.ndarray
    codec: np.ndarray


class Calibration(Settings):
    """Windows of one recording share a voice, a room and a line, so each further one counts for less."""

    scale: float = Field(1.0, gt=0)
    redundancy: float = Field(0.5, ge=0, le=1)

    def strength(self, windows: float) -> float:
        """How many independent windows this many are worth."""
        return self.scale * windows / (1 + self.redundancy * max(windows - 1, 0))


class Thresholds(Settings):
    sure: float = 0.97  # stop reading at this confidence
    named: float = 0.35  # below it, the answer is `unknown`
    bitrate: float = 0.4  # below it, given the codec, the bit rate is null


class Glance(Settings):
    """A smaller network with the same classes, which settles the easy recordings."""

    window_s: float
    calibration: Calibration = Calibration()


class Description(Settings):
    """`model.json`."""

    format_version: int = 1
    name: str
    front_end: FrontEnd
    window_s: float
    classes: tuple[ModelClass, ...]
    calibration: Calibration = Calibration()
    thresholds: Thresholds = Thresholds()
    glance: Glance | None = None


def _read(uri: str, name: str) -> bytes:
    try:
        return storage.read_bytes(storage.join(uri, name))
    except CodecDetectError as error:
        raise CodecDetectError(f"{uri} is not a model folder: can't read its {name} ({error})") from None


def parse_description(text: bytes, uri: str) -> Description:
    try:
        if json.loads(text)["format_version"] > FORMAT_VERSION:
            raise CodecDetectError(f"the model in {uri} was made by a newer codecdetect; upgrade to use it")
        return Description.model_validate_json(text)
    except (ValidationError, ValueError, KeyError, TypeError) as error:
        raise CodecDetectError(f"{DESCRIPTION} in {uri} is damaged: {error}") from None


class Model:
    """A graph from features to log-probabilities, with its description. Safe to share between threads."""

    def __init__(self, graph: bytes, description: Description, glance_graph: bytes = b"", *, name: str = GRAPH) -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read at import; switching it off later is too late
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 3
        try:
            self._session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
        except Exception as error:  # ONNX Runtime's errors share no base class
            raise CodecDetectError(f"{name} of the model {description.name} is damaged: {error}") from None
        self.description = description
        self.graph = graph
        self.glance: Model | None = None
        if description.glance:
            as_a_whole = description.model_copy(update={**dict(description.glance), "glance": None})
            self.glance = Model(glance_graph, as_a_whole, name=GLANCE_GRAPH)

    @classmethod
    def load(cls, uri: str) -> "Model":
        description = parse_description(_read(uri, DESCRIPTION), uri)
        return cls(_read(uri, GRAPH), description, _read(uri, GLANCE_GRAPH) if description.glance else b"")

    def save(self, uri: str, extras: dict[str, bytes]) -> None:
        """The description goes last, since it marks the folder as a model."""
        if storage.exists(storage.join(uri, DESCRIPTION)):
            storage.delete(storage.join(uri, DESCRIPTION))
        for name, data in (extras | self._files()).items():
            storage.write_bytes(storage.join(uri, name), data)

    def _files(self) -> dict[str, bytes]:
        graphs = {GRAPH: self.graph} | ({GLANCE_GRAPH: self.glance.graph} if self.glance else {})
        described = self.description.model_dump_json(exclude=None if self.glance else {"glance"})
        return graphs | {DESCRIPTION: described.encode() + b"\n"}

    def sha256(self) -> str:
        """Of `model.onnx`, any `glance.onnx` and `model.json`, in that order."""
        return hashlib.sha256(b"".join(self._files().values())).hexdigest()

    def log_probs(self, features: NDArray[np.float32]) -> NDArray[np.float32]:
        """(windows, frames, width) to (windows, classes)."""
        return self._session.run(["log_probs"], {"features": features})[0]
