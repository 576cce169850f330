"""Point Transformer (Zhao et al., ICCV 2021), laid out as in qq456cvb/Point-Transformers."""

from itertools import pairwise

from torch import Tensor, nn

from gsda import kernels
from gsda.models.layers import Dense, SetAbstraction, Victim, head, narrowed


def _two_layers(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(Dense(inputs, outputs, norm=False), nn.Linear(outputs, outputs))


class Attention(nn.Module):
    """Vector attention over each point's 16 nearest neighbours."""

    def __init__(self, channels: int, inner: int) -> None:
        super().__init__()
        self.lift, self.lower = nn.Linear(channels, inner), nn.Linear(inner, channels)
        self.query, self.key, self.value = (nn.Linear(inner, inner, bias=False) for _ in range(3))
        self.position, self.weights = _two_layers(3, inner), _two_layers(inner, inner)

    def forward(self, points: Tensor, features: Tensor) -> Tensor:
        index = kernels.knn(points, points, 16)
        x = self.lift(features)
        position = self.position(points[:, :, None] - kernels.gather(points, index))
        contrast = self.query(x)[:, :, None] - kernels.gather(self.key(x), index) + position
        weights = (self.weights(contrast) / x.shape[2] ** 0.5).softmax(2)
        mixed = (weights * (kernels.gather(self.value(x), index) + position)).sum(2)
        return features + self.lower(mixed)


class PointTransformer(Victim):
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
