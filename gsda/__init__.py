"""Point cloud attacks and defenses in the graph spectral domain.

Clouds are float32 tensors of shape (batch, points, 3); arrays and single (points, 3) clouds are
accepted too. Names load on first use, so importing the package does not import torch.
"""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

_HOMES = {
    "InputError": "settings.errors",
    "attack": "attacks.runner",
    "build_model": "models.store",
    "defend": "defenses.runner",
    "defended": "defenses.runner",
    "distances": "evaluation.distortion",
    "load_model": "models.store",
    "lowpass": "spectral",
    "read_cloud": "data.readers",
    "save_model": "models.store",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'gsda' has no attribute {name!r}")
    return getattr(import_module(f"gsda.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
