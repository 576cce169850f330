import os
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import settings

import gsda
from gsda.data.releases import read_dataset
from gsda.defenses.gvg import GatherVectors
from gsda.settings.jobs import DataJob
from gsda.settings.registry import TRAININGS, VICTIMS
from gsda.training.recipes import Recipe
from gsda.training.victims import train_victim

ROOT = Path(__file__).parents[1]

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # read when Triton is imported
torch.set_num_threads(1)  # the models here are too small to gain from more
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def model_and_training(name, **sizes):
    """For a victim, for GVG, or for a training, which is then PointNet's."""
    build = partial(gsda.build_model, name if name in VICTIMS else "pointnet")
    training = TRAININGS.get(name, TRAININGS["clean"])
    model = (GatherVectors if name == "gvg" else build)(**sizes)
    return model, partial(training.load(), **training.defaults)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def samples():
    """Real files from public repositories, which may lie beside the checkout."""
    folder = ROOT.parent / "shared" / "files"
    return folder if folder.is_dir() else pytest.skip("no sample files beside the checkout")


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    job = DataJob(source="procedural", points=96, train_shapes=640, test_shapes=40)
    return read_dataset(job, tmp_path_factory.mktemp("shapes"))


@pytest.fixture(scope="session")
def victim(shapes):
    """A small trained PointNet."""
    torch.manual_seed(0)
    model = gsda.build_model("pointnet", 10, width=0.125, points=96)
    train = shapes.train
    train_victim(
        model, torch.from_numpy(train.points), torch.from_numpy(train.labels), Recipe(4), 0
    )
    return model


@pytest.fixture(scope="session")
def known(shapes, victim):
    """Six test clouds that the victim gets right, and their labels."""
    points, labels = torch.from_numpy(shapes.test.points), torch.from_numpy(shapes.test.labels)
    right = victim(points).argmax(1) == labels
    assert right.float().mean() > 0.8
    return points[right][:6], labels[right][:6]


@pytest.fixture(params=["duplicates", "flat", "collinear", "disconnected", "one point"])
def degenerate(request):
    cloud = np.random.default_rng(0).uniform(-0.5, 0.5, (1, 96, 3)).astype(np.float32)
    match request.param:
        case "duplicates":
            cloud[:, 48:] = cloud[:, :48]
        case "flat":
            cloud[..., 2] = 0
        case "collinear":
            cloud[..., 1:] = 0
        case "disconnected":
            cloud = cloud / 10 + np.repeat([[-0.5], [0.5]], 48, 0).astype(np.float32)
        case "one point":
            cloud[:] = 0.25
    return torch.from_numpy(cloud)
