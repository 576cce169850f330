"""Clouds and spectra for pictures, as plain lists."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from gsda.spectral import Basis


def _listed(values: Tensor) -> list[Any]:
    return values.double().round(decimals=5).tolist()


def bands(cloud: np.ndarray, k: int = 10, keep: int | None = None) -> dict[str, Any]:
    """A cloud's spectrum, and the cloud rebuilt from its bands."""
    points = torch.from_numpy(cloud)[None]
    basis = Basis.of(points, k)
    spectrum = basis.gft(points)
    masks = {name: basis.band(name, keep) for name in ("low", "middle", "high")}
    coarse = basis.band("low", max(4, len(cloud) // 32))
    kept = {
        "lowest 3%": coarse,
        "low band": masks["low"],
        "low and middle": 1 - masks["high"],
        "all three": basis.band("all"),
    }
    return {
        "frequencies": _listed(basis.frequencies[0]),
        "coefficients": _listed(spectrum[0]),
        "sizes": {name: int(mask.sum()) for name, mask in masks.items()},
        "rebuilt": {name: _listed(basis.igft(spectrum * mask)[0]) for name, mask in kept.items()},
    }


def pictured(clean: np.ndarray, attacked: dict[str, np.ndarray]) -> dict[str, Any]:
    """Each cloud with its spectrum and that spectrum's change, in the clean cloud's basis."""
    points = torch.from_numpy(clean)[None]
    basis = Basis.of(points)

    def entry(cloud: Tensor) -> dict[str, Any]:
        gap = torch.cdist(cloud[0].double(), points[0].double()).amin(1)
        found = {"points": _listed(cloud[0]), "moved": _listed(gap)}
        if cloud.shape == points.shape:
            found["spectrum"] = _listed(basis.gft(cloud)[0].norm(dim=1))
            found["change"] = _listed(basis.gft(cloud - points)[0].norm(dim=1))
        return found

    clouds = {"clean": clean, **attacked}
    return {name: entry(torch.from_numpy(cloud)[None]) for name, cloud in clouds.items()}
