"""PointNet++ with single-scale grouping (Qi et al., NeurIPS 2017)."""

import math

import torch
from torch import Tensor

from gsda.geometry.clouds import PAPER_POINTS, scaled_count
from gsda.models.layers import SetAbstraction, Stack, Victim, head, narrowed


class PointNet2(Victim):
    """Sampling starts from the first point, not a random one, so evaluation is deterministic."""

    def __init__(self, classes: int, width: float = 1, points: int = 1024) -> None:
        super().__init__()
        a, b, c, d, e = narrowed(width, 64, 128, 256, 512, 1024)
        # The balls keep their radii, so in a sparser cloud they hold fewer points.
        k = math.ceil(32 * math.sqrt(points / PAPER_POINTS))
        self.fine = SetAbstraction([0, a, a, b], scaled_count(512, points), k, 0.2)
        self.coarse = SetAbstraction([b, b, b, c], scaled_count(128, points), 2 * k, 0.4)
        self.whole = Stack([3 + c, c, d, e])
        self.head = head([e, d, c, classes], 0.4 * min(width, 1))

    def forward(self, points: Tensor) -> Tensor:
        return self.head(self.whole.pooled(torch.cat(self.coarse(*self.fine(points, None)), 2)))
