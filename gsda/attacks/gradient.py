"""Attacks that follow the normalised gradient of the margin loss: FGSM, PGD and SI-Adv.

`epsilon` and `lr` are per coordinate: an l2 length is sqrt(3 N) times as much.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from gsda.attacks.engine import Problem
from gsda.geometry.distances import normals, unit, within


def fgsm(problem: Problem, *, epsilon: float, norm: str) -> Tensor:
    """One step of the whole budget."""
    return _descend(problem, torch.zeros_like(problem.points), 1, epsilon, norm, 0.0)


def pgd(problem: Problem, *, steps: int, epsilon: float, norm: str, momentum: float) -> Tensor:
    """Equal steps from a random start, kept in a ball about the clean cloud."""
    start = epsilon * (2 * problem.draws.uniform(*problem.points.shape[1:]) - 1)
    return _descend(problem, start, steps, epsilon, norm, momentum)


def _descend(
    problem: Problem, change: Tensor, steps: int, epsilon: float, norm: str, momentum: float
) -> Tensor:
    radius = epsilon * math.sqrt(change[0].numel())
    velocity = torch.zeros_like(change)

    def step() -> None:
        gradient = problem.gradient(problem.points + change, problem.goal.hinge)
        velocity.mul_(momentum).add_(F.normalize(gradient.flatten(1), 1).view_as(change))
        if norm == "l2":
            change.copy_(within(change - radius / steps * unit(velocity), radius))
        else:
            change.sub_(epsilon / steps * velocity.sign()).clamp_(-epsilon, epsilon)

    problem.repeater(step)(steps)
    return problem.points + change


def si_adv(problem: Problem, *, steps: int, lr: float, epsilon: float, k: int) -> Tensor:
    """SI-Adv (Huang et al., CVPR 2022), white box: points slide in their tangent planes."""
    change = torch.zeros_like(problem.points)
    length = lr * math.sqrt(change[0].numel())

    def step() -> None:
        points = problem.points + change
        gradient, normal = problem.gradient(points, problem.goal.hinge), normals(points, k)
        tangent = gradient - normal * torch.linalg.vecdot(gradient, normal)[..., None]
        change.sub_(length * unit(tangent)).clamp_(-epsilon, epsilon)

    problem.repeater(step)(steps)
    return problem.points + change
