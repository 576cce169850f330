"""The one training loop. It resumes after its last finished epoch, to the same result."""

from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor, nn

from gsda.models.inference import replayable
from gsda.models.layers import fused
from gsda.models.store import read_tensors, write_tensors
from gsda.runtime.batches import reduced_precision
from gsda.runtime.optimiser import Optimiser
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
    weights = list(model.parameters())
    device = weights[0].device
    replay = replayable(model, device)
    rate = torch.zeros((), device=device) if replay else 0.0
    optimiser = Optimiser(weights, rate, recipe.optimiser, recipe.weight_decay)
    history = _restore(state, model, optimiser) if state and state.exists() else []
    batch = min(recipe.batch, samples)
    steps, pieces = samples // batch, 1
    rows = torch.zeros(batch, dtype=torch.long, device=device)
    totals: dict[str, Tensor] = defaultdict(lambda: torch.zeros((), device=device))

    def accumulate(piece: Tensor) -> dict[str, Tensor]:
        """A function of its own, so that a failed pass's activations are freed before a retry."""
        report = batch_loss(piece)
        (report["loss"] / pieces).backward()
        return {key: value.detach() for key, value in report.items()}

    def backward() -> list[dict[str, Tensor]]:
        nonlocal pieces
        while True:
            model.zero_grad()
            try:
                return [accumulate(piece) for piece in rows.tensor_split(pieces)]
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
            nn.utils.clip_grad_norm_(weights, recipe.clip)
        optimiser.step([weight.grad for weight in weights])

    run = Replayed(step) if replay else step
    bar = progress(None, label, total=recipe.epochs * steps, initial=len(history) * steps)
    with bar, fused(model), reduced_precision(True):
        for epoch in range(len(history), recipe.epochs):
            model.train()
            torch.manual_seed(seed * 100_003 + epoch)
            for done, chosen in enumerate(torch.randperm(samples).to(device).split(batch)[:steps]):
                optimiser.set_rate(recipe.rate(epoch + (done + 0.5) / steps))
                rows.copy_(chosen)
                run()
                bar.update()
            history.append({key: total.item() / steps for key, total in totals.items()})
            for total in totals.values():
                total.zero_()
            if state:
                write_tensors(state, model.state_dict() | optimiser.state(), {"history": history})
    model.eval()
    return history


def _restore(path: Path, model: nn.Module, optimiser: Optimiser) -> History:
    tensors, header = read_tensors(path)
    model.load_state_dict({key: tensors[key] for key in model.state_dict()})
    for key, held in optimiser.state().items():
        held.copy_(tensors[key])
    log.info("resuming after epoch %d", len(header["history"]))
    return header["history"]
