"""Fits how evidence adds up over windows, on the validation split, so that `confidence` means what it says."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.optimize import minimize

from codecdetect_core.evidence import Chains, Ending, Judge, Opinions, Verdict
from codecdetect_core.labels import PCM
from codecdetect_core.models.folder import Calibration, Model
from codecdetect_jobs.train.dataset import count_frames
from codecdetect_jobs.train.plan import Plan

_MOST_GROUPS = 300
_LEEWAY = 0.25  # of each setting's logarithm, around its default or that of the model that was fine-tuned
_LEAST_CHANCE = 1e-5

Case = tuple[str, Opinions]  # a clip's first codec, and what the model makes of its windows


def _cases(model: Model, plan: Plan, chains: Chains) -> Iterator[Case]:
    dataset = replace(plan.dataset, window_frames=count_frames(plan.dataset.front_end, model.description.window_s))
    known = {chain[:1] for chain in chains.chains}
    for group in dataset.validation[:_MOST_GROUPS]:
        for clip, label in zip(dataset.clips(group), group.labels, strict=True):
            if (first := dataset.labels[label][0][:1]) in known:
                windows = dataset.tile(clip).astype(np.float32)
                yield first[0] if first else PCM, chains.opinions(model.log_probs(windows))


def calibrate(model: Model, plan: Plan) -> tuple[Calibration, float]:
    """The calibration, and the share of validation clips whose first codec then comes out right."""
    chains, expected = Chains(model.description.classes), model.description.calibration
    whole = list(_cases(model, plan, chains))
    if not whole:
        return expected, float("nan")
    # The first window alone too: one length couldn't tell the two settings apart.
    cases = whole + [(codec, opinions[:1]) for codec, opinions in whole if len(opinions.speech) > 1]
    start = np.array([expected.scale, expected.redundancy])

    def verdicts(values: np.ndarray, cases: list[Case]) -> Iterator[tuple[str, Verdict]]:
        judge = Judge(chains, Calibration(scale=values[0], redundancy=values[1]), Ending())
        return ((codec, judge.verdict(opinions, opinions.speech + 1e-6)) for codec, opinions in cases)

    def loss(values: np.ndarray) -> float:
        # A few easy clips would otherwise justify any confidence.
        straying = np.square(np.log(values / start) / _LEEWAY).sum() / 2
        chances = np.array([verdict.chance_of(codec) for codec, verdict in verdicts(values, cases)])
        return straying - np.log(chances + _LEAST_CHANCE).sum()

    options = {"xatol": 0.005, "fatol": 0.1}
    best = minimize(loss, start, method="Nelder-Mead", bounds=[(0.05, 3), (0.02, 1)], options=options).x.round(3)
    right = [verdict.codec == codec for codec, verdict in verdicts(best, whole)]
    return Calibration(scale=best[0], redundancy=best[1]), float(np.mean(right))
