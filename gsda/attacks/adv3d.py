"""3D-ADV (Xiang, Qi and Li, CVPR 2019): perturb points, or add points, clusters or objects."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gsda import kernels
from gsda.attacks.engine import Problem, Trial, search
from gsda.data.procedural import sample_shape
from gsda.geometry.clouds import rotated, scaled_count, to_unit_ball
from gsda.geometry.distances import gaps, l2, squared_norms

_NOISE = 1e-7


def perturb(problem: Problem, **schedule: Any) -> Tensor:
    def trial(points: Tensor) -> Trial:
        return problem.trial(points, l2(points - problem.points), hinge=True)

    return search(problem, [problem.points], trial, noise=_NOISE, **schedule)


def add_points(problem: Problem, *, count: int | None, distance: str, **schedule: Any) -> Tensor:
    """Add `count` points (512 to 1,024) that stay near the cloud on average, or at worst."""

    def trial(added: Tensor) -> Trial:
        gap = gaps(added, problem.points)
        return _with(problem, added, gap.mean(1) if distance == "chamfer" else gap.amax(1))

    start = _critical(problem, count or scaled_count(512, problem.points.shape[1]))
    return search(problem, [start], trial, noise=_NOISE, **schedule)


def add_clusters(
    problem: Problem, *, groups: int, count: int | None, chamfer: float, **schedule: Any
) -> Tensor:
    """Add `groups` tight clusters of `count` points (32 to 1,024)."""

    def trial(clusters: Tensor) -> Trial:
        pairs = squared_norms(clusters[:, :, None] - clusters[:, :, :, None])
        diameters = (pairs.amax((2, 3)) + 1e-14).sqrt().sum(1)
        added = clusters.flatten(1, 2)
        return _with(problem, added, diameters + chamfer * gaps(added, problem.points).mean(1))

    start = _clusters(problem, groups, count or scaled_count(32, problem.points.shape[1]))
    return search(problem, [start], trial, noise=_NOISE, **schedule)


def add_objects(
    problem: Problem, *, groups: int, count: int | None, chamfer: float, **schedule: Any
) -> Tensor:
    """Add `groups` small airplanes of `count` points (64 to 1,024), each turned and placed."""
    clean = problem.points
    count = count or scaled_count(64, clean.shape[1])
    airplane = sample_shape("airplane", count, np.random.default_rng(0))
    template = 0.3 * to_unit_ball(torch.from_numpy(airplane)).to(clean)

    def trial(deformation: Tensor, place: Tensor, angle: Tensor) -> Trial:
        added = (rotated(template + deformation, angle) + place).flatten(1, 2)
        distance = l2(deformation.flatten(1, 2)) + chamfer * gaps(added, clean).mean(1)
        return _with(problem, added, distance)

    clusters = _clusters(problem, groups, count)
    central = squared_norms(clusters - clusters.mean(2, keepdim=True)).argmin(2)
    place = clusters.take_along_dim(central[..., None, None], 2)
    start = [torch.zeros_like(clusters), place, math.pi * problem.draws.uniform(groups, 1)]
    return search(problem, start, trial, noise=_NOISE, **schedule)


def _with(problem: Problem, added: Tensor, distance: Tensor) -> Trial:
    return problem.trial(torch.cat([problem.points, added], 1), distance, hinge=True)


def _critical(problem: Problem, count: int) -> Tensor:
    """The points on which the loss depends most."""
    strength = squared_norms(problem.gradient(problem.points, problem.goal.cross_entropy))
    order = strength.argsort(dim=1, descending=True, stable=True)
    order = order.repeat(1, math.ceil(count / order.shape[1]))
    return kernels.gather(problem.points, order[:, :count])


def _clusters(problem: Problem, groups: int, count: int) -> Tensor:
    """(B, groups, count, 3) from the largest DBSCAN clusters of the critical points."""
    size = max(scaled_count(128, problem.points.shape[1]), groups)
    points = _critical(problem, size)
    squared = squared_norms(points[:, None] - points[:, :, None])
    close = squared <= 0.2**2
    core = close.sum(2) >= 3
    reach = close & core[:, None]  # row i: the core points that i reaches
    linked = (reach & core[:, :, None]).float()
    for _ in range(size.bit_length()):
        linked = (linked @ linked).clamp(max=1)
    name = (reach.float() @ linked > 0).byte().argmax(2).where(reach.any(2), -1)
    members = name[:, None] == torch.arange(size, device=name.device)[:, None]
    largest = members.sum(2).argsort(dim=1, descending=True, stable=True)[:, :groups]
    members = members.take_along_dim(largest[..., None], 1)
    # A missing cluster becomes the neighbourhood of a random critical point.
    around = squared.take_along_dim(problem.draws.indices(size, groups)[..., None], 1)
    exists = members.any(2, keepdim=True)
    order = (problem.draws.uniform(groups, size) - members.float()).where(exists, around).argsort(2)
    available = members.sum(2, keepdim=True).where(exists, size)
    picks = torch.arange(count, device=order.device) % available
    return kernels.gather(points, order.gather(2, picks))
