"""The detector's network: excitation patterns in the waveform, and holes and band edges in the spectrum."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from codecdetect_core.features.detector import HOP, LEVEL, LOW_BAND, RATE, RESIDUAL, WAVEFORM
from codecdetect_core.models.folder import ModelClass
from codecdetect_core.models.settings import DetectorModel

# Codecs work in frames and subframes of 5, 7.5, 10, 20 and 30 ms.
_FRAME_RATES_HZ = (200, 400 / 3, 100, 50, 100 / 3)
_BINS = LEVEL - LOW_BAND.start
_TEXTURE_CHANNELS, _TEXTURE_STRIDE, _TEXTURE_BANDS = 16, 4, 6


def _convolution(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Sequential:
    """Over time. It is two-dimensional because torch and ONNX Runtime have their quick kernels there."""
    convolution = nn.Conv2d(
        inputs, outputs, (1, size), (1, stride), (0, (size - 1) // 2 if stride == 1 else 0), bias=False
    )
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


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

    def __init__(self, settings: DetectorModel, classes: Sequence[ModelClass]) -> None:
        super().__init__()
        a, b, c, d = settings.waveform_channels
        joint, texture = settings.joint_channels, _TEXTURE_CHANNELS * _TEXTURE_BANDS
        self.pulses = nn.Sequential(  # to 1000 steps a second
            nn.Conv2d(8, a, (1, 4), padding=(0, 2)), nn.ReLU(inplace=True), _convolution(a, b, 3, 2)
        )
        self.subframes = nn.Sequential(_convolution(b, c, 4, 4), _convolution(c, c, 3))
        self.frames = _convolution(c, d, 5, 5)  # 50 steps a second
        self.spectrum = nn.Sequential(
            _convolution(_BINS + 1, settings.spectrum_channels, 1),
            _convolution(settings.spectrum_channels, settings.spectrum_channels, 3),
        )
        self.texture = nn.Sequential(
            nn.Conv2d(_TEXTURE_STRIDE, _TEXTURE_CHANNELS, 3, (2, 1), (0, 1), bias=False),
            nn.BatchNorm2d(_TEXTURE_CHANNELS),
            nn.ReLU(inplace=True),
            nn.Conv2d(_TEXTURE_CHANNELS, _TEXTURE_CHANNELS, 3, (1, 2), (0, 1), bias=False),
            nn.BatchNorm2d(_TEXTURE_CHANNELS),
            nn.ReLU(inplace=True),
        )
        self.joint = _convolution(d + settings.spectrum_channels, joint, 1)
        self.context = nn.Sequential(_convolution(joint, joint // 2, 3), _convolution(joint // 2, joint, 1))
        pooled = b * (1 + len(_FRAME_RATES_HZ)) + c + texture + 2 * joint
        self.head = nn.Sequential(
            nn.BatchNorm1d(pooled),
            nn.Dropout(settings.dropout),
            nn.Linear(pooled, settings.embedding, bias=False),
            nn.BatchNorm1d(settings.embedding),
            nn.ReLU(),
        )
        self.register_buffer("membership", _membership(classes), persistent=False)
        self.register_buffer("log_prior", torch.tensor([each.prior for each in classes]).log(), persistent=False)
        self.output = nn.Linear(settings.embedding, len(self.membership))
        nn.init.zeros_(self.output.weight)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, features: Tensor) -> Tensor:
        batch = features.shape[0]
        # Four samples of each signal are folded into channels.
        signals = [features[..., columns].reshape(batch, -1, 4) for columns in (RESIDUAL, WAVEFORM)]
        spectrum, level = features[..., LOW_BAND.start : LEVEL], features[..., LEVEL:]
        if self.training:
            signals, spectrum = self._augment(signals, spectrum)
        pulses = self.pulses(_as_image(torch.cat(signals, 2)))
        subframes = self.subframes(pulses)
        level = (level - level.amax(1, keepdim=True)).clamp(min=-6) / 2
        envelope = self.spectrum(_as_image(torch.cat([spectrum, level], 2)))
        joint = self.joint(torch.cat([self.frames(subframes), envelope], 1))
        joint = joint + self.context(joint)
        folded = spectrum.reshape(batch, -1, _BINS // _TEXTURE_STRIDE, _TEXTURE_STRIDE)
        texture = self.texture(folded.permute(0, 3, 1, 2)).permute(0, 2, 3, 1).mean(1)
        steps = _as_steps(joint)
        mean = steps.mean(1, keepdim=True)
        deviation = steps - mean
        pooled = [
            self._rhythm(_as_steps(pulses)),
            _as_steps(subframes).mean(1),
            texture.reshape(batch, _TEXTURE_BANDS, -1, _TEXTURE_CHANNELS).mean(2).flatten(1),
            mean.flatten(1),
            ((deviation * deviation).mean(1) + 1e-4).sqrt(),
        ]
        return self.output(self.head(torch.cat(pooled, 1))) @ self.membership + self.log_prior

    @staticmethod
    def _rhythm(activity: Tensor) -> Tensor:
        """Each channel's mean, and how strongly it beats at each codec's frame rate, whatever the phase."""
        steps = activity.shape[1]
        seconds = torch.arange(steps, device=activity.device, dtype=activity.dtype) * (8 / RATE)
        angles = activity.new_tensor(_FRAME_RATES_HZ)[:, None] * (2 * math.pi) * seconds
        waves = torch.cat([angles.cos(), angles.sin()])
        basis = torch.cat([torch.ones_like(waves[:1]), waves - waves.mean(1, keepdim=True)]) / steps
        mean, cosine, sine = (basis @ activity).split([1, len(angles), len(angles)], 1)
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
