"""The normal-direction attack: one bounded scalar a point. ITA's idea, without its transfer."""

from typing import Any

import torch
from torch import Tensor

from gsda.attacks.engine import Problem, Trial, search
from gsda.geometry.distances import chamfer_hausdorff, normals


def along_normals(problem: Problem, *, epsilon: float, k: int, **schedule: Any) -> Tensor:
    clean = problem.points
    normal = normals(clean, k)

    def trial(height: Tensor) -> Trial:
        points = clean + height.clamp(-epsilon, epsilon) * normal
        chamfer, hausdorff = chamfer_hausdorff(points, clean)
        return problem.trial(points, chamfer + 0.1 * hausdorff)

    def project(height: Tensor) -> None:
        height.clamp_(-0.9999 * epsilon, 0.9999 * epsilon)

    return search(problem, [torch.zeros_like(clean[..., :1])], trial, project=project, **schedule)
