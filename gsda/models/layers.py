"""The layers that all victims are made of, each with a plain and a fused way to the same result.

The plain way is the textbook's, and judges every table. The fused way folds batch normalisation
into the weights, applies a layer on edges to their end points instead, and pools inside the
product. It serves training too, since a linear map's batch statistics follow from its input's.
"""

import copy
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gsda import kernels
from gsda.kernels import Chain, Edges
from gsda.kernels.constants import constant
from gsda.kernels.portable import activated
from gsda.models import moments
from gsda.runtime.batches import reduced_precision


class Dense(nn.Module):
    """Linear, batch normalisation and a ReLU of the given slope (1 for none), on the last axis."""

    def __init__(
        self, inputs: int, outputs: int, *, bias: bool = True, norm: bool = True, slope: float = 0
    ) -> None:
        super().__init__()
        self.linear = nn.Linear(inputs, outputs, bias)
        self.norm = nn.BatchNorm1d(outputs) if norm else None
        self.slope = slope
        self.fused = self.frozen = False

    def forward(self, x: Tensor | Chain) -> Tensor | Chain:
        if isinstance(x, Chain):  # only frozen ReLU layers get one
            return x.then(self.linear.weight, self.linear.bias)
        rows = x.reshape(-1, x.shape[-1])
        outputs, inputs = self.linear.weight.shape
        if self.fused and (not self.norm or (inputs <= outputs and len(rows) > 16 * inputs)):
            y = kernels.linear(rows, *self._for_rows(rows), self.slope)
        else:
            y = self.linear(rows)
            y = activated(self.norm(y) if self.norm else y, self.slope)
        return y.view(*x.shape[:-1], outputs)

    def pooled(self, x: Tensor) -> Tensor:
        """The maximum of `self(x)` over the last axis but one."""
        if not self.fused:
            return self(x).max(-2).values
        weight, bias = self._for_rows(x)
        return activated(kernels.linear_max(x, weight) + bias, self.slope)

    def pooled_after(self, hidden: "Dense", x: Any) -> Tensor:
        """`self.pooled(hidden(x))`. If `hidden` is a frozen ReLU layer, `x` may be unformed."""
        if not hidden.frozen or hidden.slope:
            return self.pooled(hidden(x))
        best = kernels.layers_max(x, hidden.linear.weight, hidden.linear.bias, self.linear.weight)
        return activated(best + self.linear.bias, self.slope)

    def max_and_mean(self, x: Tensor) -> Tensor:
        """Both of `self(x)` over each cloud, side by side."""
        if self.frozen:
            return kernels.linear_max_and_mean(x, self.linear.weight, self.linear.bias, self.slope)
        y = self(x)
        return kernels.max_and_mean(y) if self.fused else torch.cat([y.max(1).values, y.mean(1)], 1)

    def on_edges(
        self,
        source: Tensor,
        index: Tensor,
        origin: Tensor,
        extra: Tensor | None = None,
        *,
        pool: bool = False,
    ) -> Tensor:
        """The layer on [source[index] - origin, extra], or with `pool` its maximum over K.

        `source` is (B, N, C) and `index` (B, Q, K). `origin` and `extra` have a row for each of
        the Q centres, and `origin` may cover just the first channels.
        """
        if self.fused:
            ends = self.ends(source, index, origin, extra)
            return kernels.max_on_edges(ends, self.slope) if pool else kernels.relu_on_edges(ends)
        origin = F.pad(origin, (0, source.shape[2] - origin.shape[2]))
        edges = kernels.gather(source, index) - origin[:, :, None]
        if extra is not None:
            edges = torch.cat([edges, extra[:, :, None].expand_as(edges)], 3)
        return self.pooled(edges) if pool else self(edges)

    def ends(
        self, source: Tensor, index: Tensor, origin: Tensor, extra: Tensor | None = None
    ) -> Edges:
        """`on_edges` before its activation, as a term from each end of an edge."""
        channels, weight = source.shape[2], self.linear.weight
        if extra is origin:
            own, near = origin, weight[:, channels:] - weight[:, :channels]
        else:
            own = origin if extra is None else torch.cat([origin, extra], 2)
            near = torch.cat([-weight[:, : origin.shape[2]], weight[:, channels:]], 1)
        weight, bias = self._folded(
            lambda: moments.of_edges(source, index, own), torch.cat([weight[:, :channels], near], 1)
        )
        far, near = weight.split([channels, own.shape[2]], 1)
        return Edges(F.linear(source, far), F.linear(own, near, bias), index)

    def freeze(self) -> None:
        """Fold the running statistics into the weights, for good."""
        weight, bias = self.eval()._for_rows(torch.empty(0, 0))
        self.linear.weight, self.linear.bias = nn.Parameter(weight), nn.Parameter(bias)
        self.norm, self.fused, self.frozen = None, True, True

    def _for_rows(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return self._folded(lambda: moments.of_rows(x.flatten(0, -2)), self.linear.weight)

    def _folded(
        self, inputs: Callable[[], moments.Moments], weight: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The weight and bias that include normalisation; training asks for the `inputs`."""
        norm: Any = self.norm
        bias = torch.zeros_like(weight[:, 0]) if self.linear.bias is None else self.linear.bias
        if norm is None:
            return weight, bias
        if self.training:
            mean, covariance, count = inputs()
            with reduced_precision(False):  # the two ends of an edge nearly cancel
                mean, variance = weight @ mean, (weight @ covariance * weight).sum(1).clamp(min=0)
            with torch.no_grad():
                norm.running_mean.lerp_(mean + bias, norm.momentum)
                norm.running_var.lerp_(variance * (count / (count - 1)), norm.momentum)
                norm.num_batches_tracked += 1
        else:
            mean, variance = norm.running_mean - bias, norm.running_var
        scale = norm.weight * (variance + norm.eps).rsqrt()
        return weight * scale[:, None], norm.bias - mean * scale


class Linear(nn.Linear):
    """A bare linear map with a fused way, like a dense layer's."""

    fused = False

    def freeze(self) -> None:
        self.fused = True

    def forward(self, x: Tensor) -> Tensor:
        if not self.fused:
            return super().forward(x)
        bias = x.new_zeros(self.out_features) if self.bias is None else self.bias
        rows = kernels.linear(x.reshape(-1, self.in_features), self.weight, bias)
        return rows.view(*x.shape[:-1], -1)


class Stack(nn.Sequential):
    """Dense layers of the given widths, the first being the input's."""

    def __init__(self, widths: Iterable[int], **options: Any) -> None:
        super().__init__(*(Dense(a, b, **options) for a, b in pairwise(widths)))

    def pooled(self, x: Any, start: int = 0) -> Tensor:
        layers: list[Any] = list(self)[start:]
        for layer in layers[:-2]:
            x = layer(x)
        return layers[-1].pooled_after(layers[-2], x) if layers[1:] else layers[0].pooled(x)


class SetAbstraction(nn.Module):
    """PointNet++'s level: sample centres, group in a ball (or the k nearest), map and pool."""

    def __init__(
        self, widths: list[int], centres: int, k: int, radius: float | None, **options: Any
    ) -> None:
        super().__init__()
        self.layers = Stack([3 + widths[0], *widths[1:]], **options)
        self.centres, self.k, self.radius = centres, k, radius

    def forward(self, points: Tensor, features: Tensor | None) -> tuple[Tensor, Tensor]:
        centres = kernels.gather(points, kernels.farthest_points(points, self.centres))
        if self.radius is None:
            index = kernels.knn(centres, points, self.k)
        else:
            index = kernels.ball_query(centres, points, self.radius, self.k)
        source = points if features is None else torch.cat([points, features], 2)
        first: Any = self.layers[0]
        edges = first.ends if first.frozen and len(self.layers) == 3 else first.on_edges
        return centres, self.layers.pooled(edges(source, index, centres), start=1)


def head(widths: list[int], dropout: float, **options: Any) -> nn.Sequential:
    """A classifier: dense layers with dropout, then a linear map to the last of `widths`."""
    hidden = [
        part for layer in Stack(widths[:-1], **options) for part in (layer, nn.Dropout(dropout))
    ]
    return nn.Sequential(*hidden, nn.Linear(widths[-2], widths[-1]))


def narrowed(width: float, *channels: int) -> list[int]:
    return [max(min(c, 16), round(c * width)) for c in channels]


class Victim(nn.Module):
    """A classifier of ours, from clouds (B, N, 3) to logits.

    Constructors take `classes`, `width`, which scales channels and dropout, and `points`, the
    size of cloud that sampling layers are laid out for. Clouds of any size are accepted.
    """

    lightness = 1.0  # how many times the usual batch an attack should take

    def training_pass(self, points: Tensor) -> tuple[Tensor, Tensor | float]:
        """Logits, and whatever training adds to the classification loss."""
        return self(points), 0.0


def _fusable(model: nn.Module) -> list[Dense | Linear]:
    return [layer for layer in model.modules() if isinstance(layer, Dense | Linear)]


def frozen(model: nn.Module) -> nn.Module:
    """A fused copy of `model` for evaluation; `model` itself if it has none of our layers."""
    if not _fusable(model):
        return model
    model = copy.deepcopy(model).eval()
    for layer in _fusable(model):
        layer.freeze()
        for weight in layer.parameters():
            constant(weight)
    return model.requires_grad_(False)


@contextmanager
def fused(model: nn.Module) -> Iterator[None]:
    """Run `model`'s layers the fused way within the block, with their weights still trainable."""
    layers = [layer for layer in _fusable(model) if not layer.fused]
    try:
        for layer in layers:
            layer.fused = True
        yield
    finally:
        for layer in layers:
            layer.fused = False


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Put `model` in evaluation mode within the block, and each part back as it was after."""
    modes = [(part, part.training) for part in model.modules()]
    try:
        model.eval()
        yield
    finally:
        for part, training in modes:
            part.training = training
