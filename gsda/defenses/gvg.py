"""Gather-vector guidance (Dong et al., CVPR 2020), reconstructed from an outline.

Each local feature of PointNet++ predicts the way to the cloud's centre, and those that point far
from it are left out of the global pooling. The threshold is the running 95th percentile of that
error on clean training clouds; each cloud's best feature is always kept.
"""

import torch
from torch import Tensor, nn

from gsda.models.layers import Dense, narrowed
from gsda.models.pointnet2 import PointNet2


class GatherVectors(PointNet2):
    threshold: Tensor

    def __init__(self, classes: int, width: float = 1, points: int = 1024) -> None:
        super().__init__(classes, width, points)
        features, hidden = narrowed(width, 256, 128)
        self.vectors = nn.Sequential(Dense(features, hidden), nn.Linear(hidden, 3))
        self.register_buffer("threshold", torch.tensor(1.0))

    def logits_and_errors(self, points: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Logits, how far each gather vector misses the centre, and how far none at all would."""
        centres, features = self.coarse(*self.fine(points, None))
        away = centres - points.mean(1, keepdim=True)
        error = (away + self.vectors(features)).norm(dim=2)
        kept = error <= error.amin(1, keepdim=True).maximum(self.threshold)
        pooled = (self.whole(torch.cat([centres, features], 2)) * kept[..., None]).max(1).values
        return self.head(pooled), error, away.norm(dim=2)

    def forward(self, points: Tensor) -> Tensor:
        return self.logits_and_errors(points)[0]

    def training_pass(self, points: Tensor) -> tuple[Tensor, Tensor | float]:
        logits, error, _ = self.logits_and_errors(points)
        self.threshold.lerp_(error.detach().quantile(0.95), 0.1)
        return logits, error.mean()
