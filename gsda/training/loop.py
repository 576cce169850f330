"""The one training loop. It resumes after its last finished epoch, to the same result."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from gsda.models.layers import fused
from gsda.models.store import read_tensors, write_tensors
from gsda.runtime.batches import reduced_precision
from gsda.runtime.progress import log, progress
from gsda.training.recipes import Recipe

History = list[dict[str, float]]  # each epoch's mean of what the batches reported


def fit(
    model: nn.Module,
    batch_loss: Callable[[Tensor], dict[str, Tensor]],
    samples: int,
    recipe: Recipe,
    seed: int,
    *,
    state: Path | None = None,
    label: str = "training",
) -> History:
    """Minimise `batch_loss(rows)["loss"]` over shuffled rows. The last epoch's weights stay."""
    device = next(model.parameters()).device
    optimiser = _optimiser(model, recipe)
    history = _restore(state, model, optimiser) if state and state.exists() else []
    batch = min(recipe.batch, samples)
    steps, pieces = samples // batch, 1

    def backward(rows: Tensor) -> list[dict[str, Tensor]]:
        nonlocal pieces
        while True:
            optimiser.zero_grad()
            try:
                reports = []
                for piece in rows.tensor_split(pieces):
                    report = batch_loss(piece)
                    (report["loss"] / pieces).backward()
                    reports.append({key: value.detach() for key, value in report.items()})
                return reports
            except torch.OutOfMemoryError:
                pieces *= 2
                if 2 * pieces > batch:
                    raise
                log.warning("out of GPU memory; accumulating %d pieces a batch", pieces)

    bar = progress(None, label, total=recipe.epochs * steps, initial=len(history) * steps)
    with bar, fused(model), reduced_precision(True):
        for epoch in range(len(history), recipe.epochs):
            model.train()
            torch.manual_seed(seed * 100_003 + epoch)
            reports = []
            for step, rows in enumerate(torch.randperm(samples).to(device).split(batch)[:steps]):
                optimiser.param_groups[0]["lr"] = recipe.rate(epoch + (step + 0.5) / steps)
                reports += backward(rows)
                if recipe.clip:
                    nn.utils.clip_grad_norm_(model.parameters(), recipe.clip)
                optimiser.step()
                bar.update()
            history.append(
                {k: torch.stack([r[k] for r in reports]).mean().item() for k in reports[0]}
            )
            if state:
                _save(state, model, optimiser, history)
    model.eval()
    return history


def _optimiser(model: nn.Module, recipe: Recipe) -> torch.optim.Optimizer:
    shared: dict[str, Any] = {"lr": recipe.lr, "weight_decay": recipe.weight_decay}
    if recipe.optimiser == "sgd":
        return torch.optim.SGD(model.parameters(), momentum=0.9, **shared)
    decoupled = recipe.optimiser == "adamw"
    return torch.optim.Adam(
        model.parameters(), fused=True, decoupled_weight_decay=decoupled, **shared
    )


def _save(path: Path, model: nn.Module, optimiser: torch.optim.Optimizer, history: History) -> None:
    moments = optimiser.state_dict()["state"]
    tensors = {f"{i}/{key}": value for i, held in moments.items() for key, value in held.items()}
    write_tensors(path, model.state_dict() | tensors, {"history": history})


def _restore(path: Path, model: nn.Module, optimiser: torch.optim.Optimizer) -> History:
    tensors, header = read_tensors(path)
    model.load_state_dict({key: tensors.pop(key) for key in model.state_dict()})
    saved = optimiser.state_dict()
    for name, value in tensors.items():
        index, key = name.split("/")
        saved["state"].setdefault(int(index), {})[key] = value
    optimiser.load_state_dict(saved)
    log.info("resuming after epoch %d", len(header["history"]))
    return header["history"]
