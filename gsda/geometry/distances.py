"""Differentiable distances between clouds (batch, points, 3); each gives one value a cloud."""

import torch
import torch.nn.functional as F
from torch import Tensor

from gsda import kernels


def l2(displacement: Tensor) -> Tensor:
    """The Frobenius norm, not squared."""
    return torch.linalg.vector_norm(displacement, dim=(1, 2))


def squared_norms(vectors: Tensor) -> Tensor:
    return torch.linalg.vecdot(vectors, vectors)


def within(vectors: Tensor, radius: float, dim: int | tuple[int, ...] = (1, 2)) -> Tensor:
    """`vectors` shortened where their length over `dim` exceeds `radius`."""
    lengths = torch.linalg.vector_norm(vectors, dim=dim, keepdim=True)
    return vectors * (radius / lengths.clamp(min=radius))


def unit(gradient: Tensor) -> Tensor:
    """Each cloud's gradient at length 1, or 0 where there is none."""
    return gradient / l2(gradient).clamp(min=1e-20)[:, None, None]


def gaps(source: Tensor, target: Tensor, nearest: Tensor | None = None) -> Tensor:
    """Squared distance (B, N) from each point of `source` to the nearest of `target`."""
    nearest = kernels.nearest(source, target) if nearest is None else nearest
    return squared_norms(source - kernels.gather(target, nearest))


def chamfer_hausdorff(
    adversarial: Tensor, clean: Tensor, nearest: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Mean squared gap summed over both directions; largest squared gap from `adversarial`."""
    outward = gaps(adversarial, clean, nearest)
    return outward.mean(1) + gaps(clean, adversarial).mean(1), outward.max(1).values


def offsets(points: Tensor, k: int) -> Tensor:
    """Vectors (B, N, k, 3) from each point to the k nearest others."""
    return kernels.gather(points, kernels.knn_others(points, k)) - points[:, :, None]


def outliers(points: Tensor, k: int, alpha: float) -> tuple[Tensor, Tensor]:
    """Each point's mean squared distance to k others, and whether it is `alpha` deviations high."""
    spread = squared_norms(offsets(points, k)).mean(2)
    deviation, mean = torch.std_mean(spread.detach(), 1, keepdim=True)
    return spread, spread > mean + alpha * deviation


def repulsion(points: Tensor, k: int, spacing: float = 1.0) -> Tensor:
    """PU-Net's penalty on near neighbours, with its lengths multiplied by `spacing`."""
    squared = (squared_norms(offsets(points, k)) / spacing**2).clamp(min=1e-12)
    return ((0.07 - squared.sqrt()) * torch.exp(-squared / 0.03**2)).mean((1, 2))


def normals(points: Tensor, k: int) -> Tensor:
    """Unit normals of either sign: each neighbourhood's direction of least variance."""
    points = points.detach()
    near = kernels.gather(points, kernels.knn(points, points, k))
    near = near - near.mean(2, keepdim=True)
    near = F.normalize(near, dim=(2, 3), eps=1e-20)  # type: ignore[arg-type]
    # Repeated squaring of I - C leaves its leading eigenvector. Unlike eigh it never
    # synchronises, and flat or collinear neighbourhoods need no special case.
    power = torch.eye(3, device=points.device) - (near[..., None] * near[..., None, :]).sum(2)
    for _ in range(14):
        power = (power[..., None] * power[..., None, :, :]).sum(-2)
        power = power / power.diagonal(0, -2, -1).sum(-1)[..., None, None]
    column = power.diagonal(0, -2, -1).argmax(-1)
    return F.normalize(power.take_along_dim(column[..., None, None], -2)[..., 0, :], dim=-1)


class Curvature:
    """GeoA3's measure: how much each point's bending differs from its nearest clean point's."""

    def __init__(self, clean: Tensor, k: int = 16) -> None:
        self.k = k
        self.normals = normals(clean, k)
        self.bending = self._bending(clean, self.normals)

    def _bending(self, points: Tensor, normal: Tensor) -> Tensor:
        """Mean |cos| between the normal and the directions to the neighbours."""
        # Coordinates first: sums over a last dimension of three do not vectorise.
        towards = offsets(points, self.k).permute(3, 0, 1, 2).contiguous()
        along = (towards * normal.permute(2, 0, 1)[..., None]).sum(0)
        return (along.abs() * ((towards * towards).sum(0) + 1e-20).rsqrt()).mean(2)

    def __call__(self, adversarial: Tensor, nearest: Tensor) -> Tensor:
        bending = self._bending(adversarial, kernels.gather(self.normals, nearest))
        return (bending - self.bending.gather(1, nearest)).square().mean(1)
