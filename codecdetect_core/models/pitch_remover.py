"""What an LPC residual holds beyond its own last period. In CELP, that is the pulses which the codec added."""

import math

import torch
from torch import Tensor, nn

_STRETCH, _SHORTEST_PITCH = 80, 20  # samples; the longest pitch is two stretches
_SIZE = 3 * _STRETCH


class PitchRemover(nn.Module):
    """It learns nothing. It is part of the network so that stored features serve networks with and without it."""

    transform: Tensor
    to_lags: Tensor

    def __init__(self) -> None:
        super().__init__()
        # A correlation below 2 kHz through the DFT, as matrix products, which every runtime does quickly.
        angles = torch.arange(_SIZE)[:, None] * torch.arange(1, _SIZE // 4) * (2 * math.pi / _SIZE)
        transform = torch.cat([angles.cos(), angles.sin()], 1)
        self.register_buffer("transform", transform, persistent=False)
        self.register_buffer("to_lags", transform[1 : 2 * _STRETCH - _SHORTEST_PITCH + 1].T.clone(), persistent=False)

    def forward(self, residual: Tensor) -> Tensor:
        now = residual.reshape(residual.shape[0], -1, _STRETCH)
        padded = nn.functional.pad(now, (0, 0, 2, 0))
        past = torch.cat([padded[:, :-2], padded[:, 1:-1], now], 2)
        (a, b), (c, d) = (past @ self.transform).chunk(2, 2), (now @ self.transform[:_STRETCH]).chunk(2, 2)
        best = (torch.cat([a * c + b * d, b * c - a * d], 2) @ self.to_lags).argmax(2, keepdim=True)
        period = past.gather(2, best + torch.arange(_STRETCH + 2, device=best.device))
        # Its slope and its neighbours stand in for a fraction of a sample, and for a low-pass filter.
        for part in (period[..., 1:-1], period[..., 2:] - period[..., :-2], period[..., 2:] + period[..., :-2]):
            now = now - part * ((now * part).sum(2, keepdim=True) / ((part * part).sum(2, keepdim=True) + 1))
        return now.reshape(residual.shape)
