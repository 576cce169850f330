"""Sampling the surface of a mesh."""

import numpy as np

from gsda.settings.errors import InputError


def sample_triangles(triangles: np.ndarray, points: int, rng: np.random.Generator) -> np.ndarray:
    """Points drawn evenly from triangles (T, 3, 3)."""
    sides = triangles[:, 1:] - triangles[:, :1]
    areas = np.linalg.norm(np.cross(sides[:, 0], sides[:, 1]), axis=1)
    if not areas.sum() > 0:
        raise InputError("is a mesh without area")
    chosen = triangles[rng.choice(len(areas), points, p=areas / areas.sum())]
    return np.einsum("pv,pvc->pc", rng.dirichlet(np.ones(3), points), chosen)
