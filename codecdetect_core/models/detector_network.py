"""The detector's network: excitation patterns in the waveform, and holes and band edges in the spectrum."""

import math
from collections.abc import Sequence
from contextlib import nullcontext

import torch
from torch import Tensor, nn

from codecdetect_core.features.detector import HOP, LEVEL, LOW_BAND, RATE, RESIDUAL, WAVEFORM
from codecdetect_core.models.folder import ModelClass
from codecdetect_core.models.pitch_remover import PitchRemover
from codecdetect_core.models.settings import DetectorShape

# Codecs work in frames and subframes of 5, 7.5, 10, 20 and 30 ms.
_FRAME_RATES_HZ = (200, 400 / 3, 100, 50, 100 / 3)
_BINS = LEVEL - LOW_BAND.start
_TEXTURE_STRIDE, _TEXTURE_BANDS = 4, 6


def _convolution(inputs: int, outputs: int, size: int, stride: int = 1, dilation: int = 1) -> nn.Sequential:
    """Over time. It is two-dimensional because torch and ONNX Runtime have their quick kernels there."""
    padding = dilation * (size - 1) // 2 if stride == 1 else 0
    convolution = nn.Conv2d(inputs, outputs, (1, size), (1, stride), (0, padding), (1, dilation), bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class _Refinement(nn.Module):
    """Layers that each add to their input, and each reach twice as far as the last."""

    def __init__(self, channels: int, count: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(_convolution(channels, channels, 3, dilation=2 << depth) for depth in range(count))

    def forward(self, image: Tensor) -> Tensor:
        for layer in self.layers:
            image = image + layer(image)
        return image


def _as_image(frames: Tensor) -> Tensor:
    """(batch, time, channels) to (batch, channels, 1, time)."""
    return frames.unsqueeze(1).permute(0, 3, 1, 2)


def _as_steps(image: Tensor) -> Tensor:
    """The reverse. Pooling in this layout keeps the gradients in it too, which training needs to be quick."""
    return image.permute(0, 2, 3, 1).flatten(1, 2)


def _membership(classes: Sequence[ModelClass]) -> Tensor:
    """(facts, classes). A class's logit sums those of its facts, so a rare chain learns from its relatives."""
    facts = [
        [("first", each.codec), ("rate", each.codec, each.bitrate_kbps), ("later", each.chain[1:]),
         ("last", each.chain[-1:]), ("chain", each.chain)]
        for each in classes
    ]  # fmt: skip
    rows = {fact: row for row, fact in enumerate(dict.fromkeys(fact for own in facts for fact in own))}
    membership = torch.zeros(len(rows), len(classes))
    for column, own in enumerate(facts):
        membership[[rows[fact] for fact in own], column] = 1
    return membership


class DetectorNetwork(nn.Module):
    membership: Tensor
    log_prior: Tensor
    frame_rates_hz: Tensor

    def __init__(self, settings: DetectorShape, classes: Sequence[ModelClass]) -> None:
        super().__init__()
        a, b, c, d = settings.waveform_channels
        joint, texture = settings.joint_channels, settings.texture_channels
        self.pitch_remover = PitchRemover() if settings.removes_pitch else None
        self.pulses = nn.Sequential(  # to 1000 steps a second
            nn.Conv2d(8 + 4 * settings.removes_pitch, a, (1, 4), padding=(0, 2)),
            nn.ReLU(inplace=True),
            _convolution(a, b, 3, 2),
        )
        self.subframes = nn.Sequential(_convolution(b, c, 4, 4), _convolution(c, c, 3))
        self.frames = _convolution(c, d, 5, 5)  # 50 steps a second
        self.spectrum = nn.Sequential(
            _convolution(_BINS + 1, settings.spectrum_channels, 1),
            _convolution(settings.spectrum_channels, settings.spectrum_channels, 3),
        )
        self.texture = nn.Sequential(
            nn.Conv2d(_TEXTURE_STRIDE, texture, 3, (2, 1), (0, 1), bias=False),
            nn.BatchNorm2d(texture),
            nn.ReLU(inplace=True),
            nn.Conv2d(texture, texture, 3, (1, 2), (0, 1), bias=False),
            nn.BatchNorm2d(texture),
            nn.ReLU(inplace=True),
        )
        self.joint = _convolution(d + settings.spectrum_channels, joint, 1)
        self.context = nn.Sequential(_convolution(joint, joint // 2, 3), _convolution(joint // 2, joint, 1))
        self.refinements = nn.ModuleList(map(_Refinement, (b, c, joint), settings.extra_layers))
        pooled = b * (1 + len(_FRAME_RATES_HZ)) + c + texture * _TEXTURE_BANDS + 2 * joint
        self.head = nn.Sequential(
            nn.BatchNorm1d(pooled),
            nn.Dropout(settings.dropout),
            nn.Linear(pooled, settings.embedding, bias=False),
            nn.BatchNorm1d(settings.embedding),
            nn.ReLU(),
        )
        self.register_buffer("membership", _membership(classes), persistent=False)
        self.register_buffer("log_prior", torch.tensor([each.prior for each in classes]).log(), persistent=False)
        self.register_buffer("frame_rates_hz", torch.tensor(_FRAME_RATES_HZ), persistent=False)
        self.output = nn.Linear(settings.embedding, len(self.membership))
        nn.init.zeros_(self.output.weight)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, features: Tensor) -> Tensor:
        with torch.autocast("cuda", torch.bfloat16) if features.is_cuda else nullcontext():
            pooled = self._pooled(features)
        # Multiplied in this order, the exported graph holds one constant matrix.
        weight, bias = self.output.weight.T @ self.membership, self.output.bias @ self.membership + self.log_prior
        return self.head(pooled.float()) @ weight + bias

    def _pooled(self, features: Tensor) -> Tensor:
        batch = features.shape[0]
        # Four samples of each signal are folded into channels.
        signals = [features[..., columns].reshape(batch, -1, 4) for columns in (RESIDUAL, WAVEFORM)]
        spectrum, level = features[..., LOW_BAND.start : LEVEL], features[..., LEVEL:]
        if self.training:
            signals, spectrum = self._augment(signals, spectrum)
        if self.pitch_remover:
            signals.append(self.pitch_remover(signals[0]))
        pulses = self.refinements[0](self.pulses(_as_image(torch.cat(signals, 2))))
        subframes = self.refinements[1](self.subframes(pulses))
        level = (level - level.amax(1, keepdim=True)).clamp(min=-6) / 2
        envelope = self.spectrum(_as_image(torch.cat([spectrum, level], 2)))
        joint = self.joint(torch.cat([self.frames(subframes), envelope], 1))
        joint = self.refinements[2](joint + self.context(joint))
        folded = spectrum.reshape(batch, -1, _BINS // _TEXTURE_STRIDE, _TEXTURE_STRIDE)
        texture = self.texture(folded.permute(0, 3, 1, 2)).permute(0, 2, 3, 1).mean(1)
        steps = _as_steps(joint).float()
        mean = steps.mean(1, keepdim=True)
        deviation = steps - mean
        pooled = [
            self._rhythm(_as_steps(pulses)),
            _as_steps(subframes).mean(1),
            texture.reshape(batch, _TEXTURE_BANDS, -1, texture.shape[2]).mean(2).flatten(1),
            mean.flatten(1),
            ((deviation * deviation).mean(1) + 1e-4).sqrt(),
        ]
        return torch.cat(pooled, 1)

    def _rhythm(self, activity: Tensor) -> Tensor:
        """Each channel's mean, and how strongly it beats at each codec's frame rate, whatever the phase."""
        steps = activity.shape[1]
        seconds = torch.arange(steps, device=activity.device, dtype=torch.float32) * (8 / RATE)
        angles = self.frame_rates_hz[:, None] * (2 * math.pi) * seconds
        waves = torch.cat([angles.cos(), angles.sin()])
        basis = torch.cat([torch.ones_like(waves[:1]), waves - waves.mean(1, keepdim=True)]) / steps
        mean, cosine, sine = (basis @ activity).float().split([1, len(angles), len(angles)], 1)
        return torch.cat([mean, (cosine * cosine + sine * sine + 1e-5).sqrt()], 1).flatten(1)

    @staticmethod
    def _augment(signals: list[Tensor], spectrum: Tensor) -> tuple[list[Tensor], Tensor]:
        """A new polarity, sample phase and smooth equalisation on each pass, so that clips aren't learnt by heart."""
        batch, device = len(spectrum), spectrum.device
        polarity = torch.randint(2, (batch, 1), device=device) * 2.0 - 1
        shift = int(torch.randint(HOP // 4, ()))
        signals = [(signal.flatten(1).roll(shift, 1) * polarity).view_as(signal) for signal in signals]
        ripple = nn.functional.interpolate(torch.randn(batch, 1, 10, device=device), _BINS, mode="linear")
        return signals, spectrum + 0.12 * ripple
