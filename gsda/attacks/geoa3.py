"""GeoA3 (Wen et al., TPAMI 2022): move points freely, but keep the surface's curvature."""

from typing import Any

from torch import Tensor

from gsda import kernels
from gsda.attacks.engine import Problem, Trial, search
from gsda.geometry.distances import Curvature, chamfer_hausdorff


def geoa3(
    problem: Problem, *, k: int, chamfer: float, hausdorff: float, curvature: float, **schedule: Any
) -> Tensor:
    clean = problem.points
    bending = Curvature(clean, k)

    def trial(points: Tensor) -> Trial:
        nearest = kernels.nearest(points, clean)
        mean, largest = chamfer_hausdorff(points, clean, nearest)
        distance = chamfer * mean + hausdorff * largest + curvature * bending(points, nearest)
        return problem.trial(points, distance)

    return search(problem, [clean], trial, **schedule)
