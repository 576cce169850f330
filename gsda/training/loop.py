"""The one training loop. It resumes after its last finished epoch, to the same result."""

from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from gsda.models.inference import replayable
from gsda.models.layers import fused
from gsda.models.store import read_tensors, write_tensors
from gsda.runtime.batches import reduced_precision
from gsda.runtime.progress import log, progress
from gsda.runtime.replay import Replayed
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
    replay = replayable(model, device)
    optimiser = _optimiser(model, recipe, replay)
    history = _restore(state, model, optimiser) if state and state.exists() else []
    batch = min(recipe.batch, samples)
    steps, pieces = samples // batch, 1
    rows, settings = torch.zeros(batch, dtype=torch.long, device=device), optimiser.param_groups[0]
    totals: dict[str, Tensor] = defaultdict(lambda: torch.zeros((), device=device))

    def backward() -> list[dict[str, Tensor]]:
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

    def step() -> None:
        for report in backward():
            for key, value in report.items():
                totals[key].add_(value, alpha=1 / pieces)
        if recipe.clip:
            nn.utils.clip_grad_norm_(model.parameters(), recipe.clip)
        optimiser.step()

    run = Replayed(step) if replay else step
    bar = progress(None, label, total=recipe.epochs * steps, initial=len(history) * steps)
    with bar, fused(model), reduced_precision(True):
        for epoch in range(len(history), recipe.epochs):
            model.train()
            torch.manual_seed(seed * 100_003 + epoch)
            for done, chosen in enumerate(torch.randperm(samples).to(device).split(batch)[:steps]):
                rate = recipe.rate(epoch + (done + 0.5) / steps)
                settings["lr"] = settings["lr"].fill_(rate) if replay else rate
                rows.copy_(chosen)
                run()
                bar.update()
            history.append({key: total.item() / steps for key, total in totals.items()})
            for total in totals.values():
                total.zero_()
            if state:
                _save(state, model, optimiser, history)
    model.eval()
    return history


def _optimiser(model: nn.Module, recipe: Recipe, replay: bool) -> torch.optim.Optimizer:
    """A recorded step reads its learning rate from the GPU's memory."""
    rate = torch.tensor(recipe.lr, device=next(model.parameters()).device) if replay else recipe.lr
    shared: dict[str, Any] = {"lr": rate, "weight_decay": recipe.weight_decay}
    if recipe.optimiser == "sgd":
        return torch.optim.SGD(model.parameters(), momentum=0.9, fused=replay, **shared)
    shared["decoupled_weight_decay"] = recipe.optimiser == "adamw"
    return torch.optim.Adam(model.parameters(), fused=True, capturable=replay, **shared)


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
