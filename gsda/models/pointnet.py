"""PointNet (Qi et al., CVPR 2017), with input and feature transforms."""

import torch
from torch import Tensor, nn

from gsda import kernels
from gsda.models.layers import Dense, Linear, Stack, Victim, narrowed


class TNet(nn.Module):
    """Predicts a matrix by which its input's rows are to be multiplied."""

    def __init__(self, size: int, width: float) -> None:
        super().__init__()
        self.size, widths = size, narrowed(width, 64, 128, 1024, 512, 256)
        self.local = Stack([size, *widths[:3]])
        self.whole = Stack(widths[2:])
        self.matrix = Linear(widths[-1], size * size)
        nn.init.zeros_(self.matrix.weight)  # start as the identity
        nn.init.zeros_(self.matrix.bias)

    def forward(self, x: Tensor | kernels.Chain) -> Tensor:
        change = self.matrix(self.whole(self.local.pooled(x))).view(-1, self.size, self.size)
        return change + torch.eye(self.size, device=change.device)


class PointNet(Victim):
    lightness = 8  # its activations are small, and its weights are read once a batch

    def __init__(
        self, classes: int, width: float = 1, points: int = 1024, feature_transform: bool = True
    ) -> None:
        super().__init__()
        a, b, c, d, e = narrowed(width, 64, 128, 1024, 512, 256)
        self.input_transform = TNet(3, width)
        self.embed = Dense(3, a)
        self.feature_transform = TNet(a, width) if feature_transform else None
        self.hidden = Dense(a, b)
        self.last = Dense(b, c, slope=1)
        self.head = nn.Sequential(
            Dense(c, d),
            Linear(d, e),
            nn.Dropout(0.4 * min(width, 1)),
            nn.BatchNorm1d(e),
            nn.ReLU(),
            Linear(e, classes),
        )

    def _logits(self, points: Tensor) -> tuple[Tensor, Tensor | None]:
        widest = self.hidden.linear.out_features
        rows = kernels.chained(points, widest) if self.hidden.frozen else points
        x, matrix = self.embed(rows @ self.input_transform(rows)), None
        if self.feature_transform:
            matrix = self.feature_transform(x)
            x = x @ matrix
        return self.head(self.last.pooled_after(self.hidden, x)), matrix

    def forward(self, points: Tensor) -> Tensor:
        return self._logits(points)[0]

    def training_pass(self, points: Tensor) -> tuple[Tensor, Tensor | float]:
        logits, matrix = self._logits(points)
        if matrix is None:
            return logits, 0.0
        skew = matrix @ matrix.mT - torch.eye(matrix.shape[1], device=matrix.device)
        return logits, 0.001 * torch.linalg.matrix_norm(skew).mean()
