"""Simple random sampling."""

from torch import Tensor

from gsda import kernels
from gsda.geometry.clouds import scaled_count
from gsda.geometry.draws import Draws
from gsda.settings.errors import InputError


def srs(points: Tensor, *, seed: int, drop: int | None) -> Tensor:
    """Drop `drop` points (500 of 1,024) at random."""
    size = points.shape[1]
    drop = scaled_count(500, size) if drop is None else drop
    if drop >= size:
        raise InputError(f"drop={drop} leaves none of {size} points")
    return kernels.gather(points, Draws(points, seed).indices(size, size - drop))
