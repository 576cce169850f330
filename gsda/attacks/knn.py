"""The kNN attack (Tsai et al., AAAI 2020): a confident example without outliers."""

import torch
from torch import Tensor

from gsda.attacks.engine import Problem, Trial, search
from gsda.geometry.distances import gaps, outliers, within


def knn(
    problem: Problem,
    *,
    steps: int,
    lr: float,
    kappa: float,
    epsilon: float,
    k: int,
    alpha: float,
    chamfer: float,
) -> Tensor:
    """Returns the last iterate. Clouds carry no oriented normals, so points may move inward."""
    clean = problem.points

    def trial(change: Tensor) -> Trial:
        points = clean + change
        spread, outlying = outliers(points, k, alpha)
        distance = (chamfer * gaps(points, clean) + 3 * spread * outlying).sum(1)
        loss = problem.goal.hinge(problem.model(points), kappa)
        return Trial(points, loss, distance, torch.zeros_like(loss, dtype=torch.bool))

    return search(
        problem,
        [torch.zeros_like(clean)],
        trial,
        rounds=1,
        steps=steps,
        lr=lr,
        beta1=1.0,
        noise=1e-7,
        project=lambda change: change.copy_(within(change, epsilon, dim=2)),
    )
