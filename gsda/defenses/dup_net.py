"""DUP-Net (Zhou et al., ICCV 2019): outlier removal, then PU-Net's fourfold upsampling.

Departure: there are no dense patches, so the network learns to rebuild a whole training cloud
from a noisy half of it under a Chamfer loss, and it predicts offsets from its input points.
"""

from typing import Any

import torch
from torch import Tensor, nn

from gsda import kernels
from gsda.defenses.restorer import NOISE, Restorer
from gsda.defenses.sor import refilled
from gsda.geometry.distances import chamfer_hausdorff, repulsion, squared_norms
from gsda.geometry.draws import Draws
from gsda.models.layers import Dense, SetAbstraction, Stack, narrowed


class PUNet(Restorer):
    def __init__(self, width: float = 1, points: int = 1024) -> None:
        super().__init__(points)
        a, b, c, d, e = narrowed(width, 32, 64, 128, 256, 512)
        widths = [0, a, a, b], [b, b, b, c], [c, c, c, d], [d, d, d, e]
        k = round(32 / self.spacing)
        self.levels = nn.ModuleList(
            SetAbstraction(level, points >> i, k, radius * self.spacing, norm=False)
            for i, (level, radius) in enumerate(zip(widths, (0.05, 0.1, 0.2, 0.3), strict=True))
        )
        self.reductions = nn.ModuleList(Dense(level[-1], b, norm=False) for level in widths[1:])
        self.branches = nn.ModuleList(Stack([3 + 4 * b, d, c], norm=False) for _ in range(4))
        self.head = nn.Sequential(Dense(c, b, norm=False), nn.Linear(b, 3))
        # Without normalisation the default weights shrink the signal at every layer.
        for layer in self.modules():
            if isinstance(layer, Dense):
                nn.init.kaiming_normal_(layer.linear.weight)
                nn.init.zeros_(layer.linear.bias)

    def forward(self, points: Tensor, *, seed: int, k: int, alpha: float) -> Tensor:
        draws = Draws(points, seed)
        return self.restore(refilled(points, self.points, draws, k=k, alpha=alpha), draws)

    def restore(self, points: Tensor, draws: Draws | None = None, **options: Any) -> Tensor:
        centres, features, joined = points, None, [points]
        for level, reduce in zip(self.levels, [nn.Identity(), *self.reductions], strict=True):
            centres, features = level(centres, features)
            joined.append(reduce(_interpolated(points, centres, features)))
        x = torch.cat(joined, 2)
        offsets = self.head(torch.cat([branch(x) for branch in self.branches], 1))
        return points.repeat(1, 4, 1) + 0.1 * self.spacing * offsets

    def loss(self, clouds: Tensor) -> Tensor:
        half = clouds[:, : clouds.shape[1] // 2]
        noise = 2 * NOISE * self.spacing * torch.rand_like(half[:, :1, :1])
        dense = self.restore(half + noise * torch.randn_like(half))
        return (
            100 * chamfer_hausdorff(dense, clouds)[0] + repulsion(dense, 4, self.spacing)
        ).mean()


def _interpolated(points: Tensor, centres: Tensor, features: Tensor) -> Tensor:
    """Features at `points`, from the three nearest centres by inverse squared distance."""
    index = kernels.knn(points, centres, 3)
    weights = 1 / (squared_norms(kernels.gather(centres, index) - points[:, :, None]) + 1e-8)
    weights = weights / weights.sum(2, keepdim=True)
    return (kernels.gather(features, index) * weights[..., None]).sum(2)
