"""Muon (Jordan et al. 2024): momentum with each weight matrix's update orthogonalised.

Torch's own takes no convolutions, and works in bfloat16, which most CPUs only emulate.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
_MOMENTUM = 0.93


def _orthogonalised(matrix: Tensor) -> Tensor:
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonalised(matrix.T).T
    a, b, c = _NEWTON_SCHULZ
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(4):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=b, alpha=c), matrix, beta=a)
    return matrix


class Muon(torch.optim.Optimizer):
    """Updates are scaled to the size of Adam's, so that both take one learning rate."""

    def __init__(self, matrices: Iterable[Tensor], lr: float, weight_decay: float) -> None:
        super().__init__(matrices, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for weight in group["params"]:
                momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight))
                momentum.lerp_(weight.grad, 1 - _MOMENTUM)
                update = _orthogonalised(weight.grad.lerp(momentum, _MOMENTUM).flatten(1))
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.add_(update.reshape(weight.shape), alpha=-group["lr"] * 0.2 * max(update.shape) ** 0.5)
