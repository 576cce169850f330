"""The k-nearest-neighbour graph of a cloud, its Fourier transform and its low-pass filter."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gsda import kernels
from gsda.geometry.clouds import as_clouds, scaled_count
from gsda.geometry.distances import squared_norms
from gsda.kernels import eigen
from gsda.kernels.constants import constant
from gsda.runtime.batches import mapped, reduced_precision
from gsda.settings.errors import InputError
from gsda.settings.registry import DEFENSES

MOST_POINTS = 10_000  # the transform is dense: cubic time and quadratic memory


def laplacian(points: Tensor, k: int = 10, *, gaussian: bool = False) -> Tensor:
    """L = D - A, (B, N, N), for the graph that joins each point to its k nearest, itself counted.

    An edge exists if either end lists the other. Its weight is 1, or exp(-length^2) if `gaussian`.
    """
    points = points.detach()
    batch, size, _ = points.shape
    if size > MOST_POINTS:
        raise InputError(f"{size:,} points are past the graph transform's limit of {MOST_POINTS:,}")
    if not 2 <= k <= size:
        raise InputError(f"k={k} must lie between 2 and the number of points, {size}")
    with reduced_precision(False):
        others = kernels.knn_others(points, k - 1)
    lengths = squared_norms(kernels.gather(points, others) - points[:, :, None])
    weights = torch.exp(-lengths) if gaussian else torch.ones_like(lengths)
    matrix = points.new_zeros(batch, size, size).scatter_(2, others, -weights)
    matrix.mT.scatter_(2, others, -weights)
    matrix.diagonal(0, 1, 2).sub_(matrix.sum(2))
    return matrix


def band_size(keep: int | None, points: int) -> int:
    """How many frequencies are low: `keep`, or the paper's share of 400 in 1,024."""
    if keep is not None and keep > points:
        raise InputError(f"keep={keep} exceeds the number of points, {points}")
    return keep or scaled_count(400, points)


@dataclass(frozen=True)
class Basis:
    """Graph Fourier bases, L = U diag(frequencies) U^T, held once for repeats of a cloud."""

    frequencies: Tensor  # (B, N), ascending
    vectors: Tensor  # (B / repeats, N, N), as columns

    @classmethod
    def of(cls, points: Tensor, k: int = 10, *, gaussian: bool = False) -> "Basis":
        """Each run of equal clouds, such as a shape with several targets, is decomposed once."""
        fresh = (points[1:] != points[:-1]).flatten(1).any(1)
        shape = torch.cat([fresh.new_zeros(1), fresh]).cumsum(0)
        runs = shape.bincount()
        values, vectors = eigen.eigh(laplacian(points[runs.cumsum(0) - 1], k, gaussian=gaussian))
        return cls(values[shape], constant(vectors[shape[:: math.gcd(*runs.tolist())]]))

    def gft(self, signal: Tensor) -> Tensor:
        """X = U^T P."""
        return self._times(signal, self.vectors)

    def igft(self, coefficients: Tensor) -> Tensor:
        """P = U X."""
        return self._times(coefficients, self.vectors.mT)

    def band(self, name: str, keep: int | None = None) -> Tensor:
        """A mask (B, N, 1). The middle and high bands halve what lies above the low one."""
        size = self.frequencies.shape[1]
        keep = band_size(keep, size)
        low = eigen.low_band(self.frequencies, keep)
        high = ~eigen.low_band(self.frequencies, (keep + size) // 2)
        masks = {"low": low, "middle": ~low & ~high, "high": high, "all": torch.ones_like(low)}
        return masks[name][..., None].to(self.vectors.dtype)

    @staticmethod
    def _times(signal: Tensor, matrices: Tensor) -> Tensor:
        # All the repeats of a cloud go through its matrix, the bulk of the traffic, together.
        batch, size, columns = signal.shape
        rows = signal.mT.reshape(len(matrices), -1, size)
        return kernels.product(rows, matrices).view(batch, columns, size).mT.contiguous()


def low_part(signal: Tensor, points: Tensor, keep: int | None = None, k: int = 10) -> Tensor:
    """The low band of `signal` on the graph of `points`; the graph carries no gradient."""
    return _Projection.apply(signal, laplacian(points, k), band_size(keep, points.shape[1]))


class _Projection(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, signal: Tensor, matrices: Tensor, keep: int) -> Tensor:
        ctx.graph = matrices, keep
        return eigen.project(matrices, signal.detach(), keep)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:  # type: ignore[override]
        matrices, keep = ctx.graph
        return eigen.project(matrices, grad, keep), None, None  # a projector is symmetric


def lowpass(points: Any, keep: int | None = None, k: int = 10) -> Tensor:
    """The clouds rebuilt from their `keep` lowest graph frequencies (400 in 1,024 by default).

    If the cut falls inside a group of repeated frequencies, the whole group is kept.
    """
    options = DEFENSES["lowpass"].options({"keep": keep, "k": k})
    clouds = as_clouds(points, fewest=2)
    return mapped(lambda part: low_part(part, part, **options), clouds).view(np.shape(points))
