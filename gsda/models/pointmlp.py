"""PointMLP and PointMLP-Elite (Ma et al., ICLR 2022)."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from gsda import kernels
from gsda.models.layers import Dense, Victim, head, narrowed


class Residual(nn.Module):
    def __init__(self, channels: int, hidden: int) -> None:
        super().__init__()
        self.first = Dense(channels, hidden, bias=False)
        self.second = Dense(hidden, channels, bias=False, slope=1)

    def forward(self, x: Tensor) -> Tensor:
        return (self.second(self.first(x)) + x).relu_()


class Stage(nn.Module):
    """Group 24 neighbours, normalise them about their centre, and pool between residual blocks."""

    def __init__(self, inputs: int, outputs: int, centres: int, depth: int, hidden: int) -> None:
        super().__init__()
        self.centres = centres
        self.scale = nn.Parameter(torch.ones(inputs))
        self.offset = nn.Parameter(torch.zeros(inputs))
        self.transfer = Dense(2 * inputs, outputs, bias=False)
        self.before = nn.Sequential(*(Residual(outputs, hidden) for _ in range(depth)))
        self.after = nn.Sequential(*(Residual(outputs, hidden) for _ in range(depth)))

    def forward(self, points: Tensor, features: Tensor) -> tuple[Tensor, Tensor]:
        chosen = kernels.farthest_points(points, self.centres)
        centres, own = kernels.gather(points, chosen), kernels.gather(features, chosen)
        index = kernels.knn(centres, points, 24)
        spread = (kernels.gather(features, index) - own[:, :, None]).flatten(1).std(1)
        scale = self.scale / (spread[:, None, None] + 1e-5)
        edges = self.transfer.on_edges(features * scale, index, own * scale - self.offset, own)
        return centres, self.after(self.before(edges).max(2).values)


class PointMLP(Victim):
    lightness = 0.5

    def __init__(
        self, classes: int, width: float = 1, points: int = 1024, elite: bool = False
    ) -> None:
        super().__init__()
        widths = narrowed(width, *((32, 64, 128, 256, 256) if elite else (64, 128, 256, 512, 1024)))
        depths = (1, 1, 2, 1) if elite else (2, 2, 2, 2)
        self.embed = Dense(3, widths[0], bias=False)
        self.stages = nn.ModuleList(
            Stage(i, o, max(2, points // 2 ** (level + 1)), depths[level], o // 4 if elite else o)
            for level, (i, o) in enumerate(pairwise(widths))
        )
        self.head = head([widths[-1], *narrowed(width, 512, 256), classes], 0.5 * min(width, 1))

    def forward(self, points: Tensor) -> Tensor:
        x = self.embed(points)
        for stage in self.stages:
            points, x = stage(points, x)
        return self.head(x.max(1).values)
