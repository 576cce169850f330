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


def half_attacked(batch: Batch, *, steps: int, epsilon: float, k: int) -> Tensor:
    """Half the clouds, each moved by up to `epsilon` in l2 (at 1,024 points) against its label.

    Each step's gradient passes through the graph filter 1 + lambda / k, which weighs high
    frequencies about twice as much as the lowest, as the spectral attacks do. Being a polynomial
    in the Laplacian, it needs no eigenvectors.
    """
    half = len(batch.points) // 2
    clean, goal = batch.points[:half], Goal(batch.labels[:half])
    matrix, points = laplacian(clean, k), clean
    length = epsilon * math.sqrt(clean.shape[1] / PAPER_POINTS) / steps
    with evaluating(batch.model):
        for _ in range(steps):
            points = points.detach().requires_grad_()
            (gradient,) = torch.autograd.grad(goal.log_odds(batch.model(points)).sum(), points)
            points = points + length * unit(gradient + matrix @ gradient / k)
    return torch.cat([points.detach(), batch.points[half:]])
