"""The distances that tables report."""

from typing import Any

import torch
from torch import Tensor

from gsda import kernels
from gsda.geometry.clouds import as_clouds
from gsda.geometry.distances import Curvature, chamfer_hausdorff, l2
from gsda.runtime.batches import mapped, reduced_precision
from gsda.settings.errors import InputError
from gsda.spectral import low_part

KEYS = ("l2", "chamfer", "hausdorff", "curvature", "spectral", "low_band")


def distances(adversarial: Any, clean: Any) -> dict[str, Tensor]:
    """One value a cloud under each key; NaN where clouds of different sizes have no such distance.

    l2: the Frobenius norm of the displacement, not squared.
    chamfer: the mean squared distance to the nearest point, summed over both directions.
    hausdorff: the largest squared distance from an adversarial point to the clean cloud.
    curvature: GeoA3's mean squared change in bending, over 16 neighbours.
    spectral: the norm of the change of the spectrum in the clean basis, which equals l2.
    low_band: the same over the lowest 400 in 1,024 frequencies.
    """
    adversarial = as_clouds(adversarial, "adversarial", fewest=1)
    clean = as_clouds(clean, "clean", fewest=1).to(adversarial.device)
    if len(adversarial) != len(clean):
        raise InputError(f"{len(adversarial)} adversarial clouds, but {len(clean)} clean ones")
    with reduced_precision(False):
        return dict(zip(KEYS, mapped(_measured, adversarial, clean).unbind(1), strict=True))


def _measured(adversarial: Tensor, clean: Tensor) -> Tensor:
    size = clean.shape[1]
    moved = low = curvature = torch.full_like(clean[:, 0, 0], torch.nan)
    if adversarial.shape == clean.shape:
        moved = l2(adversarial - clean)
        if size > 1:
            low = l2(low_part(adversarial - clean, clean, k=min(10, size)))
    nearest = kernels.nearest(adversarial, clean)
    if min(size, adversarial.shape[1]) > 2:
        curvature = Curvature(clean)(adversarial, nearest)
    chamfer, hausdorff = chamfer_hausdorff(adversarial, clean, nearest)
    return torch.stack([moved, chamfer, hausdorff, curvature, moved, low], 1)
