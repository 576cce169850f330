"""A recipe's optimiser, on torch's functions. Its classes spend a second importing its compiler."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from gsda.training.recipes import Recipe

_ADAM: dict[str, Any] = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "amsgrad": False, "fused": True}
_SGD: dict[str, Any] = {"momentum": 0.9, "dampening": 0, "nesterov": False}


class Optimiser:
    """All its state exists from the start and changes in place, so a step can be recorded."""

    def __init__(self, model: nn.Module, recipe: Recipe, recorded: bool) -> None:
        self._recipe, self._recorded = recipe, recorded
        self._weights = list(model.parameters())
        self._rate: Any = torch.zeros((), device=self._weights[0].device) if recorded else 0.0
        self._held = [self._start(weight) for weight in self._weights]

    def _start(self, weight: Tensor) -> list[Tensor]:
        if self._recipe.optimiser == "sgd":
            return [torch.zeros_like(weight)]
        count = weight.new_zeros((), dtype=torch.float32)
        return [torch.zeros_like(weight), torch.zeros_like(weight), count]

    def state(self) -> dict[str, Tensor]:
        """The tensors themselves, to save or to fill."""
        return {f"{i}/{j}": x for i, held in enumerate(self._held) for j, x in enumerate(held)}

    def set_rate(self, rate: float) -> None:
        self._rate = self._rate.fill_(rate) if self._recorded else rate

    @torch.no_grad()
    def step(self) -> None:
        pairs = zip(self._weights, self._held, strict=True)
        rows = [(weight, weight.grad, *held) for weight, held in pairs if weight.grad is not None]
        weights, gradients, first, *rest = map(list, zip(*rows, strict=True))
        recipe = self._recipe
        shared = {"lr": self._rate, "weight_decay": recipe.weight_decay, "maximize": False}
        if recipe.optimiser == "sgd":
            sgd(weights, gradients, first, fused=self._recorded, **shared, **_SGD)
        else:
            second, counts = rest
            shared["decoupled_weight_decay"] = recipe.optimiser == "adamw"
            adam(weights, gradients, first, second, [], counts, **shared, **_ADAM)
