import json

import numpy as np
import pytest
import torch
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

from codecdetect_core.errors import CodecDetectError
from codecdetect_core.features.papers import ThesisFrontEnd
from codecdetect_core.models.export import export
from codecdetect_core.models.fitting import Classifier
from codecdetect_core.models.folder import Description, Model, ModelClass
from codecdetect_core.models.paper_estimators import IMPORTANCE_KEY
from codecdetect_core.models.paper_networks import RecurrentLayer
from codecdetect_core.models.paper_settings import Cart, Combined, FeedForward, LinearSvm, Recurrent

CLASSES = tuple(ModelClass(chain=(label,)) for label in ("g711", "g729", "speex"))
DESCRIPTION = Description(name="test", front_end=ThesisFrontEnd(), window_s=1, classes=CLASSES)


def random_features(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


@pytest.mark.parametrize(
    "network",
    [
        FeedForward(units=8, activation="leaky_relu"),
        Recurrent(units=8, layers=2, activation="relu"),
        Recurrent(kind="lstm", units=8, readout="mean"),
        Recurrent(kind="lstm", units=8, activation="relu"),
        Combined(units=8, recurrent_activation="sigmoid"),
    ],
    ids=lambda network: f"{network.kind}-{network.activation}",
)
def test_an_exported_network_agrees_with_torch_at_other_lengths(network):
    torch.manual_seed(0)
    classifier = Classifier(network, 5, CLASSES)
    model = export(classifier, DESCRIPTION, random_features(4, 1 if network.takes_moments else 12, 5))
    for frames in [1] if network.takes_moments else [1, 40]:
        features = 4 * random_features(3, frames, 5, seed=frames)
        expected = classifier(torch.from_numpy(features)).detach()
        np.testing.assert_allclose(model.log_probs(features), expected, atol=1e-4)


@pytest.mark.parametrize("kind", ["gru", "lstm"])
def test_the_cell_with_a_free_activation_is_torchs_own_under_tanh(kind):
    layer, features = RecurrentLayer(kind, 5, 7, "tanh", 0), torch.from_numpy(random_features(2, 9, 5))
    torch.testing.assert_close(layer.step_by_step(features), layer.cell(features)[0])


@pytest.mark.parametrize("kind", ["gru", "lstm"])
def test_an_untrained_last_state_still_depends_on_frames_long_past(kind):
    torch.manual_seed(0)
    features = torch.from_numpy(random_features(2, 200, 5)).requires_grad_()
    RecurrentLayer(kind, 5, 32, "tanh", 0)(features)[:, -1].sum().backward()
    assert features.grad[:, :20].abs().mean() > 1e-4


def test_the_penalty_covers_weights_but_not_biases():
    network = FeedForward(units=4, layers=1, l1=0.1, l2=0.01).build(5, CLASSES)
    for weight in network.parameters():
        torch.nn.init.constant_(weight, -2)
    assert network.penalty().item() == pytest.approx((5 * 4 + 4 * 3) * (0.1 * 2 + 0.01 * 4))


def probabilities(graph, features):
    return np.exp(Model(graph.SerializeToString(), DESCRIPTION).log_probs(features))


@pytest.mark.parametrize("present", [[0, 1, 2], [0, 2]])
def test_the_svm_decides_like_scikit_learn_and_knows_how_sure_it_is(present):
    targets = np.resize(present, 4000)
    features = (random_features(4000, 1, 4) + 1.5 * np.eye(4, dtype=np.float32)[targets, None]) * np.float32(1e-6)
    ours = probabilities(LinearSvm().fit(features[:1000], targets[:1000], 3), features[1000:])
    theirs = make_pipeline(StandardScaler(), LinearSVC()).fit(features[:1000, 0], targets[:1000])
    assert np.mean(ours.argmax(1) == theirs.predict(features[1000:, 0])) > 0.995
    assert ours.max(1).mean() == pytest.approx(np.mean(ours.argmax(1) == targets[1000:]), abs=0.04)


def test_pruning_finds_the_true_tree_under_label_noise():
    features = random_features(3000, 1, 6)
    truth = np.where(features[:, 0, 4] > 0, 0, np.where(features[:, 0, 1] > 0, 1, 2))
    rng = np.random.default_rng(1)
    noisy = np.where(rng.random(3000) < 0.15, rng.integers(3, size=3000), truth)
    features *= np.float32(1e-9)  # as small as a quiet residual's power
    graph = Cart().fit(features[:1000], noisy[:1000], 3)
    ours = probabilities(graph, features[1000:])
    assert np.mean(ours.argmax(1) == truth[1000:]) > 0.98
    assert ours.max(1).mean() == pytest.approx(0.9, abs=0.03)
    assert list(json.loads({each.key: each.value for each in graph.metadata_props}[IMPORTANCE_KEY])) == ["4", "1"]


def test_a_tree_with_nothing_to_learn_gives_the_class_shares():
    graph = Cart().fit(np.zeros((40, 1, 2), np.float32), np.resize([0, 0, 0, 1], 40), 2)
    np.testing.assert_allclose(probabilities(graph, random_features(2, 1, 2)), [[0.75, 0.25]] * 2, atol=0.02)


@pytest.mark.parametrize("estimator", [LinearSvm(), Cart()])
def test_too_few_clips_are_refused_plainly(estimator):
    with pytest.raises(CodecDetectError, match="The classes have 11, 1"):
        estimator.fit(random_features(12, 1, 2), np.array([0] * 11 + [1]), 2)
