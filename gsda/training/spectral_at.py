"""Spectral adversarial training, our addition: train against a few steps of a spectral attack."""

import math

import torch
from torch import Tensor

from gsda.attacks.goal import Goal
from gsda.geometry.clouds import PAPER_POINTS
from gsda.geometry.distances import unit
from gsda.models.layers import evaluating
from gsda.spectral import laplacian
from gsda.training.victims import Batch


def half_attacked(batch: Batch, *, steps: int, epsilon: float, k: int, targeted: bool) -> Tensor:
    """Half the clouds, each moved by up to `epsilon` in l2 (at 1,024 points) to a wrong class.

    That class is drawn at random if `targeted`. A cloud stops once its label is less likely than
    not, since examples from far past the boundary cost clean accuracy (Zhang et al., ICML 2020).

    Each step's gradient passes through the graph filter 1 + lambda / k, which weighs high
    frequencies about twice as much as the lowest, as the spectral attacks do. Being a polynomial
    in the Laplacian, it needs no eigenvectors.
    """
    half = len(batch.points) // 2
    # An augmentation would blunt the attack, so it comes first. It may pile points up, so the
    # graph is that of the shape as given.
    shown, matrix = batch.augment(batch.points), laplacian(batch.points[:half], k)
    points, labels = shown[:half], batch.labels[:half]
    others = (labels + torch.randint_like(labels, 1, batch.classes)) % batch.classes
    goal = Goal(labels, others if targeted else None)
    length = epsilon * math.sqrt(points.shape[1] / PAPER_POINTS) / steps
    with evaluating(batch.model):
        for _ in range(steps):
            points = points.detach().requires_grad_()
            logits = batch.model(points)
            (gradient,) = torch.autograd.grad(goal.log_odds(logits).sum(), points)
            going = (Goal(labels).log_odds(logits.detach()) < 0)[:, None, None]
            points = points + going * length * unit(gradient + matrix @ gradient / k)
    return torch.cat([points.detach(), shown[half:]])
