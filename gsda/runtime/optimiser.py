"""Adam, AdamW and SGD on torch's functions. Its classes spend a second importing its compiler."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam
from torch.optim.sgd import sgd

_ADAM: dict[str, Any] = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "amsgrad": False, "fused": True}
_SGD: dict[str, Any] = {"momentum": 0.9, "dampening": 0, "nesterov": False}


class Optimiser:
    """All its state exists from the start and changes in place, so a step can be recorded.

    A recorded step follows a changing rate only if that is given as a tensor on the device.
    """

    def __init__(
        self, variables: Sequence[Tensor], rate: Any, kind: str = "adam", weight_decay: float = 0
    ) -> None:
        self.variables, self._rate, self._kind, self._decay = variables, rate, kind, weight_decay
        self._held = [self._start(x) for x in variables]

    def _start(self, x: Tensor) -> list[Tensor]:
        if self._kind == "sgd":
            return [torch.zeros_like(x)]
        return [torch.zeros_like(x), torch.zeros_like(x), x.new_zeros((), dtype=torch.float32)]

    def state(self) -> dict[str, Tensor]:
        """The tensors themselves, to save or to fill."""
        return {f"{i}/{j}": x for i, held in enumerate(self._held) for j, x in enumerate(held)}

    def set_rate(self, rate: float) -> None:
        self._rate = self._rate.fill_(rate) if torch.is_tensor(self._rate) else rate

    @torch.no_grad()
    def step(self, gradients: Sequence[Tensor | None]) -> None:
        """Move each variable that has a gradient."""
        triples = zip(self.variables, gradients, self._held, strict=True)
        rows = [(x, gradient, *held) for x, gradient, held in triples if gradient is not None]
        moved, slopes, first, *rest = map(list, zip(*rows, strict=True))
        shared = {"lr": self._rate, "weight_decay": self._decay, "maximize": False}
        if self._kind == "sgd":
            sgd(moved, slopes, first, fused=torch.is_tensor(self._rate), **shared, **_SGD)
        else:
            second, counts = rest
            shared["decoupled_weight_decay"] = self._kind == "adamw"
            adam(moved, slopes, first, second, [], counts, **shared, **_ADAM)
