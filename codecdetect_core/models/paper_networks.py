"""The networks of Jon 2017. Each maps standardised (batch, frames, width) features to (batch, classes) logits."""

import math
from typing import Literal

import torch
from torch import nn

from codecdetect_core.models.paper_settings import Activation, Combined, FeedForward, Recurrent, RecurrentActivation

_DENSE_ACTIVATIONS = {"relu": nn.ReLU, "leaky_relu": nn.LeakyReLU, "tanh": nn.Tanh, "sigmoid": nn.Sigmoid}
# In torch, and by ONNX's name. With slope 1 and offset 0, HardSigmoid is a ReLU clipped at 1.
_RECURRENT_ACTIVATIONS = {
    "tanh": (torch.tanh, "Tanh"),
    "sigmoid": (torch.sigmoid, "Sigmoid"),
    "relu": (lambda values: values.clamp(0, 1), "HardSigmoid"),
}
_LONGEST_MEMORY = 300  # frames
_ONNX_GATE_ORDER = {"gru": [1, 0, 2], "lstm": [0, 3, 1, 2]}


class _Regularised(nn.Module):
    def __init__(self, settings: FeedForward | Recurrent | Combined) -> None:
        super().__init__()
        self.l1, self.l2 = settings.l1, settings.l2

    def penalty(self) -> torch.Tensor | float:
        """The L1 and L2 terms of the loss, over weights but not biases."""
        if not (self.l1 or self.l2):
            return 0.0
        weights = torch.cat([weight.flatten() for weight in self.parameters() if weight.dim() > 1])
        return self.l1 * weights.abs().sum() + self.l2 * weights.square().sum()


class FeedForwardNetwork(_Regularised):
    def __init__(self, settings: FeedForward, width: int, class_count: int) -> None:
        super().__init__(settings)
        self.hidden = _dense(width, settings.units, settings.layers, settings.activation, settings.dropout)
        self.output = nn.Linear(settings.units, class_count)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return self.output(self.hidden(features.mean(1)))  # moments come as a single frame


class RecurrentNetwork(_Regularised):
    def __init__(self, settings: Recurrent, width: int, class_count: int) -> None:
        super().__init__(settings)
        self.readout = settings.readout
        self.hidden = _recurrent(settings.kind, width, settings, settings.activation)
        self.output = nn.Linear(settings.units, class_count)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        states = self.hidden(features)
        return self.output(states[:, -1] if self.readout == "last" else states.mean(1))


class CombinedNetwork(_Regularised):
    def __init__(self, settings: Combined, width: int, class_count: int) -> None:
        super().__init__(settings)
        self.recurrent = _recurrent("gru", width, settings, settings.recurrent_activation)
        self.dense = _dense(4 * width, settings.units, settings.layers, settings.activation, settings.dropout)
        self.joint = _dense(2 * settings.units, settings.units, 1, settings.activation, settings.dropout)
        self.output = nn.Linear(settings.units, class_count)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        # Variance and kurtosis have long tails, and no scaler has seen them: asinh tames them.
        branches = [self.recurrent(features)[:, -1], self.dense(_moments(features).asinh())]
        return self.output(self.joint(torch.cat(branches, dim=1)))


def _moments(features: torch.Tensor) -> torch.Tensor:
    mean = features.mean(1, keepdim=True)
    variance = (features - mean).square().mean(1, keepdim=True)
    scores = (features - mean) * (variance + 1e-4).rsqrt()
    return torch.cat([mean[:, 0], variance[:, 0], scores.pow(3).mean(1), scores.pow(4).mean(1) - 3], dim=1)


def _dense(width: int, units: int, layers: int, activation: Activation, dropout: float) -> nn.Sequential:
    stack = nn.Sequential()
    for inputs in [width] + [units] * (layers - 1):
        stack.extend([nn.Linear(inputs, units), _DENSE_ACTIVATIONS[activation](), nn.Dropout(dropout)])
    return stack


def _recurrent(
    kind: Literal["gru", "lstm"], width: int, settings: Recurrent | Combined, activation: RecurrentActivation
) -> nn.Sequential:
    widths = [width] + [settings.units] * (settings.layers - 1)
    return nn.Sequential(
        *(RecurrentLayer(kind, inputs, settings.units, activation, settings.dropout) for inputs in widths)
    )


class RecurrentLayer(nn.Module):
    """A GRU or LSTM layer whose activation can be chosen, as in Keras. Torch's own know only tanh."""

    def __init__(
        self, kind: Literal["gru", "lstm"], width: int, units: int, activation: RecurrentActivation, dropout: float
    ) -> None:
        super().__init__()
        self.kind, self.units, self.activation = kind, units, activation
        self.dropout = nn.Dropout(dropout)
        self.cell = (nn.GRU if kind == "gru" else nn.LSTM)(width, units, batch_first=True)
        self._start_with_long_memories()

    @torch.no_grad()
    def _start_with_long_memories(self) -> None:
        """Each unit starts as a running mean, over 2 to 300 frames. Else the last state knows only the last few."""
        keep = torch.linspace(0, math.log(_LONGEST_MEMORY), self.units)
        biases = list(self.cell.parameters())[2].split(self.units)
        biases[1].copy_(keep)  # the GRU's update gate, and the LSTM's forget gate
        if self.kind == "lstm":
            biases[0].copy_(-keep)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        """(batch, frames, width) to (batch, frames, units)."""
        if torch.onnx.is_in_onnx_export():
            return self._as_onnx_operator(features)
        features = features * self.dropout(torch.ones_like(features[:, :1]))  # one mask for all of a clip's frames
        return self.cell(features)[0] if self.activation == "tanh" else self.step_by_step(features)

    def step_by_step(self, features: torch.Tensor) -> torch.Tensor:
        input_weight, state_weight, input_bias, state_bias = self.cell.parameters()
        activate = _RECURRENT_ACTIVATIONS[self.activation][0]
        state = memory = features.new_zeros(len(features), self.units)
        states = []
        for from_input in nn.functional.linear(features, input_weight, input_bias).unbind(1):
            from_state = nn.functional.linear(state, state_weight, state_bias)
            gates = (from_input + from_state).split(self.units, dim=1)
            if self.kind == "gru":
                new = from_input[:, -self.units :] + gates[0].sigmoid() * from_state[:, -self.units :]
                state = torch.lerp(activate(new), state, gates[1].sigmoid())
            else:
                memory = gates[1].sigmoid() * memory + gates[0].sigmoid() * activate(gates[2])
                state = gates[3].sigmoid() * activate(memory)
            states.append(state)
        return torch.stack(states, dim=1)

    def _as_onnx_operator(self, features: torch.Tensor) -> torch.Tensor:
        """ONNX's operators take any activation and any length, where a traced loop would fix the length."""

        def reordered(values: torch.Tensor) -> torch.Tensor:
            gates = values.split(self.units)
            return torch.cat([gates[index] for index in _ONNX_GATE_ORDER[self.kind]])[None]

        input_weight, state_weight, *biases = map(reordered, self.cell.parameters())
        uses = 1 if self.kind == "gru" else 2
        attributes: dict = {
            "hidden_size": self.units,
            "activations": ["Sigmoid"] + [_RECURRENT_ACTIVATIONS[self.activation][1]] * uses,
        }
        if self.kind == "gru":
            attributes["linear_before_reset"] = 1
        if self.activation == "relu":
            attributes |= {"activation_alpha": [1.0] * uses, "activation_beta": [0.0] * uses}
        states = torch.onnx.ops.symbolic(
            self.kind.upper(),
            [features.transpose(0, 1), input_weight, state_weight, torch.cat(biases, dim=1)],
            attributes,
            dtype=features.dtype,
            shape=(features.shape[1], 1, features.shape[0], self.units),
        )
        return states[:, 0].transpose(0, 1)
