"""Training a classifier. A training differs from the plain one only in the clouds it shows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gsda import kernels
from gsda.training.loop import History, fit
from gsda.training.recipes import Recipe


@dataclass(frozen=True)
class Batch:
    """What a training has at hand to make the clouds that it shows."""

    model: nn.Module
    classes: int
    points: Tensor
    labels: Tensor
    lowpass: Tensor | None
    augment: Callable[[Tensor], Tensor]


def as_given(batch: Batch) -> Tensor:
    return batch.augment(batch.points)


def half_lowpass(batch: Batch) -> Tensor:
    """The paper's defense. Half the clouds are swapped, so it takes as many steps as the plain."""
    assert batch.lowpass is not None
    half = len(batch.points) // 2
    return batch.augment(torch.cat([batch.lowpass[:half], batch.points[half:]]))


def train_victim(
    model: Any,
    points: Tensor,
    labels: Tensor,
    recipe: Recipe,
    seed: int,
    *,
    show: Callable[[Batch], Tensor] = as_given,
    lowpass: Tensor | None = None,
    **resuming: Any,
) -> History:
    """Train `model` on clouds that are on its device."""
    classes = int(labels.max()) + 1

    def batch_loss(rows: Tensor) -> dict[str, Tensor]:
        # Sampling layers start from the first point, so a shuffle makes them random.
        order = torch.rand(len(rows), points.shape[1], device=points.device).argsort(1)
        clouds = kernels.gather(points[rows], order)
        smooth = None if lowpass is None else kernels.gather(lowpass[rows], order)
        shown = show(Batch(model, classes, clouds, labels[rows], smooth, recipe.augment))
        logits, penalty = getattr(model, "training_pass", lambda x: (model(x), 0))(shown)
        truth = labels[rows].repeat(len(logits) // len(rows))  # a model may take several views
        smoothing = recipe.smoothing * logits.shape[1] / (logits.shape[1] - 1)
        loss = F.cross_entropy(logits, truth, label_smoothing=smoothing) + penalty
        return {"loss": loss, "accuracy": (logits.argmax(1) == truth).float().mean()}

    return fit(model, batch_loss, len(points), recipe, seed, **resuming)
