"""GSDA and GSDA++ (Liu, Hu and Li, arXiv 2207.13326): perturb a cloud's graph spectrum.

Both build P + U (X' - X), which equals U X' but leaves an untouched cloud exactly as it was.
"""

from typing import Any

import torch
from torch import Tensor

from gsda.attacks.engine import Problem, Trial, search
from gsda.geometry.distances import chamfer_hausdorff, l2, within
from gsda.runtime.batches import reduced_precision
from gsda.spectral import Basis


def _decomposed(clean: Tensor, k: int) -> tuple[Basis, Tensor]:
    basis = Basis.of(clean, k)
    with reduced_precision(False):  # the largest coefficients' rounding would swamp the smallest
        return basis, basis.gft(clean)


def _distance(points: Tensor, clean: Tensor, chamfer: float, hausdorff: float) -> Tensor:
    mean, largest = chamfer_hausdorff(points, clean)
    return chamfer * mean + hausdorff * largest


def gsda_plus(
    problem: Problem,
    *,
    k: int,
    keep: int | None,
    terms: int,
    band: str,
    epsilon: float,
    beta2: float,
    chamfer: float,
    hausdorff: float,
    **schedule: Any,
) -> Tensor:
    """X' = w * h(lambda) * X within `epsilon` of X, with beta2 on the low band's change."""
    clean = problem.points
    basis, whole = _decomposed(clean, k)
    spectrum = whole * basis.band(band, keep)
    low = basis.band("low", keep)
    frequency = basis.frequencies / basis.frequencies[:, -1:]
    powers = frequency[..., None] ** torch.arange(terms, device=clean.device)

    def trial(weights: Tensor, polynomial: Tensor) -> Trial:
        change = within((weights * (powers @ polynomial) - 1) * spectrum, epsilon)
        points = clean + basis.igft(change)
        distance = _distance(points, clean, chamfer, hausdorff)
        return problem.trial(points, distance, penalty=beta2 * l2(change * low))

    constant = torch.eye(terms, 1, device=clean.device).expand(len(clean), -1, -1)
    return search(problem, [torch.ones_like(clean), constant], trial, **schedule)


def gsda(
    problem: Problem, *, k: int, epsilon: float, chamfer: float, hausdorff: float, **schedule: Any
) -> Tensor:
    """X' = X + Delta, with each Delta within `epsilon` times its coefficient's size."""
    clean = problem.points
    basis, spectrum = _decomposed(clean, k)
    bound = epsilon * spectrum.abs()

    def trial(change: Tensor) -> Trial:
        points = clean + basis.igft(change.clamp(-bound, bound))
        return problem.trial(points, _distance(points, clean, chamfer, hausdorff))

    def project(change: Tensor) -> None:
        change.clamp_(-0.9999 * bound, 0.9999 * bound)  # just inside, where there is a gradient

    return search(problem, [torch.zeros_like(clean)], trial, project=project, **schedule)
