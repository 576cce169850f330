import zlib

import numpy as np
import pytest
import torch
from scipy.spatial import KDTree
from scipy.stats import kstest
from torch.testing import assert_close

import gsda
from gsda.geometry.clouds import to_unit_ball, upright
from gsda.geometry.distances import normals
from gsda.geometry.draws import Draws


def test_distances_by_hand():
    clean = [[0, 0, 0], [1, 0, 0], [0, 4, 0]]
    moved = [[0, 0, 0], [1, 0, 2], [0, 4, 0]]
    found = {key: float(value) for key, value in gsda.distances(moved, clean).items()}
    assert found["l2"] == found["spectral"] == 2
    assert found["chamfer"] == pytest.approx(4 / 3 + 1 / 3)
    assert found["hausdorff"] == 4


def test_added_points_have_no_l2():
    clean = torch.rand(2, 50, 3)
    found = gsda.distances(torch.cat([clean, clean[:, :5] + 2], 1), clean)
    assert {k for k, v in found.items() if v.isnan().all()} == {"l2", "spectral", "low_band"}


def test_curvature_and_low_band_against_float64():
    rng = np.random.default_rng(0)
    clean = (rng.random((150, 3)) * [1, 1, 0.1]).astype(np.float32).astype(float)
    moved = clean + 0.01 * rng.standard_normal(clean.shape)
    patches = clean[KDTree(clean).query(clean, 16)[1]]
    normal = np.stack([np.linalg.eigh(np.cov(patch.T))[1][:, 0] for patch in patches])

    def bending(points, normal):
        towards = points[KDTree(points).query(points, 17)[1][:, 1:]] - points[:, None]
        return np.abs((towards * normal[:, None]).sum(2) / np.linalg.norm(towards, axis=2)).mean(1)

    nearest = KDTree(clean).query(moved)[1]
    expected = ((bending(moved, normal[nearest]) - bending(clean, normal)[nearest]) ** 2).mean()
    assert gsda.distances(moved, clean)["curvature"].item() == pytest.approx(expected, rel=1e-3)
    shifted = gsda.distances(clean + 0.1, clean)  # a shift is the lowest frequency of all
    assert_close(shifted["low_band"], shifted["l2"])


def test_a_cloud_is_at_no_distance_from_itself(degenerate):
    assert all(value == 0 for value in gsda.distances(degenerate, degenerate).values())
    assert_close(normals(degenerate, 16).norm(dim=2), torch.ones(1, 96))


def test_draws_belong_to_the_cloud_and_the_seed():
    points = torch.rand(3, 20, 3)
    together = Draws(points, 7).normal(5000)
    assert_close(Draws(points[2:], 7).normal(5000), together[2:], atol=0, rtol=0)
    assert kstest(together.flatten(), "norm").pvalue > 0.01
    others = torch.cat([together, Draws(points[:1], 8).normal(5000)])
    assert (others.corrcoef() - torch.eye(4)).abs().max() < 0.05


def test_upright_is_a_rotation_that_takes_z_to_y():
    matrix = upright(torch.eye(3), "z")
    assert matrix[2].tolist() == [0, 1, 0]
    assert matrix.det() == 1
    assert_close(upright(matrix, "z", undo=True), torch.eye(3))


def test_the_unit_ball_is_the_same_to_the_last_bit_in_every_installation():
    """Runs are compared by a hash of their normalised data."""
    clouds = torch.arange(200 * 256 * 3).pow(2).remainder(10_007).view(200, 256, 3) / 4096
    assert zlib.crc32(to_unit_ball(clouds).numpy()) == 1612012766
