"""From any model and clouds to judged adversarial clouds: checks, batches and the last word."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gsda.attacks.engine import Problem
from gsda.attacks.goal import Goal
from gsda.geometry.clouds import as_clouds
from gsda.geometry.draws import Draws
from gsda.models.inference import device_of, logits_of, replayable
from gsda.models.layers import evaluating, frozen
from gsda.runtime.batches import attack_batch_size, in_batches, reduced_precision
from gsda.runtime.progress import progress
from gsda.settings.errors import InputError
from gsda.settings.registry import Method, Options, find_attack


@dataclass(frozen=True)
class Result:
    points: Tensor  # the best successful cloud, or the last one tried
    success: Tensor  # from a fresh float32 pass of the model as given
    predicted: Tensor


def attack(
    model: nn.Module,
    points: Any,
    labels: Any,
    method: str = "gsda++",
    targets: Any = None,
    seed: int = 0,
    *,
    batch: int | None = None,
    **settings: Any,
) -> Result:
    """Attack `model`, any Module from clouds to logits; untargeted without `targets`.

    `settings` are the method's options, and `batch` the number of clouds at once on a CPU. The
    work runs on the model's device and comes back on that of `points`.
    """
    chosen = find_attack(method, targets is not None)
    options, clouds = chosen.options(settings), as_clouds(points)
    if batch is not None and batch < 1:
        raise InputError(f"batch={batch} must be positive")
    goal = checked_goal(model, clouds, labels, targets)
    found = torch.cat(list(attack_batches(model, clouds, goal, chosen, options, seed, batch)))
    predicted = logits_of(model, found).argmax(1)
    success = goal.met(predicted)
    if np.ndim(points) == 2:
        return Result(found[0], success[0], predicted[0])
    return Result(found, success, predicted)


def _attacked(model: nn.Module) -> nn.Module:
    """A random model lends a stand-in with other draws, so that its own are fresh at judgement."""
    return getattr(model, "surrogate", lambda: model)()


def checked_goal(model: nn.Module, clouds: Tensor, labels: Any, targets: Any) -> Goal:
    """The goal, once the model has proved fit to attack and the classes are in its range."""
    classes = check_model(_attacked(model), clouds[:2])
    labels = _as_classes("labels", labels, clouds, classes)
    if targets is None:
        return Goal(labels)
    targets = _as_classes("targets", targets, clouds, classes)
    if (same := (targets == labels).nonzero()).numel():
        raise InputError(f"targets: the target of cloud {int(same[0])} equals its label")
    return Goal(labels, targets)


def attack_batches(
    model: nn.Module,
    clouds: Tensor,
    goal: Goal,
    method: Method,
    options: Options,
    seed: int,
    cpu_batch: int | None = None,
    *,
    start: int = 0,
    label: str = "",
) -> Iterator[Tensor]:
    """The adversarial clouds from `start` on, batch by batch."""
    run, options, device = method.load(), dict(options), device_of(model, clouds)
    margin = options.pop("margin", 0.0)
    plain = _attacked(model)
    fast, replay = frozen(plain), replayable(plain, device)

    def work(rows: slice) -> Tensor:
        points = clouds[rows].to(device)
        aim = goal.part(rows, device, margin)
        problem = Problem(
            points,
            aim,
            fast,
            plain,
            Draws(points, seed),
            replay,
            tick=lambda share: bar.update(share * len(points)),
        )
        with evaluating(plain), torch.enable_grad(), reduced_precision(True):
            found = run(problem, **options)
        found = as_clouds(found, f"the result of {method.label}", fewest=1)
        if len(found) != len(points):
            raise InputError(f"{method.label} returned {len(found)} clouds for {len(points)}")
        return found.to(clouds.device)

    total = len(clouds) - start + 1e-6  # the shares may add up to a hair more
    with progress(None, label or method.label, total=total, unit_scale=True, unit="cloud") as bar:
        size = attack_batch_size(plain, clouds.shape[1], device, cpu_batch)
        if device.type == "cuda" or not cpu_batch:  # a shape's targets share a batch and a basis
            repeats = int((clouds[:size] == clouds[0]).flatten(1).all(1).sum())
            size -= size % repeats
        yield from in_batches(work, len(clouds), size, start)


def check_model(model: nn.Module, clouds: Tensor) -> int:
    """The number of classes, unless gradient attacks on `model` would mean nothing."""
    if not isinstance(model, nn.Module):
        raise InputError(f"model must be a torch.nn.Module, not {type(model).__name__}")
    points = clouds.to(device_of(model, clouds)).clone().requires_grad_()
    with evaluating(model), torch.enable_grad():
        try:
            logits = model(points)
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:
            reason = str(error).splitlines()[0]
            raise InputError(
                f"model fails on float32 clouds {tuple(points.shape)}: {reason}"
            ) from error
        if not isinstance(logits, Tensor) or logits.shape[:-1] != points.shape[:1]:
            raise InputError("model must return one tensor of logits, of shape (batch, classes)")
        if not logits.isfinite().all():
            raise InputError("model returns NaN or infinite logits")
        if (logits >= 0).all() and (logits.sum(1) - 1).abs().max() < 1e-4:
            raise InputError("model returns probabilities, whose gradients vanish; return logits")
        gradient = None
        if logits.requires_grad:
            contrast = (logits[:, 0] - logits.amin(1) + logits.amax(1)).sum()
            (gradient,) = torch.autograd.grad(contrast, points, allow_unused=True)
    if gradient is None or not gradient.any():
        raise InputError("model has no gradient with respect to the points, so attacks would fail")
    return logits.shape[1]


def _as_classes(name: str, given: Any, clouds: Tensor, classes: int) -> Tensor:
    values = np.asarray(given.cpu() if isinstance(given, Tensor) else given).reshape(-1)
    if values.dtype.kind not in "iu" or len(values) != len(clouds):
        raise InputError(f"{name} must be {len(clouds)} integers, one a cloud")
    if (wrong := values[(values < 0) | (values >= classes)]).size:
        raise InputError(f"{name}: {wrong[0]} is out of range for a model of {classes} classes")
    return torch.from_numpy(values.astype(np.int64)).to(clouds.device)
