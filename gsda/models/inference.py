"""Running any classifier: in evaluation mode, in float32, in batches."""

from collections.abc import Callable, Sequence
from itertools import chain

import torch
from torch import Tensor, nn

from gsda.models.layers import Victim, evaluating
from gsda.runtime.batches import batch_size, in_batches, reduced_precision

Clouds = Tensor | Sequence[Tensor]  # a batch, or clouds (N, 3) that may differ in size


def device_of(model: nn.Module, otherwise: Tensor) -> torch.device:
    return next(chain(model.parameters(), model.buffers()), otherwise).device


def replayable(model: nn.Module, device: torch.device) -> bool:
    """Whether its passes may be recorded as a CUDA graph; a user's may wait for the device."""
    return device.type == "cuda" and isinstance(model, Victim)


def by_size(function: Callable[[Tensor], Tensor], clouds: Clouds) -> Tensor:
    """`function` of each cloud. Equal sizes share a batch; padding would change the answer."""
    if isinstance(clouds, Tensor):
        return function(clouds)
    groups: dict[int, list[int]] = {}
    for row, cloud in enumerate(clouds):
        groups.setdefault(len(cloud), []).append(row)
    results = torch.cat(
        [function(torch.stack([clouds[r] for r in rows])) for rows in groups.values()]
    )
    return results[torch.tensor(list(chain(*groups.values()))).argsort()]


def logits_of(model: nn.Module, clouds: Tensor) -> Tensor:
    """The logits of `clouds`, computed on the model's device and returned on theirs."""
    device = device_of(model, clouds)
    size = batch_size(clouds.shape[1], device)
    with evaluating(model), torch.no_grad(), reduced_precision(False):
        parts = in_batches(lambda rows: model(clouds[rows].to(device)), len(clouds), size)
        return torch.cat(list(parts)).to(clouds.device)
