"""The batched search that the attacks share.

All state lives in tensors and is updated in place by masks. A step therefore has no loop over
samples and never waits for the device, and on CUDA it is recorded once and replayed.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from gsda.attacks.goal import Goal
from gsda.geometry.draws import Draws
from gsda.models.inference import logits_of
from gsda.runtime.optimiser import Optimiser
from gsda.runtime.replay import Replayed


class Trial(NamedTuple):
    """One iterate. The search minimises loss + beta1 * distance and ranks by distance."""

    points: Tensor
    loss: Tensor
    distance: Tensor
    reached: Tensor


@dataclass(frozen=True)
class Problem:
    """A batch of clouds to attack."""

    points: Tensor
    goal: Goal
    model: nn.Module  # the fast one
    plain: nn.Module  # the same function in float32, which has the last word
    draws: Draws
    replay: bool = False  # whether a step may be recorded as a CUDA graph
    tick: Callable[[float], object] = lambda share: None  # told each share of the work done

    def trial(
        self, points: Tensor, distance: Tensor, *, penalty: Tensor | float = 0, hinge: bool = False
    ) -> Trial:
        """Classify `points` once, for both the loss and success."""
        logits = self.model(points)
        loss = self.goal.hinge(logits) if hinge else self.goal.cross_entropy(logits)
        return Trial(points, loss + penalty, distance, self.goal.reached(logits))

    def gradient(self, points: Tensor, loss: Callable[[Tensor], Tensor]) -> Tensor:
        """The gradient at `points` of a `loss` of the logits."""
        points = points.detach().requires_grad_()
        return torch.autograd.grad(loss(self.model(points)).sum(), points)[0]

    def repeater(self, step: Callable[[], None]) -> Callable[..., None]:
        """A function that runs `step`, which works in place, so many times as a share of all."""
        run = Replayed(step) if self.replay else step

        def repeat(times: int, share: float = 1.0) -> None:
            for _ in range(times):
                run()
                self.tick(share / times)

        return repeat


def masked_copy(target: Tensor, mask: Tensor, source: Tensor) -> None:
    """Overwrite the clouds of `target` that `mask` picks."""
    torch.where(mask.view(-1, *[1] * (target.ndim - 1)), source.detach(), target, out=target)


class Best:
    """The successful iterate of least distance, for each attack."""

    def __init__(self, like: Tensor) -> None:
        self.points = like.detach().clone()
        self.distance = torch.full_like(like[:, 0, 0], math.inf)

    @property
    def found(self) -> Tensor:
        return self.distance < math.inf

    def offer(self, points: Tensor, distance: Tensor, reached: Tensor) -> Tensor:
        better = reached & (distance < self.distance)
        masked_copy(self.points, better, points)
        masked_copy(self.distance, better, distance)
        return better

    def adopt(self, other: "Best", problem: Problem) -> tuple[Tensor, Tensor]:
        """Take over those finds of `other` that the plain model confirms, and empty it.

        Returns which were confirmed, and which of them were improvements.
        """
        lead = problem.goal.lead(logits_of(problem.plain, other.points))
        confirmed = other.found & (lead > -problem.goal.margin / 2)
        improved = self.offer(other.points, other.distance, confirmed)
        other.distance.fill_(math.inf)
        return confirmed, improved

    def result(self, otherwise: Tensor) -> Tensor:
        return self.points.where(self.found[:, None, None], otherwise.detach())


class Adam(Optimiser):
    """Adam on a summed per-cloud loss, from a copy of `start`."""

    def __init__(self, start: Sequence[Tensor], lr: float) -> None:
        super().__init__([x.detach().contiguous().clone().requires_grad_() for x in start], lr)

    @torch.no_grad()
    def restart(self, values: Sequence[Tensor]) -> None:
        """In place, so that a recorded step stays valid."""
        for x, value in zip(self.variables, values, strict=True):
            x.copy_(value)
        for held in self.state().values():
            held.zero_()

    def descend(self, loss: Tensor) -> None:
        self.step([g.contiguous() for g in torch.autograd.grad(loss.sum(), self.variables)])


def search(
    problem: Problem,
    start: Sequence[Tensor],
    trial: Callable[..., Trial],
    *,
    rounds: int,
    steps: int,
    lr: float,
    beta1: float = 0.0,
    beta1_max: float = math.inf,
    noise: float = 1e-3,
    project: Callable[..., object] | None = None,
) -> Tensor:
    """The best successful cloud of each attack, or its last iterate if it never succeeded.

    Each round runs Adam on the variables of `trial`, from `start` plus noise, calling `project`
    on them after each step. beta1 is doubled until a round fails and then bisected. Given
    `beta1_max` it is bisected at once, and only a new best counts as success, as in 3D-ADV.
    """
    cloud = trial(*start).points.detach()
    best, current, optimiser = Best(cloud), Best(cloud), Adam(start, lr)
    weight = torch.full_like(best.distance, beta1)
    lower, upper = torch.zeros_like(weight), torch.full_like(weight, beta1_max)

    def step() -> None:
        now = trial(*optimiser.variables)
        current.offer(now.points, now.distance, now.reached)
        optimiser.descend(now.loss + weight * now.distance)
        if project:
            with torch.no_grad():
                project(*optimiser.variables)

    repeat = problem.repeater(step)
    for _ in range(rounds):
        optimiser.restart([x + noise * problem.draws.normal(*x.shape[1:]) for x in start])
        repeat(steps, 1 / rounds)
        confirmed, improved = best.adopt(current, problem)
        won = confirmed if math.isinf(beta1_max) else improved
        lower, upper = weight.where(won, lower), upper.where(won, weight)
        weight.copy_((2 * weight).where(upper.isinf(), (lower + upper) / 2))
    return best.result(trial(*optimiser.variables).points)
