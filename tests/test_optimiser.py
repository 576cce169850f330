"""Our optimiser against torch's classes."""

import copy
from functools import partial

import pytest
import torch
from torch import nn

from gsda.runtime.optimiser import Optimiser

CLASSES = {
    "adam": torch.optim.Adam,
    "adamw": torch.optim.AdamW,
    "sgd": partial(torch.optim.SGD, momentum=0.9),
}


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("recorded", [False, True])
@pytest.mark.parametrize("name", CLASSES)
def test_steps_are_those_of_torch(name, recorded, device):
    ours = nn.ModuleList([nn.Linear(5, 3), nn.Linear(2, 2)]).to(device)  # the second is never used
    theirs, weights = copy.deepcopy(ours), list(ours.parameters())
    optimiser = Optimiser(weights, torch.zeros((), device=device) if recorded else 0.0, name, 0.1)
    reference = CLASSES[name](theirs.parameters(), weight_decay=0.1)
    for rate in (0.1, 0.3, 0.02):
        rows = torch.randn(7, 5, device=device)
        for model in (ours, theirs):
            model.zero_grad()
            model[0](rows).sin().sum().backward()
        optimiser.set_rate(rate)
        reference.param_groups[0]["lr"] = rate
        optimiser.step([weight.grad for weight in weights])
        reference.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
