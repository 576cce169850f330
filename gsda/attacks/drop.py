"""Point dropping by saliency (Zheng et al., ICCV 2019)."""

import torch
from torch import Tensor

from gsda import kernels
from gsda.attacks.engine import Problem
from gsda.geometry.clouds import FEWEST_POINTS, scaled_count
from gsda.settings.errors import InputError


def drop(problem: Problem, *, count: int | None, steps: int, alpha: float) -> Tensor:
    """Remove `count` points (200 of 1,024) over `steps` passes, the most salient first."""
    points, size = problem.points, problem.points.shape[1]
    count = count or scaled_count(200, size)
    if count > size - FEWEST_POINTS // 2:
        raise InputError(f"count={count} leaves too few of {size} points")
    steps = min(steps, count)
    for done in range(1, steps + 1):
        # The log odds rank points as the cross-entropy does, and do not saturate.
        gradient = problem.gradient(points, problem.goal.log_odds)
        outward = points - points.median(1, keepdim=True).values
        saliency = -(outward.norm(dim=2) ** alpha) * torch.linalg.vecdot(outward, gradient)
        kept = saliency.argsort(dim=1, stable=True)[:, : size - count * done // steps]
        points = kernels.gather(points, kept.sort(1).values)
        problem.tick(1 / steps)
    return points
