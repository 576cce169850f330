import copy
import math

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import gsda
from gsda.attacks.goal import Goal
from gsda.geometry.distances import normals
from gsda.settings.registry import ATTACKS
from gsda.spectral import Basis


def short(method, steps=25):
    return {
        key: value
        for key, value in {"rounds": 2, "steps": steps}.items()
        if key in ATTACKS[method].defaults
    }


def within_budget(method, points, clean):
    size = clean.shape[1]
    sizes = {"3d-adv": 48, "3d-adv-cluster": 9, "3d-adv-object": 18, "drop": -19}
    assert points.shape[1] == size + sizes.get(method, 0)
    if method == "drop":
        return (torch.cdist(points.double(), clean.double()).amin(2) < 1e-6).all()
    change, bound = points[:, :size] - clean, ATTACKS[method].defaults.get("epsilon", 0) + 1e-4
    match method:
        case "gsda++":
            return change.flatten(1).norm(dim=1).max() <= bound
        case "gsda":
            basis = Basis.of(clean)
            return (basis.gft(change).abs() <= bound * basis.gft(clean).abs() + 1e-4).all()
        case "fgsm" | "pgd":
            return change.flatten(1).norm(dim=1).max() <= bound * math.sqrt(3 * size)
        case "si-adv":
            return change.abs().max() <= bound
        case "knn" | "aof":
            return change.norm(dim=2).max() <= bound
        case "normal":
            return (
                change.norm(dim=2).max() <= bound
                and change.cross(normals(clean, 20), dim=2).abs().max() < 1e-5
            )
    return method not in sizes or not change.any()


@pytest.mark.parametrize("targeted", [True, False])
@pytest.mark.parametrize("method", ATTACKS)
def test_the_contract(victim, known, method, targeted):
    (clean, labels), model = known, copy.deepcopy(victim).train()
    before, original = copy.deepcopy(model.state_dict()), clean.clone()
    goal = Goal(labels, (labels + 3) % 10 if targeted else None)
    result = gsda.attack(model, clean, labels, method, goal.targets, seed=1, **short(method))
    assert result.points.isfinite().all()
    assert within_budget(method, result.points, clean)
    assert_close(result.success, goal.met(victim(result.points).argmax(1)))
    assert goal.lead(victim(result.points)).mean() > goal.lead(victim(clean)).mean()
    assert all(part.training for part in model.modules())
    assert all(parameter.requires_grad for parameter in model.parameters())
    assert_close((model.state_dict(), clean), (before, original), atol=0, rtol=0)
    again = gsda.attack(model, clean, labels, method, goal.targets, seed=1, **short(method))
    assert torch.equal(again.points, result.points)


@pytest.mark.parametrize("method", ATTACKS)
def test_degenerate_clouds(victim, degenerate, method):
    result = gsda.attack(victim, degenerate, [0], method, [1], **short(method, 3))
    assert result.points.isfinite().all()


class Linear(nn.Module):
    """Class 1 begins at `distance` from `clean`, and all logits are negative."""

    def __init__(self, clean, distance):
        super().__init__()
        direction = torch.randn(clean.shape[1:])
        self.register_buffer("direction", direction / direction.norm())
        self.offset = (clean[0] * self.direction).sum() + distance

    def forward(self, points):
        lead = 20 * ((points * self.direction).sum((1, 2)) - self.offset)
        return torch.stack([0 * lead, lead], 1) - 50


@pytest.mark.parametrize("batch", [1, 3])
@pytest.mark.parametrize(
    ("method", "settings", "slack"),
    [
        ("gsda-min", {"hausdorff": 0, "chamfer": 0, "low_band": 0}, 1.02),
        ("gsda-min", {}, 1.25),
        ("3d-adv-perturb", {"rounds": 4, "steps": 100}, 1.1),
        ("gsda", {"rounds": 6, "steps": 100}, 1.25),
        ("gsda++", {"rounds": 8, "steps": 200, "beta2": 0, "hausdorff": 0}, 1.25),
    ],
)
def test_a_known_optimum_is_found(method, settings, slack, batch):
    clean = torch.rand(1, 64, 3).repeat(batch, 1, 1)
    result = gsda.attack(
        Linear(clean, 0.1), clean, [0] * batch, method, [1] * batch, margin=0.001, **settings
    )
    found = gsda.distances(result.points, clean)["l2"]
    assert result.success.all()
    assert ((found >= 0.1) & (found < 0.1 * slack)).all()


def test_gsda_min_succeeds_within_500_passes_and_distorts_less(victim, known):
    (clean, labels), passes = known, []
    black_box = nn.Sequential(nn.Identity())
    black_box.forward = lambda points: passes.append(1) or victim(points)
    ours = gsda.attack(black_box, clean, labels, "gsda-min", (labels + 3) % 10)
    theirs = gsda.attack(victim, clean, labels, "gsda", (labels + 3) % 10, rounds=1)
    assert ours.success.all()
    assert len(passes) <= 500
    both = theirs.success  # a failed attack's distortion says nothing
    assert (ours.points - clean)[both].norm() < (theirs.points - clean)[both].norm()


def test_a_heavy_chamfer_weight_does_not_stall_gsda_min(victim, known):
    clean, labels = known
    light, heavy = (
        gsda.distances(gsda.attack(victim, clean, labels, "gsda-min", chamfer=w).points, clean)
        for w in (0.3, 8)
    )
    assert heavy["chamfer"].mean() < 1.05 * light["chamfer"].mean()


def test_gsda_min_buys_a_hard_target_with_a_long_move():
    clean = torch.rand(1, 512, 3) * torch.tensor([1, 1, 0])
    lift = torch.tensor([1] + [1 / 64] * 511)  # one point's height counts far above the others'

    def share_of_first_point(distance):
        model = nn.Sequential(nn.Identity())
        model.forward = lambda points: (points[..., 2] @ lift - distance)[:, None] * torch.arange(2)
        result = gsda.attack(model, clean, [0], "gsda-min", [1], chamfer=0, margin=0.001)
        assert result.success.all()
        return (result.points - clean)[0, 0].norm() / (result.points - clean).norm()

    assert share_of_first_point(1) > 2 * share_of_first_point(0.1)


def test_gsda_min_lengthens_its_strides_for_a_far_target():
    clean = torch.rand(1, 64, 3)
    model = nn.Sequential(nn.Identity())
    # The whole cloud must rise by 9 in l2, where 100 of the first strides add up to 5.
    model.forward = lambda points: ((points - clean)[..., 2:].sum(1) / 8 - 9) * torch.arange(2)
    result = gsda.attack(model, clean, [0], "gsda-min", [1], steps=100)
    assert result.success.all()
    assert (result.points - clean).norm() < 9.5


def test_the_fused_path_attacks_as_the_plain_one_does(victim, known, monkeypatch):
    clean, labels = known
    fast = gsda.attack(victim, clean, labels, "geoa3", rounds=2, steps=100)
    monkeypatch.setattr("gsda.attacks.runner.frozen", lambda model: model)
    plain = gsda.attack(victim, clean, labels, "geoa3", rounds=2, steps=100)
    assert_close(fast.success, plain.success)
    assert_close((fast.points - clean).norm(), (plain.points - clean).norm(), rtol=0.1, atol=0)


def test_a_margin_is_kept(victim, known):
    clean, labels = known
    result = gsda.attack(victim, clean, labels, "gsda-min", margin=2, steps=150)
    assert Goal(labels).lead(victim(result.points)).min() > 1.99


def test_draws_do_not_depend_on_the_batch(victim, known):
    clean, labels = known
    together, alone = (gsda.attack(victim, clean, labels, "pgd", steps=1, batch=n) for n in (6, 1))
    assert_close(together.points, alone.points, atol=1e-3, rtol=0)
    assert (
        together.points - gsda.attack(victim, clean, labels, "pgd", steps=1, seed=1).points
    ).abs().max() > 0.05


def test_a_single_array_is_accepted(victim, known):
    clean, labels = known
    result = gsda.attack(victim, clean[0].double().numpy()[::-1], int(labels[0]), "fgsm")
    assert result.points.shape == (96, 3)


def test_running_out_of_memory_shrinks_the_batch(known):
    class Small(Linear):
        def forward(self, points):
            if len(points) > 2:
                raise torch.OutOfMemoryError
            return super().forward(points)

    clean = known[0][:1].repeat(6, 1, 1)
    assert gsda.attack(Small(clean, 0.1), clean, [0] * 6, "pgd").success.tolist() == [True] * 6


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"step": 5}, "'step'; did you mean 'steps'"),
        ({"steps": 0}, "steps=0"),
        ({"method": "gsda+"}, "unknown attack"),
        ({"labels": [0, 10]}, "10 is out of range"),
        ({"labels": [0]}, "one a cloud"),
        ({"targets": [1, 1]}, "cloud 1 equals its label"),
        ({"points": torch.zeros(2, 5, 3)}, "too few points"),
        ({"points": torch.full((2, 50, 3), torch.nan)}, "NaN"),
        ({"points": torch.rand(2, 10_001, 3)}, "limit of 10,000"),
    ],
)
def test_bad_arguments(victim, change, message):
    with pytest.raises(gsda.InputError, match=message):
        gsda.attack(victim, **{"points": torch.rand(2, 50, 3), "labels": [0, 1], **change})


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda model, x: model(x).softmax(1), "probabilities"),
        (lambda model, x: model(x.detach()), "no gradient"),
        (lambda model, x: model(x.round()), "no gradient"),
        (lambda model, x: model(x.mT), "fails on float32 clouds"),
        (lambda model, x: (model(x), None), "one tensor of logits"),
    ],
)
def test_unfit_models(victim, known, spoil, message):
    model = nn.Identity()
    model.forward = lambda points: spoil(victim, points)
    with pytest.raises(gsda.InputError, match=message):
        gsda.attack(model, *known)


@pytest.mark.gpu
@pytest.mark.parametrize("method", ATTACKS)
def test_a_gpu_makes_as_much_progress(victim, known, method):
    clean, labels = known
    models = victim, copy.deepcopy(victim).cuda()
    cpu, gpu = (gsda.attack(model, clean, labels, method, **short(method, 60)) for model in models)
    assert within_budget(method, gpu.points, clean) or method == "gsda"  # its basis is the GPU's
    assert gpu.success.sum() >= cpu.success.sum() - 1
