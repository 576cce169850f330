"""Judging saved clouds: one row for each attack, from a fresh pass of the plain float32 model."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gsda.data.adversarial import AdversarialSet
from gsda.evaluation.distortion import distances
from gsda.geometry.clouds import transformed
from gsda.models.inference import logits_of
from gsda.runtime.batches import default_device, mapped
from gsda.spectral import Basis

Columns = dict[str, list[Any]]
_BINS = 32


def predictions(
    model: nn.Module, clouds: np.ndarray, degrees: float = 0, scale: float = 1
) -> list[int]:
    return (
        logits_of(model, transformed(torch.from_numpy(clouds), degrees, scale)).argmax(1).tolist()
    )


def judged(model: nn.Module, one: AdversarialSet, **transform: float) -> Columns:
    """What `model` makes of each adversarial cloud and, if it is there, of the clean one."""
    columns = {
        "shape": one.ids,
        "label": one.labels.tolist(),
        "target": one.targets.tolist(),
        "predicted": predictions(model, one.adversarial, **transform),
    }
    if one.clean is not None:
        _, first, shape = np.unique(one.ids, return_index=True, return_inverse=True)
        columns["clean"] = np.array(predictions(model, one.clean[first], **transform))[
            shape
        ].tolist()
    return columns


def rounded(values: Tensor | Sequence[float]) -> list[float | None]:
    """Five significant digits, and None for NaN, as JSON wants it."""
    numbers = values.tolist() if isinstance(values, Tensor) else values
    return [None if np.isnan(value) else float(f"{value:.5g}") for value in numbers]


def measured(one: AdversarialSet) -> Columns:
    found = distances(torch.from_numpy(one.adversarial).to(default_device()), one.clean)
    return {key: rounded(values) for key, values in found.items()}


def energy(one: AdversarialSet, most: int = 100) -> list[float | None]:
    """The mean share of the perturbation's energy in each of 32 equal bands of frequencies."""
    if one.clean is None or one.adversarial.shape != one.clean.shape:
        return []

    def shares(adversarial: Tensor, clean: Tensor) -> Tensor:
        power = Basis.of(clean).gft(adversarial - clean).square().sum(2)
        binned = torch.stack([part.mean(1) for part in power.tensor_split(_BINS, 1)], 1)
        return binned / binned.sum(1, keepdim=True)

    pair = (torch.from_numpy(x[:most]).to(default_device()) for x in (one.adversarial, one.clean))
    return rounded(mapped(shares, *pair).nanmean(0))
