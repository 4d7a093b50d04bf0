"""The linear SVM of Jon 2017 and the CART of Sharma et al. 2012, as ONNX from `features` to `log_probs`."""

import json

import numpy as np
import onnx
import scipy.optimize
import scipy.special
from onnx import helper, numpy_helper
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

from codecdetect_core.errors import CodecDetectError

IMPORTANCE_KEY = "feature_importance"  # in a CART's metadata: JSON, from the index of each feature used to its share
_NEVER = -30.0  # the score of a class that had no training clips


def fit_svm(features: np.ndarray, targets: np.ndarray, class_count: int, *, c: float) -> onnx.ModelProto:
    """Margins become probabilities through one temperature, fitted on clips that a fold left out."""
    _check_enough(targets, folds=3)
    scaler = StandardScaler().fit(features[:, 0])
    scaled = scaler.transform(features[:, 0])
    svm = LinearSVC(C=c, dual=False, tol=1e-3)
    present, indices = np.unique(targets, return_inverse=True)
    held_out = cross_val_predict(svm, scaled, targets, cv=3, method="decision_function")
    svm.fit(scaled, targets)
    weights, offsets = svm.coef_, svm.intercept_
    if len(present) == 2:  # scikit-learn keeps one margin for two classes
        held_out = np.column_stack([-held_out, held_out])
        weights, offsets = np.vstack([-weights, weights]), np.hstack([-offsets, offsets])

    def loss(sharpness: float) -> float:
        return -scipy.special.log_softmax(sharpness * held_out, axis=1)[np.arange(len(indices)), indices].mean()

    sharpness = scipy.optimize.minimize_scalar(loss, bounds=(0.01, 10)).x
    weight, offset = np.zeros((scaled.shape[1], class_count)), np.full(class_count, _NEVER)
    weight[:, present], offset[present] = sharpness * (weights / scaler.scale_).T, sharpness * offsets
    nodes = [
        helper.make_node("Sub", ["vector", "mean"], ["centred"]),
        helper.make_node("Gemm", ["centred", "weight", "offset"], ["scores"]),
    ]
    return _model(nodes, {"mean": scaler.mean_, "weight": weight, "offset": offset}, scaled.shape[1], class_count)


def fit_cart(features: np.ndarray, targets: np.ndarray, class_count: int, *, folds: int) -> onnx.ModelProto:
    """Grow a tree in full, then prune it at the price per leaf that misclassifies least in cross-validation."""
    _check_enough(targets, folds=folds)
    vectors = features[:, 0]
    # The tree ignores gaps under 1e-7, and powers of quiet frames are smaller: grow it on features of a like scale.
    scale = np.subtract(*np.quantile(vectors, [0.75, 0.25], axis=0))
    scale = np.where(scale > 0, scale, 1).astype(np.float32)
    vectors = vectors / scale
    prices = np.geomspace(0.25, len(targets) / 4, 60)[::-1]  # in misclassified clips; on a tie the smaller tree wins
    errors = np.zeros(len(prices))
    for train, test in KFold(folds, shuffle=True, random_state=0).split(vectors):
        fold = _Tree(vectors[train], targets[train], class_count)
        errors += fold.errors(vectors[test], targets[test], prices * len(train) / len(targets))
    tree = _Tree(vectors, targets, class_count)
    splits, leaves = tree.pruned(prices[errors.argmin()])

    nodes = [helper.make_node("Div", ["vector", "scale"], ["scaled"]), tree.as_onnx_node(splits, leaves)]
    model = _model(nodes, {"scale": scale}, vectors.shape[1], class_count)
    helper.set_model_props(model, {IMPORTANCE_KEY: json.dumps(tree.importance(splits))})
    return model


class _Tree:
    """A full tree with Breiman's pruning. scikit-learn's prunes by impurity, and regrows the tree for each price."""

    def __init__(self, vectors: np.ndarray, targets: np.ndarray, class_count: int) -> None:
        self.class_count = class_count
        self.classifier = DecisionTreeClassifier(random_state=0).fit(vectors, targets)
        self.nodes = self.classifier.tree_
        self.left, self.right = self.nodes.children_left, self.nodes.children_right
        self.counts = self._counts(vectors, targets)
        self.splits_upwards = np.flatnonzero(self.left >= 0)[::-1]  # children are numbered after their parents

    def _counts(self, vectors: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """How many clips of each class pass each node."""
        return self.classifier.decision_path(vectors).T @ np.eye(self.class_count)[targets]

    def _worth_splitting(self, prices: np.ndarray) -> np.ndarray:
        """(nodes, prices): whether the best subtree beneath a node costs less than one leaf."""
        cost = (self.counts.sum(1) - self.counts.max(1))[:, None] + prices
        worth = np.zeros(cost.shape, bool)
        for node in self.splits_upwards:
            beneath = cost[self.left[node]] + cost[self.right[node]]
            worth[node] = beneath < cost[node]
            cost[node] = np.minimum(beneath, cost[node])
        return worth

    def errors(self, vectors: np.ndarray, targets: np.ndarray, prices: np.ndarray) -> np.ndarray:
        """How many of these clips the tree gets wrong when pruned at each price."""
        counts, worth = self._counts(vectors, targets), self._worth_splitting(prices)
        as_leaf = counts.sum(1) - counts[np.arange(len(counts)), self.counts.argmax(1)]
        wrong = np.repeat(as_leaf[:, None], len(prices), axis=1)
        for node in self.splits_upwards:
            wrong[node] = np.where(worth[node], wrong[self.left[node]] + wrong[self.right[node]], wrong[node])
        return wrong[0]

    def pruned(self, price: float) -> tuple[list[int], list[int]]:
        """The splits that remain, the root first, and the leaves."""
        worth = self._worth_splitting(np.array([price]))[:, 0]
        reached = [0]
        for node in reached:
            if worth[node]:
                reached += [int(self.left[node]), int(self.right[node])]
        return [node for node in reached if worth[node]], [node for node in reached if not worth[node]]

    def importance(self, splits: list[int]) -> dict[int, float]:
        """Each feature's share of the Gini impurity that these splits remove, the largest first."""
        mass = self.nodes.impurity * self.nodes.weighted_n_node_samples
        gains = np.bincount(self.nodes.feature[splits], (mass - mass[self.left] - mass[self.right])[splits])
        return {int(index): float(gains[index] / gains.sum()) for index in np.argsort(-gains) if gains[index] > 0}

    def as_onnx_node(self, splits: list[int], leaves: list[int]) -> onnx.NodeProto:
        no_split = [0] * len(leaves)
        place = np.zeros(self.nodes.node_count, int)  # ONNX Runtime wants nodes numbered in the order of listing
        place[splits + leaves] = np.arange(len(splits + leaves))
        shares = self.counts[leaves] + 1 / self.class_count  # one clip's worth of doubt, so that no leaf is certain
        return helper.make_node(
            "TreeEnsembleRegressor",
            ["scaled"],
            ["scores"],
            domain="ai.onnx.ml",
            n_targets=self.class_count,
            nodes_treeids=[0] * len(splits + leaves),
            nodes_nodeids=place[splits + leaves].tolist(),
            nodes_modes=["BRANCH_LEQ"] * len(splits) + ["LEAF"] * len(leaves),
            nodes_featureids=self.nodes.feature[splits].tolist() + no_split,
            nodes_values=self.nodes.threshold[splits].tolist() + [0.0] * len(leaves),
            nodes_truenodeids=place[self.left[splits]].tolist() + no_split,
            nodes_falsenodeids=place[self.right[splits]].tolist() + no_split,
            target_treeids=[0] * shares.size,
            target_nodeids=np.repeat(place[leaves], self.class_count).tolist(),
            target_ids=list(range(self.class_count)) * len(leaves),
            target_weights=np.log(shares).ravel().tolist(),
        )


def _check_enough(targets: np.ndarray, *, folds: int) -> None:
    counts = np.unique(targets, return_counts=True)[1]
    if len(counts) < 2 or counts.min() < 3 or len(targets) < folds:
        raise CodecDetectError(
            f"Cross-validation needs two classes or more, three training clips of each and {folds} in all. "
            f"The classes have {', '.join(map(str, counts))}."
        )


def _model(
    nodes: list[onnx.NodeProto], constants: dict[str, np.ndarray], width: int, class_count: int
) -> onnx.ModelProto:
    """A graph around nodes that lead from `vector` (batch, width) to `scores` (batch, classes)."""
    graph = helper.make_graph(
        [
            helper.make_node("ReduceMean", ["features"], ["vector"], axes=[1], keepdims=0),
            *nodes,
            helper.make_node("LogSoftmax", ["scores"], ["log_probs"]),
        ],
        "estimator",
        [helper.make_tensor_value_info("features", onnx.TensorProto.FLOAT, ["batch", "frames", width])],
        [helper.make_tensor_value_info("log_probs", onnx.TensorProto.FLOAT, ["batch", class_count])],
        [numpy_helper.from_array(values.astype(np.float32), name) for name, values in constants.items()],
    )
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", 3)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=8)
