"""Random numbers that belong to a cloud, whatever its batch, shard or device."""

import math

import torch
from torch import Tensor

_GOLDEN = 0x9E3779B97F4A7C15 - 2**64


def _mixed(x: Tensor) -> Tensor:
    """SplitMix64's finaliser. The masks make torch's signed shifts logical."""
    x = (x ^ (x >> 30 & 2**34 - 1)) * (0xBF58476D1CE4E5B9 - 2**64)
    x = (x ^ (x >> 27 & 2**37 - 1)) * (0x94D049BB133111EB - 2**64)
    return x ^ (x >> 31 & 2**33 - 1)


class Draws:
    """One counter-based stream for each cloud, keyed by its coordinates and the seed."""

    def __init__(self, points: Tensor, seed: int) -> None:
        bits = points.detach().float().flatten(1).contiguous().view(torch.int32).long()
        places = torch.arange(bits.shape[1], device=bits.device)
        self._keys = _mixed(_mixed(bits + places * _GOLDEN).sum(1, keepdim=True) + seed % 2**62)
        self._drawn = 0

    def uniform(self, *shape: int) -> Tensor:
        """(batch, *shape), between 0 and 1 exclusive."""
        start, self._drawn = self._drawn, self._drawn + math.prod(shape)
        counters = torch.arange(start, self._drawn, device=self._keys.device)
        bits = _mixed(self._keys + counters * _GOLDEN) >> 41 & 2**23 - 1
        return ((bits + 0.5) / 2**23).view(-1, *shape)

    def normal(self, *shape: int) -> Tensor:
        return torch.special.ndtri(self.uniform(*shape))

    def indices(self, size: int, count: int) -> Tensor:
        """(batch, count) of `range(size)` in random order, none repeated until all have come."""
        order = self.uniform(size).argsort(dim=1, stable=True)
        return order.repeat(1, math.ceil(count / size))[:, :count]
