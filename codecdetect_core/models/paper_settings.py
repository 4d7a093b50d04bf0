"""The classifiers of Jon 2017 and Sharma et al. 2012 as recipe settings. Torch and scikit-learn load only to train."""

from __future__ import annotations

from collections.abc import Sized
from typing import TYPE_CHECKING, ClassVar, Literal

from pydantic import Field

from codecdetect_core.settings import Settings

if TYPE_CHECKING:
    import numpy as np
    import onnx
    import torch

Activation = Literal["relu", "leaky_relu", "tanh", "sigmoid"]
RecurrentActivation = Literal["tanh", "sigmoid", "relu"]  # ReLU is clipped at 1, or the state would overflow


class _Network(Settings):
    takes_moments: ClassVar[bool] = False  # whether the front end must have `moments = true`

    units: int = Field(128, ge=1)
    layers: int = Field(1, ge=1)
    dropout: float = Field(0.1, ge=0, lt=1)
    l1: float = Field(0.0, ge=0)
    l2: float = Field(0.0, ge=0)


class FeedForward(_Network):
    """Dense layers over a clip's moments. The defaults are the thesis's best (table 5.5)."""

    takes_moments: ClassVar[bool] = True

    kind: Literal["feed_forward"] = "feed_forward"
    layers: int = Field(3, ge=1)
    dropout: float = Field(0.5, ge=0, lt=1)
    activation: Activation = "relu"

    def build(self, width: int, classes: Sized) -> torch.nn.Module:
        from codecdetect_core.models.paper_networks import FeedForwardNetwork

        return FeedForwardNetwork(self, width, len(classes))


class Recurrent(_Network):
    """A GRU or an LSTM over a clip's frames. The defaults are the thesis's best (table 5.5)."""

    kind: Literal["gru", "lstm"] = "gru"
    activation: RecurrentActivation = "tanh"
    readout: Literal["last", "mean"] = "last"  # the thesis classifies the last state

    def build(self, width: int, classes: Sized) -> torch.nn.Module:
        from codecdetect_core.models.paper_networks import RecurrentNetwork

        return RecurrentNetwork(self, width, len(classes))


class Combined(_Network):
    """A GRU over the frames beside dense layers over their moments, joined by one more dense layer (table 5.1)."""

    kind: Literal["combined"] = "combined"
    units: int = Field(256, ge=1)
    dropout: float = Field(0.0, ge=0, lt=1)
    activation: Activation = "relu"
    recurrent_activation: RecurrentActivation = "tanh"

    def build(self, width: int, classes: Sized) -> torch.nn.Module:
        from codecdetect_core.models.paper_networks import CombinedNetwork

        return CombinedNetwork(self, width, len(classes))


class LinearSvm(Settings):
    """A linear SVM, each class against the rest, on standardised moments."""

    takes_moments: ClassVar[bool] = True

    kind: Literal["svm"] = "svm"
    c: float = Field(1.0, gt=0)

    def fit(self, features: np.ndarray, targets: np.ndarray, class_count: int) -> onnx.ModelProto:
        from codecdetect_core.models.paper_estimators import fit_svm

        return fit_svm(features, targets, class_count, c=self.c)


class Cart(Settings):
    """A classification tree, pruned to the size that cross-validation finds best."""

    takes_moments: ClassVar[bool] = True

    kind: Literal["cart"] = "cart"
    folds: int = Field(10, ge=2)

    def fit(self, features: np.ndarray, targets: np.ndarray, class_count: int) -> onnx.ModelProto:
        from codecdetect_core.models.paper_estimators import fit_cart

        return fit_cart(features, targets, class_count, folds=self.folds)


PaperNetwork = FeedForward | Recurrent | Combined
PaperEstimator = LinearSvm | Cart
