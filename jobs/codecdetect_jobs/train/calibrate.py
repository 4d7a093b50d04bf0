"""Fits how evidence adds up over windows, on the validation split, so that `confidence` means what it says."""

from dataclasses import replace

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, logsumexp

from codecdetect_core.evidence import Chains
from codecdetect_core.models.folder import Calibration, Model
from codecdetect_jobs.train.dataset import count_frames
from codecdetect_jobs.train.plan import Plan

_MOST_GROUPS = 300
_LEEWAY = 0.25  # of each setting's logarithm, around its default or that of the model that was fine-tuned


def calibrate(model: Model, plan: Plan) -> tuple[Calibration, float]:
    """The calibration, and the share of validation clips whose first codec then comes out right."""
    dataset = replace(plan.dataset, window_frames=count_frames(plan.dataset.front_end, model.description.window_s))
    chains = Chains(model.description.classes)
    odds, weights, truths, whole = [], [], [], []
    for group in dataset.validation[:_MOST_GROUPS]:
        for clip, label in zip(dataset.clips(group), group.labels, strict=True):
            truth = [chain[:1] == dataset.labels[label][0][:1] for chain in chains.chains]
            if any(truth):
                opinions = chains.opinions(model.log_probs(dataset.tile(clip).astype(np.float32)))
                # The first window alone, and all of them: one length couldn't tell the two settings apart.
                for count in {1, len(opinions.speech)}:
                    speech = opinions.speech[:count] + 1e-6
                    odds.append(speech @ opinions.chain_odds[:count] / speech.sum())
                    weights.append(float(speech.sum()))
                    truths.append(truth)
                    whole.append(count == len(opinions.speech))
    if not odds:
        return model.description.calibration, float("nan")
    mean_odds, is_true = np.array(odds), np.array(truths)

    expected = np.array([model.description.calibration.scale, model.description.calibration.redundancy])

    def log_probs(values: np.ndarray) -> np.ndarray:
        calibration = Calibration(scale=values[0], redundancy=values[1])
        strengths = np.array([calibration.strength(weight) for weight in weights])
        return log_softmax(np.log(chains.prior) + strengths[:, None] * mean_odds, axis=1)

    def loss(values: np.ndarray) -> float:
        # A few easy clips would otherwise justify any confidence.
        straying = np.square(np.log(values / expected) / _LEEWAY).sum() / 2
        return (straying - logsumexp(log_probs(values), b=is_true, axis=1).sum()) / len(is_true)

    best = minimize(loss, expected, bounds=[(0.05, 3), (0.02, 1)]).x.round(3)
    right = is_true[np.arange(len(is_true)), log_probs(best).argmax(1)]
    return Calibration(scale=best[0], redundancy=best[1]), float(right[whole].mean())
