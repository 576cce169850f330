"""PointGuard (Liu, Jia and Gong, CVPR 2021): a certified vote over small random subsets."""

import copy
from math import comb

import numpy as np
import torch.nn.functional as F
from torch import Tensor, nn

from gsda import kernels
from gsda.geometry.draws import Draws
from gsda.settings.errors import InputError

_VIEWS = 8  # subsets of each cloud in a training step
_AT_ONCE = 64  # subsets of each cloud in one pass


class PointGuard(nn.Module):
    """Logits are the logarithms of the vote counts; gradients are those of the soft vote."""

    def __init__(self, base: nn.Module, *, subset: int, votes: int, seed: int = 0) -> None:
        super().__init__()
        self.base, self.subset, self.votes, self.seed = base, subset, votes, seed

    def _views(self, points: Tensor, draws: Draws, count: int) -> Tensor:
        """`count` subsets of each cloud, (count * B, subset, 3)."""
        if self.subset > points.shape[1]:
            raise InputError(
                f"subset={self.subset} exceeds the {points.shape[1]} points of a cloud"
            )
        index = draws.uniform(count, points.shape[1]).topk(self.subset).indices
        return kernels.gather(points, index).transpose(0, 1).flatten(0, 1)

    def counts(self, points: Tensor) -> Tensor:
        draws, total = Draws(points, self.seed), points.new_zeros(())
        for done in range(0, self.votes, _AT_ONCE):
            count = min(_AT_ONCE, self.votes - done)
            soft = self.base(self._views(points, draws, count)).softmax(1)
            hard = F.one_hot(soft.argmax(1), soft.shape[1])
            total = total + (hard + (soft - soft.detach())).unflatten(0, (count, -1)).sum(0)
        return total

    def forward(self, points: Tensor) -> Tensor:
        return (self.counts(points) + 0.5).log()

    def training_pass(self, points: Tensor) -> tuple[Tensor, Tensor | float]:
        return self.base(self._views(points, Draws(points, 0), _VIEWS)), 0.0

    def surrogate(self) -> "PointGuard":
        """What an attacker may query: fewer votes, from other draws."""
        other = copy.copy(self)
        other.votes, other.seed = min(self.votes, _AT_ONCE), self.seed + 1
        return other


def vote_gap(counts: np.ndarray, alpha: float = 0.001) -> np.ndarray:
    """A lower bound, at level `alpha`, on the winner's lead in probability (Clopper-Pearson)."""
    from scipy.special import betaincinv

    votes, level = counts.sum(1), alpha / counts.shape[1]
    second, first = np.sort(counts, 1)[:, -2:].T
    low = betaincinv(first, votes - first + 1, level)
    return low - np.minimum(betaincinv(second + 1, votes - second, 1 - level), 1 - low)


def certified_size(gap: float, points: int, subset: int, change: str = "mixed") -> int:
    """How many points may be modified, added, deleted or `mixed` without changing the vote.

    -1 means that the vote abstains.
    """

    def safe(r: int) -> bool:
        sizes = {"modify": [0], "add": [r], "delete": [-r], "mixed": range(-r, r + 1)}[change]
        shared = (
            comb(points + d, subset) - 2 * comb(points + max(d, 0) - r, subset) for d in sizes
        )
        return max(shared) / comb(points, subset) + 1 < gap

    return next((r for r in range(points) if not safe(r)), points) - 1
