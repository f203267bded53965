"""The layers after the product layer."""

from itertools import pairwise

from torch import Tensor, nn

from clickrate.options import Options

_ACTIVATIONS = {"relu": nn.ReLU, "tanh": nn.Tanh, "sigmoid": nn.Sigmoid}


class Residual(nn.Module):
    """Deep Crossing's unit: x + W2 act(W1 x)."""

    def __init__(self, width: int, inner_width: int, activation: nn.Module) -> None:
        super().__init__()
        self.branch = nn.Sequential(nn.Linear(width, inner_width), activation, nn.Linear(inner_width, width))

    def forward(self, hidden: Tensor) -> Tensor:
        summed: Tensor = hidden + self.branch(hidden)
        return summed


def hidden_layers(options: Options) -> tuple[nn.Sequential, int]:
    """From the first layer's sum to the last hidden layer's activations, and their width."""
    activation, units = _ACTIVATIONS[options.activation], options.hidden_units
    rates = options.dropout * (len(units) // len(options.dropout))

    def finish(width: int, rate: float) -> list[nn.Module]:
        return [nn.BatchNorm1d(width) if options.batch_norm else nn.Identity(), activation(), nn.Dropout(rate)]

    layers = finish(units[0], rates[0])
    for (before, width), rate in zip(pairwise(units), rates[1:], strict=True):
        if options.residual:
            layers += [Residual(units[0], width, activation()), *finish(units[0], rate)]
        else:
            layers += [nn.Linear(before, width), *finish(width, rate)]
    return nn.Sequential(*layers), units[0 if options.residual else -1]
