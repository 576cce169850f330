"""Applying a defense to clouds, and putting one in front of a model so it can be attacked."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from gsda import kernels
from gsda.geometry.clouds import as_clouds
from gsda.models.inference import Clouds, by_size
from gsda.models.layers import frozen
from gsda.models.store import read_tensors
from gsda.runtime.batches import batch_size, in_batches, reduced_precision
from gsda.runtime.files import PathLike
from gsda.settings.errors import InputError, reading
from gsda.settings.registry import DEFENSES, Method, Options, find


@dataclass(frozen=True)
class Defense:
    """A defense on the input, with its options set."""

    function: Callable[..., Clouds]
    options: Options
    random: bool

    @classmethod
    def of(cls, method: Method, options: Options, weights: PathLike | None = None) -> "Defense":
        if method.trained == "victim":
            raise InputError(f"{method.label} is a model of its own, not a defense on the input")
        if not method.trained:
            return cls(method.load(), options, method.random)
        if weights is None:
            raise InputError(f"{method.label} needs weights=PATH, which the workflow trains")
        state, header = read_tensors(weights)
        with reading(weights):
            if header.get("defense") != method.code:
                raise InputError(f"does not hold the weights of {method.label}")
            network = method.load()(**header["layout"])
            network.load_state_dict(state)
        return cls(frozen(network.eval()).requires_grad_(False), options, method.random)

    def __call__(self, points: Tensor, seed: int) -> Clouds:
        if isinstance(self.function, nn.Module):
            self.function.to(points.device)
        clouds = self.function(points, **({"seed": seed} if self.random else {}), **self.options)
        if len(clouds) != len(points):
            raise InputError(f"the defense returned {len(clouds)} clouds for {len(points)}")
        return clouds


class Defended(nn.Module):
    """`model` behind `defense`, as a Module that any attack can be made through.

    The gradient is the defense's own. Where it has none, each output point passes its gradient
    to the nearest input point. Attacks see a random defense through `surrogate`.
    """

    def __init__(
        self, model: nn.Module, defense: Defense, seed: int = 0, draws: int = 4, averaged: int = 1
    ) -> None:
        super().__init__()
        self.model, self.defense = model, defense
        self.seed, self.draws, self.averaged = seed, draws, averaged

    def forward(self, points: Tensor) -> Tensor:
        seeds = range(self.seed, self.seed + self.averaged)
        return torch.stack([by_size(self.model, self._through(points, s)) for s in seeds]).mean(0)

    def surrogate(self) -> "Defended":
        """The average over `draws` draws, none of which is this model's own."""
        averaged = self.draws if self.defense.random else 1
        return Defended(self.model, self.defense, self.seed + 1, self.draws, averaged)

    def _through(self, points: Tensor, seed: int) -> Clouds:
        clouds = self.defense(points, seed)
        if isinstance(clouds, Tensor):
            return _attached(clouds, points)
        pairs = zip(clouds, points, strict=True)
        return [_attached(torch.as_tensor(c).to(points)[None], p[None])[0] for c, p in pairs]


def _attached(clouds: Tensor, points: Tensor) -> Tensor:
    if clouds.requires_grad or not points.requires_grad:
        return clouds
    return clouds + kernels.gather(points - points.detach(), kernels.nearest(clouds, points))


def _named(name: str, weights: PathLike | None, settings: Options) -> Defense:
    method = find("defense", DEFENSES, name)
    return Defense.of(method, method.options(settings), weights)


def defend(
    points: Any, method: str, seed: int = 0, *, weights: PathLike | None = None, **settings: Any
) -> list[Tensor]:
    """The clouds after a defense on the input; they may differ in size.

    `settings` are the method's options. DUP-Net and IF-Defense need their trained `weights`.
    """
    defense, clouds = _named(method, weights, settings), as_clouds(points)
    size = batch_size(clouds.shape[1], clouds.device)
    with torch.no_grad(), reduced_precision(False):
        parts = in_batches(lambda rows: defense(clouds[rows], seed), len(clouds), size)
        return [cloud for part in parts for cloud in part]


def defended(
    model: nn.Module,
    method: str,
    seed: int = 0,
    *,
    draws: int = 4,
    weights: PathLike | None = None,
    **settings: Any,
) -> Defended:
    """`model` behind a defense. Attacking it is adaptive, averaged over `draws` if it is random."""
    if draws < 1:
        raise InputError(f"draws={draws} must be positive")
    return Defended(model, _named(method, weights, settings), seed, draws)
