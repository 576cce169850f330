import numpy as np
import pygsp
import pytest
import scipy.linalg
import torch
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation
from torch.testing import assert_close

import gsda
from gsda.kernels import eigen
from gsda.kernels.constants import is_constant
from gsda.spectral import Basis, laplacian, low_part


def adjacency(cloud, k=10):
    matrix = np.zeros((len(cloud), len(cloud)))
    np.put_along_axis(matrix, KDTree(cloud).query(cloud, k)[1][:, 1:], 1, 1)
    return np.maximum(matrix, matrix.T)


def exact_lowpass(matrix, signal, keep):
    values, vectors = scipy.linalg.eigh(matrix.double().numpy())
    low = vectors[:, values <= values[keep - 1] + 1e-4]
    return torch.from_numpy(low @ low.T @ signal.numpy()).float()


def test_the_graph_and_its_frequencies_are_pygsps():
    points = torch.rand(1, 200, 3)
    graph = pygsp.graphs.Graph(adjacency(points[0].numpy()))
    graph.compute_fourier_basis()
    np.testing.assert_array_equal(laplacian(points)[0], graph.L.toarray())
    np.testing.assert_allclose(Basis.of(points).frequencies[0], graph.e, atol=1e-4)
    rebuilt = graph.igft(graph.gft(points[0].double().numpy()) * (np.arange(200) < 78)[:, None])
    np.testing.assert_allclose(gsda.lowpass(points[0]), rebuilt, atol=1e-4)


def test_the_transform_is_orthonormal_and_shared_by_repeats():
    points = torch.rand(2, 100, 3).repeat_interleave(torch.tensor([2, 4]), 0)
    basis, signal = Basis.of(points), torch.randn(6, 100, 3)
    assert len(basis.vectors) == 3
    assert is_constant(basis.vectors)
    assert_close(basis.igft(basis.gft(signal)), signal, atol=1e-4, rtol=0)
    assert_close(basis.gft(signal).norm(dim=1), signal.norm(dim=1))
    assert_close(
        basis.igft(basis.frequencies[..., None] * basis.gft(signal)),
        laplacian(points) @ signal,
        atol=1e-3,
        rtol=0,
    )
    assert (sum(basis.band(name) for name in ("low", "middle", "high")) == 1).all()


def test_lowpass_keeps_400_of_1024_frequencies():
    points = torch.rand(1, 1024, 3)
    expected = exact_lowpass(laplacian(points)[0], points[0], 400)
    assert_close(gsda.lowpass(points.numpy())[0], expected, atol=1e-4, rtol=0)


def test_lowpass_commutes_with_rotation_scaling_and_order():
    points, order = torch.rand(200, 3), torch.randperm(200)
    matrix = 3 * torch.tensor(Rotation.random(rng=0).as_matrix()).float()
    assert_close(
        gsda.lowpass(points[order] @ matrix),
        gsda.lowpass(points)[order] @ matrix,
        atol=1e-3,
        rtol=0,
    )


def test_a_cut_inside_repeated_frequencies_keeps_the_group():
    angle = torch.arange(60) * 2 * torch.pi / 60
    ring = torch.stack([angle.cos(), angle.sin(), 0 * angle], 1)  # its frequencies come in pairs
    assert_close(gsda.lowpass(ring, keep=2, k=5), ring, atol=1e-4, rtol=0)
    projector = eigen.purified(laplacian(ring[None], 5), 2)
    assert projector[0].trace() == pytest.approx(3, abs=1e-3)


def test_degenerate_clouds(degenerate):
    matrix = laplacian(degenerate)
    expected = exact_lowpass(matrix[0], degenerate[0], 38)
    assert_close(gsda.lowpass(degenerate)[0], expected, atol=1e-3, rtol=0)
    assert_close((eigen.purified(matrix, 38) @ degenerate)[0], expected, atol=1e-3, rtol=0)


def test_purification_needs_no_eigensolver(monkeypatch):
    points = torch.rand(3, 256, 3)
    monkeypatch.setattr(eigen, "eigh", None)
    assert_close(
        eigen.purified(laplacian(points), 100) @ points, gsda.lowpass(points), atol=1e-4, rtol=0
    )


def test_the_gradient_is_the_projector():
    points, weights = torch.rand(1, 80, 3, requires_grad=True), torch.randn(1, 80, 3)
    (gradient,) = torch.autograd.grad(low_part(points, points, 30), points, weights)
    assert_close(
        gradient[0], exact_lowpass(laplacian(points)[0], weights[0], 30), atol=1e-4, rtol=0
    )


def test_a_failed_eigensolver_is_retried_in_float64(monkeypatch):
    real = torch.linalg.eigh

    def fussy(matrix):
        if matrix.dtype == torch.float32:
            raise torch.linalg.LinAlgError
        return real(matrix)

    monkeypatch.setattr(torch.linalg, "eigh", fussy)
    assert Basis.of(torch.rand(1, 40, 3)).frequencies[0, 0] == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize(
    ("points", "options", "message"),
    [
        (np.zeros((10_001, 3)), {}, "limit of 10,000"),
        (np.zeros((5, 3)), {}, "number of points"),
        (np.zeros((50, 3)), {"keep": 51}, "keep=51"),
        (np.zeros((50, 3)), {"keep": 0}, "keep=0"),
        (np.full((50, 3), np.nan), {}, "NaN"),
        (np.zeros((3, 50)), {}, "shape"),
    ],
)
def test_refusals(points, options, message):
    with pytest.raises(gsda.InputError, match=message):
        gsda.lowpass(points, **options)
