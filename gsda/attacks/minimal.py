"""GSDA-min, our addition: the least distortion in one pass, with nothing to tune per model.

The change is held inside an l2 ball that shrinks while the attack succeeds and grows while it
fails, as in DDN (Rony et al., CVPR 2019). Steps are normalised and in proportion to that radius,
so neither the scale of the logits nor the difficulty of the shape matters.
"""

import torch
from torch import Tensor

from gsda import kernels
from gsda.attacks.engine import Best, Problem, masked_copy
from gsda.geometry.clouds import PAPER_POINTS
from gsda.geometry.distances import gaps, l2, unit, within
from gsda.spectral import Basis

_STRETCHES = 12  # each ends with a pass of the plain model
_RATE = 0.2, 0.007  # the step over the radius, first and last
_SHRINK = 0.06, 0.02  # the radius's relative loss on a success, first and last
# Its gain on a failure, over that loss. Sampling and neighbour search make the logits jump, so it
# pays to stay in a ball so small that only one step in a dozen succeeds.
_REGROWTH = 0.08
_SEEKING_RATE, _SEEKING_GROWTH = 0.1, 1.05  # until the first success
_SHARPNESS = 5.0, 20.0  # the factor on the logits, before the first success and after
_DRAG = 0.8  # the most that Chamfer takes of a step; near 1 it stalls the attack
# A hard target needs a few long moves, and without them takes more of every distance. So past
# this radius the price of peaks falls with its cube, down to this share, while the low band counts
# up to twice: points that move with their neighbours make fewer outliers.
_HARD, _CHEAPEST = 0.7, 0.1


def gsda_min(
    problem: Problem,
    *,
    steps: int,
    k: int,
    keep: int | None,
    low_band: float,
    chamfer: float,
    hausdorff: float,
) -> Tensor:
    """The options weigh the low band, the Chamfer sum and the largest gap against l2, squared."""
    clean, goal = problem.points, problem.goal
    density = clean.shape[1] / PAPER_POINTS
    basis = Basis.of(clean, k)
    low = basis.band("low", keep)
    best, current = Best(clean), Best(clean)
    # `pull` gathers the gradients; `change` is what is left of it once its peaks are clipped.
    pull = 1e-4 * problem.draws.normal(*clean.shape[1:])
    change, done = pull.clone(), clean.new_zeros(())
    radius = torch.full_like(clean[:, :1, :1], 0.05)
    seeking = torch.ones_like(radius, dtype=torch.bool)
    haste = max(1.0, 200 / steps)  # a short run cannot spend 60 steps on growing
    growth = _SEEKING_GROWTH**haste

    def step() -> None:
        points = (clean + change).requires_grad_()
        logits, nearest = problem.model(points), kernels.nearest(points, clean)
        outward = gaps(points, clean, nearest)
        both_ways = outward.sum(1) + gaps(clean, points).sum(1)
        odds = goal.log_odds(logits * torch.where(seeking[:, 0], *_SHARPNESS))
        (towards_goal,) = torch.autograd.grad(odds.sum(), points)
        (off_cloud,) = torch.autograd.grad(both_ways.sum() / 4, points)
        with torch.no_grad():
            size, reached = l2(change), goal.reached(logits)
            largest = hausdorff * density * outward.amax(1)
            current.offer(points, size**2 + chamfer * both_ways + largest, reached)

            done.add_(1 / steps)
            rate, shrink = (first * (last / first) ** done for first, last in (_RATE, _SHRINK))
            size, reached = size[:, None, None], reached[:, None, None]
            seeking.logical_and_(~reached)
            # Strides follow the radius, which therefore grows at first even if the change lags.
            least = (0.05 * growth ** (done * steps)).clamp(max=density**0.5)
            grown = (size.maximum(least) * growth).where(seeking, radius * (1 + _REGROWTH * shrink))
            radius.copy_((radius.minimum(size) * (1 - shrink)).where(reached, grown))

            # Long strides add noise, which sampling and neighbour search amplify. They are for an
            # attack that half of the steps have left stuck.
            reach = radius.minimum(density**0.5 * torch.where(done > 0.5, 4.0, 1.0))
            stride = (_SEEKING_RATE * haste * reach).where(seeking, rate * radius)
            strictness = ((_HARD / radius) ** 3).clamp(_CHEAPEST, 1)
            extra = low * ((2 - strictness) / (1 + low_band) - 1)
            direction = unit(towards_goal + basis.igft(extra * basis.gft(towards_goal)))
            pull.add_(stride * (direction - ~seeking * within(chamfer * off_cloud / radius, _DRAG)))
            along = kernels.gather(clean, nearest) - clean  # a move along the surface is no peak
            clipped = along + _clipped(pull - along, hausdorff * density * strictness)
            factor = radius / l2(clipped)[:, None, None].maximum(radius)
            change.copy_(clipped * factor)
            pull.mul_(factor)

    repeat = problem.repeater(step)
    for stretch, part in enumerate(torch.arange(steps).tensor_split(min(_STRETCHES, steps))):
        repeat(len(part), len(part) / steps)
        best.adopt(current, problem)
        if 3 * stretch >= _STRETCHES:  # go on from the best so far
            masked_copy(change, best.found, best.points - clean)
            masked_copy(radius, best.found, l2(change)[:, None, None])
    return best.result(clean + change)


def _clipped(moves: Tensor, weight: Tensor) -> Tensor:
    """The nearest displacement under a penalty of `weight` times its longest move squared.

    All moves are cut to the one length c at which what is cut off adds up to `weight` times c.
    """
    lengths = moves.norm(dim=2, keepdim=True)
    cap = torch.zeros_like(lengths[:, :1])
    for _ in range(5):
        over = lengths >= cap
        cap = (lengths * over).sum(1, keepdim=True) / (weight + over.sum(1, keepdim=True))
    return moves * (cap / lengths.maximum(cap).clamp(min=1e-20))
