"""Point Transformer (Zhao et al., ICCV 2021), laid out as in qq456cvb/Point-Transformers."""

from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gsda import kernels
from gsda.models.layers import Dense, Linear, SetAbstraction, Victim, head, narrowed

_SLICE = 2**20  # floats on the edges that a CPU takes at once, so that they stay in cache


def _two_layers(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(Dense(inputs, outputs, norm=False), Linear(outputs, outputs))


class Attention(nn.Module):
    """Vector attention over each point's 16 nearest neighbours."""

    def __init__(self, channels: int, inner: int) -> None:
        super().__init__()
        self.lift, self.lower = Linear(channels, inner), Linear(inner, channels)
        self.query, self.key, self.value = (Linear(inner, inner, bias=False) for _ in range(3))
        self.position, self.weights = _two_layers(3, inner), _two_layers(inner, inner)

    def forward(self, points: Tensor, features: Tensor) -> Tensor:
        index = kernels.knn(points, points, 16)
        queries, keys, values = self._projected(features)
        (size, inner), opposed = keys.shape[1:], -keys  # negated once, not on every edge

        def attend(centres: Tensor, queries: Tensor, index: Tensor) -> Tensor:
            position = self.position(centres[:, :, None] - kernels.gather(points, index))
            contrast = (kernels.gather(opposed, index) + queries[:, :, None]).add_(position)
            terms, scores = kernels.gather(values, index) + position, self.weights(contrast)
            if self.lift.fused:
                return _SoftMean.apply(terms, scores, inner**-0.5)
            return ((scores / inner**0.5).softmax(2) * terms).sum(2)

        if self.lift.fused and points.is_cpu:
            size = max(1, _SLICE // (index[:, 0].numel() * inner))
        mixed = map(attend, *(whole.split(size, 1) for whole in (points, queries, index)))
        return features + self.lower(torch.cat(list(mixed), 1))

    def _projected(self, features: Tensor) -> list[Tensor]:
        """Queries, keys and values. For many points it is cheaper to multiply the maps first."""
        maps, lift = (self.query, self.key, self.value), self.lift
        if lift.fused and features.shape[1] > features.shape[2]:
            return [F.linear(features, m.weight @ lift.weight, m.weight @ lift.bias) for m in maps]
        lifted = lift(features)
        return [m(lifted) for m in maps]


class _SoftMean(torch.autograd.Function):
    """The mean of terms (B, Q, K, C) over K under a softmax, whose gradient has a closed form."""

    @staticmethod
    def forward(ctx: Any, terms: Tensor, scores: Tensor, sharpness: float) -> Tensor:
        weights = (scores - scores.amax(2, keepdim=True)).mul_(sharpness).exp_()
        total, weighted = weights.sum(2, keepdim=True), weights * terms
        mean = weighted.sum(2, keepdim=True) / total
        ctx.save_for_backward(total, weights, weighted.addcmul_(weights, mean, value=-1))
        ctx.sharpness = sharpness
        return mean[:, :, 0]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None]:  # type: ignore[override]
        total, weights, deviations = ctx.saved_tensors
        share = grad[:, :, None] / total
        return share * weights, share * ctx.sharpness * deviations, None


class PointTransformer(Victim):
    lightness = 0.5

    def __init__(self, classes: int, width: float = 1, points: int = 1024) -> None:
        super().__init__()
        *widths, inner, a, b = narrowed(width, 32, 64, 128, 256, 512, 512, 256, 64)
        self.stem = _two_layers(3, widths[0])
        self.blocks = nn.ModuleList(Attention(channels, inner) for channels in widths)
        self.downs = nn.ModuleList(
            SetAbstraction([i, o, o], max(2, points // 4**level), 16, None)
            for level, (i, o) in enumerate(pairwise(widths), 1)
        )
        self.head = head([widths[-1], a, b, classes], 0, norm=False)

    def forward(self, points: Tensor) -> Tensor:
        first, *blocks = self.blocks
        x = first(points, self.stem(points))
        for down, block in zip(self.downs, blocks, strict=True):
            points, x = down(points, x)
            x = block(points, x)
        return self.head(x.mean(1))
