"""A step that a GPU would record is fit to replay. This needs no GPU: the operators are traced."""

from dataclasses import replace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import gsda
from gsda import kernels
from gsda.attacks import engine, runner
from gsda.kernels import portable
from gsda.settings.registry import ATTACKS, VICTIMS
from gsda.training import loop
from gsda.training.recipes import ORIGINAL, Recipe
from gsda.training.victims import train_victim
from tests.conftest import model_and_training

# These read a value on the host, or bring one from there.
WAITING = {"_local_scalar_dense", "nonzero", "masked_select", "equal", "bincount", "lift_fresh"}


class Trace(TorchDispatchMode):
    """Each operator with its constants, and the addresses of tensors from outside the step."""

    def __init__(self):
        super().__init__()
        self.calls, self.inside = [], {}

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        def described(value):
            if not torch.is_tensor(value):
                return value
            address = value.untyped_storage().data_ptr()
            return value.shape, address not in self.inside and address

        result = operator(*args, **kwargs or {})
        if operator.namespace == "aten":
            assert operator.overloadpacket.__name__ not in WAITING
            self.calls.append((operator, *map(described, tree_leaves((args, kwargs)))))
            if not operator.is_view and not operator._schema.is_mutable:
                made = filter(torch.is_tensor, tree_leaves(result))
                self.inside |= {t.untyped_storage().data_ptr(): t for t in made}
        return result


@pytest.fixture
def traces(monkeypatch):
    """A function that returns those of every step but the first, which may allocate."""
    found = []

    def traced(step):
        def run():
            with Trace() as trace:
                step()
            found.append(trace.calls)

        return run

    monkeypatch.setattr(kernels, "_backend", lambda tensor: portable)
    for module in (runner, loop):
        monkeypatch.setattr(module, "replayable", lambda model, device: True)
    for module in (engine, loop):
        monkeypatch.setattr(module, "Replayed", traced)
    return lambda: found[1:]


def assert_alike(traces):
    assert len(traces) > 1
    for trace in traces[1:]:
        assert trace == traces[0]


@pytest.mark.parametrize(
    ("method", "name"),
    [
        *((method, "pointnet") for method in ATTACKS if method not in ("drop", "fgsm")),
        *(("gsda++", name) for name in VICTIMS if name != "pointnet"),
    ],
)
def test_every_step_of_an_attack_does_the_same(traces, method, name):
    model = gsda.build_model(name, 5, width=0.125, points=64)
    budget = {"rounds": 2, "steps": 3} if "rounds" in ATTACKS[method].defaults else {"steps": 4}
    gsda.attack(model, torch.rand(2, 64, 3), [0, 1], method, [2, 3], **budget)
    assert_alike(traces())


@pytest.mark.parametrize("name", [*VICTIMS, "gvg", "spectral-at"])
def test_every_step_of_a_training_does_the_same(traces, name):
    model, show = model_and_training(name, classes=5, width=0.125, points=64)
    recipe = replace(ORIGINAL.get(name, Recipe(2)), epochs=2, batch=4)
    train_victim(model, torch.rand(8, 64, 3), torch.arange(8) % 5, recipe, 0, show=show)
    assert_alike(traces())
