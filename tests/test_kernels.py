"""Each kernel on each backend against float64, with awkward sizes, duplicates and batch 1."""

import os
import subprocess
import sys
from importlib import import_module

import pytest
import torch
from torch.testing import assert_close

from gsda import kernels
from tests.conftest import ROOT


@pytest.fixture(
    params=["cpu", "portable", "interpreted", pytest.param("cuda", marks=pytest.mark.gpu)]
)
def backend(request, monkeypatch):
    name = request.param
    if name == "interpreted":
        pytest.importorskip("triton")
        if torch.cuda.is_available():
            pytest.skip("the kernels run for real")
    module = import_module(f"gsda.kernels.{'cuda' if name == 'interpreted' else name}")
    monkeypatch.setattr(kernels, "_backend", lambda tensor: module)
    with torch.device("cuda" if name == "cuda" else "cpu"):
        yield name


@pytest.fixture(params=[(1, 1000), (1, 1536), (2, 524), (3, 17)], ids=str)
def points(request):
    """On a grid, so that distances are exact and ties and duplicates are everywhere."""
    return lambda: torch.randint(-6, 7, (*request.param, 3)) / 8


def squared(queries, points):
    return (queries.double()[:, :, None] - points.double()[:, None]).square().sum(3)


def test_nearest_takes_the_lowest_index_among_ties(backend, points):
    cloud = points()
    queries = cloud[:, :300] + 1 / 16
    assert_close(kernels.nearest(queries, cloud), squared(queries, cloud).argmin(2))


@pytest.mark.parametrize("k", [1, 20, 70])
def test_knn(backend, points, k):
    cloud = points()
    queries = cloud[:, : 33 if backend == "interpreted" else None]
    if backend == "interpreted" and k != 20 and cloud.shape[1] > 17:
        return pytest.skip("slow in the interpreter")
    expected = squared(queries, cloud).argsort(dim=2, stable=True)[..., :k]
    assert_close(kernels.knn(queries, cloud, k), expected)


@pytest.mark.parametrize("spread", [0, 2])
def test_knn_others_leaves_out_the_point_but_not_its_duplicates(backend, spread):
    cloud = torch.randint(-spread, spread + 1, (1, 150, 3)).float()
    expected = (squared(cloud, cloud) + 1e9 * torch.eye(150)).argsort(dim=2, stable=True)
    assert_close(kernels.knn_others(cloud, 9), expected[..., :9])


def test_knn_in_feature_space(backend):
    features = torch.randn(2, 70, 40)
    found, exact = kernels.knn(features, features, 20), squared(features, features)
    assert_close(exact.gather(2, found), exact.sort(2).values[..., :20], atol=1e-3, rtol=0)


def test_farthest_points(backend, points):
    cloud = points()
    distances, chosen = squared(cloud, cloud), torch.zeros(len(cloud), 1, dtype=torch.long)
    for _ in range(15):
        gaps = distances.take_along_dim(chosen[..., None], 1).amin(1)
        chosen = torch.cat([chosen, gaps.argmax(1, keepdim=True)], 1)
    assert_close(kernels.farthest_points(cloud, 16), chosen)


def test_ball_query(backend, points):
    cloud = points()
    found = kernels.ball_query(cloud[:, :17], cloud, 0.3, 32)
    inside = squared(cloud[:, :17], cloud) <= 0.3**2
    for ball, members in zip(found.flatten(0, 1), inside.flatten(0, 1), strict=True):
        first = members.nonzero()[:32, 0].tolist()
        assert ball.tolist() == first + first[:1] * (32 - len(first))


def agree(kernel, reference, *inputs):
    """In values and in gradients."""
    ours = [x.clone().requires_grad_() for x in inputs]
    exact = [x.double().requires_grad_() for x in inputs]
    found, expected = kernel(*ours), reference(*exact)
    weights = torch.randn(found.shape)
    assert_close(found, expected.float(), atol=1e-4, rtol=1e-4)
    gradients = torch.autograd.grad(expected, exact, weights.double())
    assert_close(
        torch.autograd.grad(found, ours, weights),
        [g.float() for g in gradients],
        atol=1e-4,
        rtol=1e-4,
    )


@pytest.mark.parametrize("channels", [3, 40, 64])
def test_gathering(backend, channels):
    values, near = torch.randn(2, 524, channels), torch.randn(2, 37, channels)
    index = torch.randint(524, (2, 37, 20))

    def rows(values):
        return values[torch.arange(2)[:, None, None], index]

    agree(lambda v: kernels.gather(v, index), rows, values)
    agree(lambda v: kernels.gather_sum(v, index), lambda v: rows(v).sum(2), values)
    agree(lambda v: kernels.gather_max(v, index), lambda v: rows(v).max(2).values, values)
    agree(
        lambda v, n: kernels.relu_on_edges(v, n, index),
        lambda v, n: (rows(v) + n[:, :, None]).relu(),
        values,
        near,
    )


@pytest.mark.parametrize(
    "shape", [(1, 1000, 128), (1, 1536, 19), (2, 524, 64), (2, 3, 7, 16)], ids=str
)
def test_linear_max(backend, shape):
    inputs, weight = (torch.randint(-16, 17, size) / 8 for size in (shape, (150, shape[-1])))
    inputs[..., -1, :] = inputs[..., 0, :]  # a duplicate point
    agree(kernels.linear_max, lambda x, w: (x @ w.T).max(-2).values, inputs, weight)


def test_triton_kernels_compile_for_hopper():
    pytest.importorskip("triton")
    environment = {k: v for k, v in os.environ.items() if k != "TRITON_INTERPRET"}
    command = [sys.executable, "-m", "tests.compile_triton"]
    run = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert len(set(run.stdout.split())) == 7
