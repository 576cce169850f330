"""What differs on a GPU besides the kernels: recorded steps and reduced precision."""

import copy
from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close

import gsda
from gsda.attacks.goal import Goal
from gsda.models.layers import frozen
from gsda.runtime.batches import reduced_precision
from gsda.settings.registry import VICTIMS
from gsda.training import loop
from gsda.training.recipes import ORIGINAL, Recipe
from gsda.training.victims import train_victim
from tests.conftest import model_and_training

pytestmark = pytest.mark.gpu
SIZES = {"classes": 10, "width": 0.25, "points": 96}


@pytest.fixture
def train(shapes):
    return [torch.from_numpy(x).cuda() for x in (shapes.train.points, shapes.train.labels)]


@pytest.mark.parametrize("name", [*VICTIMS, "gvg", "spectral-at"])
def test_each_victim_learns_and_its_fused_copy_agrees(train, name):
    model, show = model_and_training(name, **SIZES)
    history = train_victim(model.cuda(), *train, Recipe(5), 0, show=show)
    assert history[-1]["loss"] < 0.6 * history[0]["loss"]

    points = train[0][:64].requires_grad_()
    exact = model(points)
    (wanted,) = torch.autograd.grad(exact[:, 0].sum(), points)
    with reduced_precision(True):
        logits = frozen(model)(points)
        (found,) = torch.autograd.grad(logits[:, 0].sum(), points)
    assert (logits - exact).abs().median() < 0.01
    assert torch.cosine_similarity(found.flatten(1), wanted.flatten(1)).median() > 0.95


@pytest.mark.parametrize("recipe", [Recipe(3), replace(ORIGINAL["pointmlp"], epochs=3)])
def test_a_recorded_step_trains_as_an_eager_one(train, recipe, monkeypatch):
    """Each replay must see new rows, new random numbers and the schedule's rate."""
    model = gsda.build_model("pointnet", **SIZES).cuda()
    recipe, twin = replace(recipe, lr=recipe.lr / 20, final_lr=0), copy.deepcopy(model)
    recorded = train_victim(model, *train, recipe, 0)
    monkeypatch.setattr(loop, "Replayed", lambda step: step)
    eager = train_victim(twin, *train, recipe, 0)
    assert_close([e["loss"] for e in recorded], [e["loss"] for e in eager], atol=0.1, rtol=0)


def test_lowpass_matches_the_cpu(train):
    points = train[0][:64]
    assert_close(gsda.lowpass(points).cpu(), gsda.lowpass(points.cpu()), atol=2e-4, rtol=0)


@pytest.mark.parametrize("name", ["srs", "sor", "lowpass"])
def test_each_plain_defense_can_be_attacked_through(victim, known, name):
    model, (clean, labels) = gsda.defended(copy.deepcopy(victim).cuda(), name), known
    points, goal = gsda.attack(model, clean, labels, "pgd").points, Goal(labels)
    assert goal.lead(victim(points)).mean() > goal.lead(victim(clean)).mean()
