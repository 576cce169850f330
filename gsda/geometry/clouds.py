"""Checking, normalising and moving clouds."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gsda.settings.errors import InputError

PAPER_POINTS = 1024
FEWEST_POINTS = 16


def as_clouds(points: Any, name: str = "points", fewest: int = FEWEST_POINTS) -> Tensor:
    """`points` as a finite float32 tensor (batch, points, 3)."""
    try:
        if not isinstance(points, Tensor):
            points = torch.from_numpy(np.array(points, dtype=np.float32, order="C"))
    except (TypeError, ValueError):
        raise InputError(f"{name} must be numbers, in clouds of one size") from None
    if points.ndim not in (2, 3) or points.shape[-1] != 3 or not points.numel():
        raise InputError(f"{name} must have shape (batch, points, 3), not {tuple(points.shape)}")
    clouds = points.detach().float().reshape(-1, *points.shape[-2:])
    if clouds.shape[1] < fewest:
        raise InputError(
            f"{name}: too few points ({clouds.shape[1]}; at least {fewest} are needed)"
        )
    if not clouds.isfinite().all():
        raise InputError(f"{name} holds NaN or infinite coordinates")
    return clouds


def scaled_count(at_paper_size: int, points: int) -> int:
    """A count that is given for 1,024 points, as the same share of `points`."""
    return max(1, round(at_paper_size * points / PAPER_POINTS))


def unit_frame(points: Tensor) -> tuple[Tensor, Tensor]:
    """The centre and radius that put each cloud in the unit ball."""
    centre = points.mean(-2, keepdim=True)
    # Spelled out, since the data's hash depends on the last bit: torch's `norm` rounds differently
    # from release to release, and its float32 `sqrt` is not correctly rounded.
    x, y, z = (points - centre).square().split(1, -1)
    squared = (x + y + z).amax(-2, keepdim=True)
    return centre, squared.where(squared > 0, 1).double().sqrt().to(points.dtype)


def to_unit_ball(points: Tensor) -> Tensor:
    centre, radius = unit_frame(points)
    return (points - centre) / radius


def rotated(points: Tensor, angle: Tensor | float) -> Tensor:
    """`points` turned about the up axis, y, by radians that broadcast against (..., points)."""
    cos, sin = (
        (angle.cos(), angle.sin())
        if isinstance(angle, Tensor)
        else (math.cos(angle), math.sin(angle))
    )
    x, y, z = points.unbind(-1)
    return torch.stack([cos * x + sin * z, y, cos * z - sin * x], -1)


def transformed(points: Tensor, degrees: float, scale: float) -> Tensor:
    return rotated(points, math.radians(degrees)) * scale


def upright(points: Tensor, up: str, *, undo: bool = False) -> Tensor:
    """Clouds whose `up` axis is y or z, turned so that it is y; or, with `undo`, turned back."""
    if up == "y":
        return points
    x, y, z = points.unbind(-1)
    return torch.stack([x, -z, y] if undo else [x, z, -y], -1)
