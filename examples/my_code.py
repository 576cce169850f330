"""A model, an attack and a defense of your own. my_study.yaml puts them in every table."""

import torch
from torch import nn


def build(classes):
    """Logits from clouds of shape (batch, 3, points), so the config says channels_first."""
    return nn.Sequential(
        nn.Conv1d(3, 32, 1),
        nn.ReLU(),
        nn.Conv1d(32, 128, 1),
        nn.AdaptiveMaxPool1d(1),
        nn.Flatten(),
        nn.BatchNorm1d(128),
        nn.Linear(128, classes),
    )


def sign_steps(model, points, labels, targets, *, steps=20, size=0.004):
    """Steps along the gradient's sign. `targets` is None when the attack is untargeted."""
    for _ in range(steps):
        points = points.detach().requires_grad_()
        loss = nn.functional.cross_entropy(model(points), labels if targets is None else targets)
        (gradient,) = torch.autograd.grad(loss if targets is None else -loss, points)
        points = points + size * gradient.sign()
    return points


def snap(points, *, cell=0.05):
    """Snaps points to a grid. Rounding has no useful gradient, so it is cut off here."""
    return (points.detach() / cell).round() * cell
