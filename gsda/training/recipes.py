"""How each victim is trained: its authors' recipe, or a short one that converges sooner."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import torch
from torch import Tensor


def _uniform(low: float, high: float, points: Tensor, columns: int) -> Tensor:
    return points.new_empty(len(points), 1, columns).uniform_(low, high)


def stretch(points: Tensor, most: float = 1.5, shift: float = 0.2) -> Tensor:
    return points * _uniform(1 / most, most, points, 3) + _uniform(-shift, shift, points, 3)


def stretch_mildly(points: Tensor) -> Tensor:
    return stretch(points, 1.15, 0.05)


def drop_and_scale(points: Tensor) -> Tensor:
    dropped = torch.rand_like(points[..., :1]) < _uniform(0, 0.875, points, 1)
    points = points[:, :1].where(dropped, points)
    return points * _uniform(0.8, 1.25, points, 1) + _uniform(-0.1, 0.1, points, 3)


@dataclass(frozen=True)
class Recipe:
    epochs: int
    batch: int = 32
    optimiser: Literal["adamw", "adam", "sgd"] = "adamw"
    lr: float = 4e-3
    weight_decay: float = 0.02
    final_lr: float = 0.0  # of a cosine schedule
    warmup: float = 0.05  # share of the steps
    decay: tuple[float, int] | None = None  # instead of the cosine: a factor every so many epochs
    smoothing: float = 0.0  # probability that the other classes share
    clip: float | None = None
    augment: Callable[[Tensor], Tensor] = stretch_mildly

    def rate(self, epoch: float) -> float:
        """The learning rate after this many epochs."""
        if self.decay:
            return self.lr * self.decay[0] ** (epoch // self.decay[1])
        done = epoch / self.epochs
        if done < self.warmup:
            return self.lr * done / self.warmup
        return self.final_lr + (self.lr - self.final_lr) * (1 + math.cos(math.pi * done)) / 2


_ADAM = Recipe(200, 24, "adam", 1e-3, 1e-4, decay=(0.7, 20), augment=drop_and_scale)
_SGD = Recipe(250, 32, "sgd", 0.1, 1e-4, 1e-3, warmup=0, smoothing=0.2, augment=stretch)
ORIGINAL = {
    "pointnet": _ADAM,
    "pointnet++": _ADAM,
    "dgcnn": _SGD,
    "point-transformer": replace(_ADAM, batch=16, decay=(0.3, 50)),
    "pointmlp": replace(_SGD, epochs=300, weight_decay=2e-4, final_lr=5e-3, clip=1.0),
}


def recipe_for(victim: str, epochs: int | None) -> Recipe:
    """The victim's original recipe or, given `epochs`, the short one."""
    if epochs is None:
        return ORIGINAL.get(victim, _ADAM)
    return Recipe(epochs, lr=1e-3) if victim == "point-transformer" else Recipe(epochs)
