"""AOF (Liu, Zhang and Zhu, arXiv 2201.10937): fool the cloud and its low frequencies alike."""

from typing import Any

import torch
from torch import Tensor

from gsda.attacks.engine import Problem, Trial, search
from gsda.geometry.clouds import scaled_count
from gsda.geometry.distances import l2, within
from gsda.spectral import Basis


def aof(
    problem: Problem,
    *,
    k: int,
    keep: int | None,
    gamma: float,
    kappa: float,
    epsilon: float,
    **schedule: Any,
) -> Tensor:
    clean, goal = problem.points, problem.goal
    basis = Basis.of(clean, min(k, clean.shape[1]), gaussian=True)
    band = basis.band("low", keep or scaled_count(100, clean.shape[1]))

    def trial(change: Tensor) -> Trial:
        points = clean + change
        # The high part is split off anew at each step and held fixed during it.
        high = basis.igft((1 - band) * basis.gft(points.detach()))
        whole, low = problem.model(points), problem.model(points - high)
        loss = (1 - gamma) * goal.hinge(whole, kappa) + gamma * goal.hinge(low, kappa)
        return Trial(points, loss, l2(change), goal.reached(whole) & goal.reached(low))

    return search(
        problem,
        [torch.zeros_like(clean)],
        trial,
        noise=1e-7,
        project=lambda change: change.copy_(within(change, epsilon, dim=2)),
        **schedule,
    )
