"""Statistical outlier removal (Zhou et al., ICCV 2019)."""

import torch
from torch import Tensor

from gsda import kernels
from gsda.geometry.distances import outliers
from gsda.geometry.draws import Draws


def sor(points: Tensor, *, k: int, alpha: float) -> list[Tensor]:
    """The clouds without their (alpha, k) outliers, and so of different sizes."""
    kept = ~outliers(points.detach(), k, alpha)[1]
    return list(points[kept].split(kept.sum(1).tolist()))


def refilled(points: Tensor, size: int, draws: Draws, *, k: int, alpha: float) -> Tensor:
    """`size` of each cloud's inliers in random order, repeated as evenly as need be."""
    outlying = outliers(points.detach(), k, alpha)[1]
    order = (draws.uniform(points.shape[1]) + outlying).argsort(dim=1, stable=True)
    picks = torch.arange(size, device=points.device) % (~outlying).sum(1, keepdim=True)
    return kernels.gather(points, order.gather(1, picks))
