"""What the defenses with a network of their own share: training, and the proof that it worked."""

import copy
import math
from typing import Any

import torch
from torch import Tensor, nn

from gsda.geometry.clouds import PAPER_POINTS
from gsda.geometry.distances import chamfer_hausdorff
from gsda.geometry.draws import Draws
from gsda.runtime.batches import mapped
from gsda.training.loop import History, fit
from gsda.training.recipes import Recipe

NOISE = 0.02  # of the clouds to be restored, at 1,024 points


class Restorer(nn.Module):
    """A network that rebuilds clouds. Calling it with `seed` and its options is the defense."""

    def __init__(self, points: int) -> None:
        super().__init__()
        self.points = points
        self.spacing = math.sqrt(PAPER_POINTS / points)  # lengths grow as clouds get sparser

    def loss(self, clouds: Tensor) -> Tensor:
        """The training loss on clean clouds whose points are in random order."""
        raise NotImplementedError

    def restore(self, points: Tensor, draws: Draws, **options: Any) -> Tensor:
        """The network's part of the defense, after outlier removal."""
        raise NotImplementedError


def train_restorer(
    network: Restorer,
    train: Tensor,
    test: Tensor,
    epochs: int,
    seed: int,
    options: dict[str, Any],
    **resuming: Any,
) -> tuple[History, dict[str, list[float]]]:
    """Train `network`. Returns its history and, for each test cloud, three held-out errors.

    Half of a test cloud is made noisy and restored, and its Chamfer distance to the unseen other
    half is set beside that of doing nothing and that of the untrained network.
    """
    untrained = copy.deepcopy(network).eval()

    def batch_loss(rows: Tensor) -> dict[str, Tensor]:
        order = torch.randperm(train.shape[1], device=train.device)
        return {"loss": network.loss(train[rows][:, order])}

    history = fit(network, batch_loss, len(train), Recipe(epochs, batch=16), seed, **resuming)
    seen, unseen = test.tensor_split(2, dim=1)
    noisy = seen + NOISE * network.spacing * Draws(seen, seed).normal(*seen.shape[1:])

    def restored(restorer: Restorer) -> Tensor:
        with torch.no_grad():
            return mapped(lambda part: restorer.restore(part, Draws(part, seed), **options), noisy)

    outcomes = {"nothing": noisy, "untrained": restored(untrained), "trained": restored(network)}
    return history, {k: chamfer_hausdorff(v, unseen)[0].tolist() for k, v in outcomes.items()}
