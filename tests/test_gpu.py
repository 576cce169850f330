"""What differs on a GPU besides the kernels: recorded steps and reduced precision."""

import copy
import subprocess
import sys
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


def fused_against_plain(model, points):
    """The logits' median difference, and the cosine between each cloud's two gradients."""

    def run(model, points):
        logits = model(points.requires_grad_())
        return logits.detach(), torch.autograd.grad(logits[:, 0].sum(), points)[0].flatten(1)

    exact, wanted = map(torch.cat, zip(*(run(model, x) for x in points.split(16)), strict=True))
    with reduced_precision(True):
        logits, found = run(frozen(model), points)
    return (logits - exact).abs().median(), torch.cosine_similarity(found, wanted, eps=1e-30)


@pytest.mark.parametrize("name", [*VICTIMS, "gvg", "spectral-at"])
def test_each_victim_learns_and_its_fused_copy_agrees(train, name):
    model, show = model_and_training(name, **SIZES)
    history = train_victim(model.cuda(), *train, Recipe(5), 0, show=show)
    assert history[-1]["loss"] < 0.6 * history[0]["loss"]

    miss, cosines = fused_against_plain(model, train[0][:64])
    assert miss < 0.01
    assert cosines.median() > 0.95


@pytest.mark.parametrize("name", ["pointnet", "pointnet++", "dgcnn"])
def test_full_size_gradients_agree_in_a_batch_that_fills_the_card(name):
    """Each width is compiled anew, and a miscompiled kernel can pass on a few dozen clouds."""
    torch.manual_seed(0)
    model = gsda.build_model(name).cuda().eval()
    miss, cosines = fused_against_plain(model, torch.rand(512, 1024, 3, device="cuda") - 0.5)
    assert miss < 0.01
    assert cosines.min() > 0.8


@pytest.mark.parametrize("recipe", [Recipe(3), replace(ORIGINAL["pointmlp"], epochs=3)])
def test_a_recorded_step_trains_as_an_eager_one(train, recipe, monkeypatch):
    """Each replay must see new rows, new random numbers and the schedule's rate."""
    model = gsda.build_model("pointnet", **SIZES).cuda()
    recipe, twin = replace(recipe, lr=recipe.lr / 20, final_lr=0), copy.deepcopy(model)
    recorded = train_victim(model, *train, recipe, 0)
    monkeypatch.setattr(loop, "Replayed", lambda step: step)
    eager = train_victim(twin, *train, recipe, 0)
    assert_close([e["loss"] for e in recorded], [e["loss"] for e in eager], atol=0.1, rtol=0)


def test_cards_can_still_be_hidden_once_torch_is_imported():
    """A job imports it while it waits for a card."""
    code = "import os, torch; os.environ['CUDA_VISIBLE_DEVICES'] = ''\n"
    code += "assert not torch.cuda.is_available()"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_lowpass_matches_the_cpu(train):
    points = train[0][:64]
    assert_close(gsda.lowpass(points).cpu(), gsda.lowpass(points.cpu()), atol=2e-4, rtol=0)


@pytest.mark.parametrize("name", ["srs", "sor", "lowpass"])
def test_each_plain_defense_can_be_attacked_through(victim, known, name):
    model, (clean, labels) = gsda.defended(copy.deepcopy(victim).cuda(), name), known
    points, goal = gsda.attack(model, clean, labels, "pgd").points, Goal(labels)
    assert goal.lead(victim(points)).mean() > goal.lead(victim(clean)).mean()
