"""Fits any network to batches of windows. It knows nothing of where they come from or how many workers there are."""

import io
from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from codecdetect_core.features.detector import DetectorFrontEnd
from codecdetect_core.models.folder import ModelClass, Targets
from codecdetect_core.models.muon import Muon
from codecdetect_core.models.paper_settings import PaperNetwork
from codecdetect_core.models.settings import DetectorModel, DetectorShape, Training

Batch = tuple[np.ndarray | Tensor, np.ndarray | Tensor]  # windows of features, and the index of each one's label
_OUTLIER = 20.0  # standard deviations


class Classifier(nn.Module):
    """A network from raw features to log-probabilities: what is trained, and what is exported."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, architecture: DetectorShape | PaperNetwork, width: int, classes: Sequence[ModelClass]) -> None:
        super().__init__()
        self.network = architecture.build(width, classes)
        self.standardises = not isinstance(architecture, DetectorShape)  # its front end sets its own scales
        glance = architecture.glance if isinstance(architecture, DetectorModel) else None
        self.glance = Classifier(glance, width, classes) if glance else None
        self.glance_frames = round(glance.window_s / DetectorFrontEnd.hop_s) - 1 if glance else 0
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("deviation", torch.ones(width))

    def standardise_like(self, features: np.ndarray) -> None:
        if self.standardises:
            frames = torch.from_numpy(features).flatten(0, 1).double()
            self.mean.copy_(frames.mean(0))
            self.deviation.copy_(frames.std(0, correction=0).clamp(min=1e-12))

    def forward(self, features: Tensor, *, with_glances: bool = False) -> Tensor:
        """(windows, classes), or (windows, 1 + pieces, classes) with the glance's opinion of each piece of a window."""
        if with_glances:
            opinions = [self.forward(features)[:, None]]
            if self.glance:
                pieces = features.unfold(1, self.glance_frames, self.glance_frames).transpose(2, 3)
                opinions.append(self.glance(pieces.flatten(0, 1)).unflatten(0, pieces.shape[:2]))
            return torch.cat(opinions, 1)
        if self.standardises:
            features = ((features - self.mean) / self.deviation).clamp(-_OUTLIER, _OUTLIER)
        return self.network(features).log_softmax(1)

    def weights(self, *, compact: bool = False) -> bytes:
        """`compact` keeps the matrices in half precision, which is too coarse only for going on with an optimiser."""
        buffer = io.BytesIO()
        halved = {name: value.half() for name, value in self.state_dict().items() if compact and value.ndim > 1}
        np.savez(buffer, **{name: value.cpu().numpy() for name, value in (self.state_dict() | halved).items()})
        return buffer.getvalue()

    def load_weights(self, weights: bytes) -> None:
        self.load_state_dict({name: torch.from_numpy(value) for name, value in np.load(io.BytesIO(weights)).items()})


class Fitter:
    """`parallel` is `classifier` as wrapped for data-parallel training, or `classifier` itself."""

    def __init__(
        self, classifier: Classifier, parallel: nn.Module, training: Training, targets: Targets, total_steps: int
    ) -> None:
        self.classifier, self.parallel, self.training, self.total_steps = classifier, parallel, training, total_steps
        self.device = classifier.mean.device
        if self.device.type == "cuda":
            torch.set_float32_matmul_precision("high")
        self.masks = [torch.tensor(mask, device=self.device) for mask in (targets.exact, targets.codec)]
        self.step = 0
        matrices = [weight for weight in classifier.parameters() if weight.ndim > 1]
        others = [weight for weight in classifier.parameters() if weight.ndim <= 1]
        rate, decay = training.learning_rate, training.weight_decay
        optimizer = Muon if training.optimizer == "muon" else torch.optim.AdamW
        self.optimizers = [optimizer(matrices, lr=rate, weight_decay=decay), torch.optim.Adam(others, lr=rate)]

    def _learning_rate(self) -> float:
        if self.training.schedule == "constant":
            return self.training.learning_rate
        warm_up = min(200, 0.1 * self.total_steps)
        rising, falling = (self.step + 1) / warm_up, 1 - self.step / self.total_steps
        return self.training.learning_rate * min(1, rising, falling / 0.85)

    def _losses(self, network: nn.Module, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """Each window's loss, whether its codec came out right, and the glance's loss.

        The codec counts as much as the whole class.
        """
        features, labels = (torch.as_tensor(array, device=self.device) for array in batch)
        log_probs = network(features.float(), with_glances=True)
        exact, codec = (log_probs.masked_fill(~mask[labels, None], -torch.inf).logsumexp(2) for mask in self.masks)
        losses, full, glances = -(exact + codec) / 2, log_probs[:, :1], log_probs[:, 1:]
        imitation = -(full.detach().exp() * glances).sum(2)
        glance_loss = ((losses[:, 1:] + imitation) / 2).sum(1) / max(1, glances.shape[1])
        return losses[:, 0], self.masks[1][labels, full[:, 0].argmax(1)], glance_loss

    def train(self, batches: Iterable[Batch]) -> float:
        """Takes one step for each batch, and returns the mean loss."""
        self.parallel.train()
        penalty = getattr(self.classifier.network, "penalty", lambda: 0)
        losses = []
        for batch in batches:
            loss, _, glance_loss = self._losses(self.parallel, batch)
            (loss.mean() + glance_loss.mean() + penalty()).backward()
            nn.utils.clip_grad_norm_(self.classifier.parameters(), 5.0)
            for optimizer in self.optimizers:
                optimizer.param_groups[0]["lr"] = self._learning_rate()
                optimizer.step()
                optimizer.zero_grad()
            losses.append(loss.detach().mean())
            self.step += 1
        return float(torch.stack(losses).mean())

    @torch.no_grad()
    def validate(self, batches: Iterable[Batch]) -> dict[str, float]:
        self.classifier.eval()
        losses, hits, _ = zip(*(self._losses(self.classifier, batch) for batch in batches), strict=True)
        return {"loss": float(torch.cat(losses).mean()), "accuracy": float(torch.cat(hits).float().mean())}

    def state(self) -> bytes:
        buffer = io.BytesIO()
        torch.save({"step": self.step, "optimizers": [each.state_dict() for each in self.optimizers]}, buffer)
        return buffer.getvalue()

    def restore(self, state: bytes) -> None:
        saved = torch.load(io.BytesIO(state), map_location=self.device, weights_only=True)
        self.step = saved["step"]
        for optimizer, values in zip(self.optimizers, saved["optimizers"], strict=True):
            optimizer.load_state_dict(values)
