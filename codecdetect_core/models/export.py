"""From a torch network to an ONNX graph that gives the same answers."""

import logging
import warnings

import numpy as np
import torch

from codecdetect_core.errors import CodecDetectError
from codecdetect_core.models.fitting import Classifier
from codecdetect_core.models.folder import Description, Model

_TOLERANCE = 1e-3  # in probability


def _graph(classifier: Classifier, features: torch.Tensor) -> bytes:
    dynamic = dict.fromkeys((0, 1) if features.shape[1] > 1 else (0,), torch.export.Dim.DYNAMIC)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            classifier,
            (features[:2],),
            input_names=["features"],
            output_names=["log_probs"],
            dynamic_shapes=(dynamic,),
            verbose=False,
        )
    assert program is not None
    graph = program.model_proto
    # The exporter notes each node's Python stack, with the paths of the machine that trained.
    for part in (graph.graph, *graph.graph.node, *graph.graph.value_info, *graph.graph.input, *graph.graph.output):
        del part.metadata_props[:]
    return graph.SerializeToString()


@torch.no_grad()
def _require_agreement(model: Model, classifier: Classifier, features: torch.Tensor) -> None:
    difference = np.abs(np.exp(model.log_probs(features.numpy())) - classifier(features).exp().numpy()).max()
    if not difference <= _TOLERANCE:
        raise CodecDetectError(f"the exported model differs from the trained one by {difference:.2g}")


def export(classifier: Classifier, description: Description, examples: np.ndarray) -> Model:
    """`examples` are real windows of features, on which the two must agree."""
    classifier = classifier.cpu().eval()
    features = torch.from_numpy(np.resize(examples, (max(2, len(examples)), *examples.shape[1:]))).float()
    glance_graph = _graph(classifier.glance, features) if classifier.glance else b""
    model = Model(_graph(classifier, features), description, glance_graph)
    _require_agreement(model, classifier, features)
    if model.glance and classifier.glance:
        _require_agreement(model.glance, classifier.glance, features[:, : classifier.glance_frames])
    return model
