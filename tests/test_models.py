import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import gsda
from gsda import kernels
from gsda.kernels.constants import is_constant
from gsda.models.layers import Dense, Linear, frozen, fused
from gsda.models.store import write_tensors
from gsda.runtime.batches import reduced_precision
from gsda.settings.registry import DEFENSES, VICTIMS
from tests import public_models

NAMES = [f"class {i}" for i in range(40)]


def size(model):
    return sum(parameter.numel() for parameter in model.parameters())


@pytest.mark.parametrize(
    ("name", "options", "count"),
    [
        ("pointnet", {}, 3_471_473),
        ("pointnet", {"feature_transform": False}, 1_614_129),
        ("pointnet++", {}, 1_475_688),
        ("dgcnn", {}, 1_809_576),
        ("point-transformer", {}, 9_584_040),
        ("pointmlp", {}, 13_238_504),
        ("pointmlp", {"elite": True}, 716_232),
    ],
)
def test_parameter_counts(name, options, count):
    assert size(gsda.build_model(name, **options)) == count


def test_parameter_counts_of_the_defenses():
    assert [size(DEFENSES[name].load()()) for name in ("dup-net", "if-defense")] == [
        814_307,
        1_978_209,
    ]


@pytest.fixture(params=VICTIMS)
def model(request):
    """With scales of both signs and statistics far from the initial ones."""
    model = gsda.build_model(request.param, 5, width=0.125, points=128)
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm1d):
            layer.weight.data.normal_()
            layer.bias.data.normal_()
            layer.running_mean.normal_(0, 0.2)
            layer.running_var.uniform_(0.5, 2)
    return model


def test_frozen_gives_the_plain_logits_and_gradients(model):
    points = (torch.rand(2, 100, 3) - 0.5).requires_grad_()
    fast, plain = frozen(model)(points), model.eval()(points)
    assert_close(fast, plain, atol=1e-4, rtol=1e-4)
    ours, theirs = (torch.autograd.grad(logits[:, 0].sum(), points)[0] for logits in (fast, plain))
    assert (ours - theirs).norm() < 0.01 * theirs.norm()
    assert_close(model(points[1:]), plain[1:], atol=1e-5, rtol=1e-4)


def test_only_the_frozen_copy_keeps_its_weights_packed(model):
    layers = [layer for layer in frozen(model).modules() if isinstance(layer, Dense | Linear)]
    assert {is_constant(weight) for layer in layers for weight in layer.parameters()} == {True}
    assert not any(map(is_constant, model.parameters()))


def test_reduced_precision_keeps_the_logits_and_gradients_close(model):
    points = (torch.rand(2, 1000, 3) - 0.5).requires_grad_()
    with reduced_precision(True):
        fast = frozen(model)(points)
        (ours,) = torch.autograd.grad(fast[:, 0].sum(), points)
    plain = model.eval()(points)
    (theirs,) = torch.autograd.grad(plain[:, 0].sum(), points)
    assert (fast - plain).norm() < 2e-3 * plain.norm()
    assert torch.cosine_similarity(ours.flatten(), theirs.flatten(), 0) > 0.95


@pytest.mark.skipif(torch.cuda.is_available(), reason="test_gpu.py runs the kernels for real")
@pytest.mark.parametrize("model", ["pointnet", "pointnet++", "dgcnn"], indirect=True)
@pytest.mark.parametrize("training", [False, True], ids=["frozen", "training"])
def test_whole_victims_on_the_interpreted_gpu_kernels(model, training, monkeypatch):
    pytest.importorskip("triton")
    from gsda.kernels import cuda

    def results(net):
        torch.manual_seed(1)
        logits = net(points)
        wanted = [*net.parameters()] if training else [points]
        grads = torch.autograd.grad(logits[:, 0].square().sum(), wanted, materialize_grads=True)
        return logits, torch.cat([grad.flatten() for grad in grads])

    points = (torch.rand(6 if training else 1, 24, 3) - 0.5).requires_grad_()
    plain, theirs = results(model.train(training))
    monkeypatch.setattr(kernels, "_backend", lambda tensor: cuda)
    monkeypatch.setattr(cuda.dense, "_FEWEST_ROWS", 8)
    with reduced_precision(True), fused(model):
        fast, ours = results(model if training else frozen(model))
    assert (fast - plain).norm() < 0.02 * plain.norm()
    assert torch.cosine_similarity(ours, theirs, 0) > 0.95


def test_a_frozen_model_can_be_made_and_run_in_inference_mode(model):
    points = torch.rand(2, 100, 3) - 0.5
    with torch.inference_mode():
        assert_close(frozen(model)(points), model.eval()(points), atol=1e-4, rtol=1e-4)


def test_fused_training_gives_the_plain_gradients_and_statistics(model):
    points, plain = torch.rand(6, 100, 3).double() - 0.5, model.double()
    fast = copy.deepcopy(plain)
    torch.manual_seed(1)
    plain(points).square().sum().backward()
    torch.manual_seed(1)
    with fused(fast):
        fast(points).square().sum().backward()
    assert_close(fast.state_dict(), plain.state_dict())
    for ours, theirs in zip(fast.parameters(), plain.parameters(), strict=True):
        assert_close(
            0 * ours if ours.grad is None else ours.grad, theirs.grad, atol=1e-6, rtol=1e-5
        )


def test_weights_carry_their_architecture_and_classes(model, tmp_path):
    path, points = tmp_path / "model.safetensors", torch.rand(1, 64, 3)
    gsda.save_model(model, path, NAMES[:5])
    loaded = gsda.load_model(path)
    assert loaded.classes == NAMES[:5]
    assert_close(loaded(points), model.eval()(points))
    with pytest.raises(gsda.InputError, match="calls class 0 'class 0'"):
        gsda.load_model(path, NAMES[4::-1])


@pytest.mark.parametrize(
    ("change", "message"), [({"up": "z"}, "up='z'"), ({"version": 99}, "upgrade")]
)
def test_weights_of_another_convention_or_a_later_format_are_refused(tmp_path, change, message):
    write_tensors(tmp_path / "w.safetensors", {}, {"up": "y", "scale": "unit-ball", **change})
    with pytest.raises(gsda.InputError, match=message):
        gsda.load_model(tmp_path / "w.safetensors")


@pytest.mark.parametrize("name", public_models.LAYOUTS)
def test_public_checkpoints_compute_what_their_layout_says(name, tmp_path):
    """The reference reads the public key names directly, so a wrong renaming changes the logits."""
    points, path = (
        torch.rand(1, 1024 if name == "pointnet++" else 512, 3) - 0.5,
        tmp_path / "best.pth",
    )
    if name == "point-transformer":
        points = points[:, :256]
    state = public_models.State()
    with torch.no_grad():
        expected = public_models.LAYOUTS[name](state, points)
        weights = {f"module.{key}": value for key, value in state.items()}
        torch.save(
            {"net" if "mlp" in name else "model_state_dict": weights, "acc": np.float64(0.9)}, path
        )
        found = gsda.load_model(path, NAMES)(points)
    assert (found - expected).norm() < 2e-3 * expected.norm()
    with pytest.raises(gsda.InputError, match="does not name its classes"):
        gsda.load_model(path)
    with pytest.raises(gsda.InputError, match="check the classes"):
        gsda.load_model(path, NAMES[:10])


def test_a_pickled_payload_is_refused_and_never_runs(tmp_path):
    class Payload:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    torch.save({"model_state_dict": Payload()}, tmp_path / "evil.pth")
    with pytest.raises(gsda.InputError, match=r"evil\.pth: .*pickled"):
        gsda.load_model(tmp_path / "evil.pth", NAMES)
    assert not (tmp_path / "ran").exists()
