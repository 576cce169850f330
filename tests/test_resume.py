"""Killed jobs go on where they were, and end as an unbroken run does."""

import os
import signal
import subprocess
import time
import weakref

import numpy as np
import pandas as pd
import pytest
import torch

from gsda.data.adversarial import read_set
from gsda.models.store import read_tensors
from gsda.runtime.job import resumable
from gsda.settings.jobs import LowpassJob
from gsda.training.loop import fit
from gsda.training.recipes import ORIGINAL, Recipe
from tests.studies import Folder

SLOW = {
    "epochs": 12,
    "shapes": 6,
    "cpu_batch": 2,
    "budget": {"rounds": 1, "steps": 80},
    "trainings": [],
}
WEIGHTS = "results/tiny/seed0/pointnet/clean.safetensors"
CLOUDS = "results/tiny/seed0/pointnet/gsda++/standard-0.h5"
RESULT = ["results/tiny/metrics.csv", "--config", "experiments=[comparison]"]


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    study = Folder(tmp_path_factory.mktemp("unbroken"), **SLOW)
    study.snakemake(*RESULT)
    return study


def kill_once_saved(study, target, saved):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    run = subprocess.Popen(
        study.command(target),
        cwd=study.path,
        env=study.environment,
        start_new_session=True,
        **quiet,
    )
    while not any(study.results.glob(saved)):
        assert run.poll() is None
        time.sleep(0.005)
    os.killpg(run.pid, signal.SIGKILL)
    run.wait()
    assert not (study.path / target).exists()
    study.snakemake("--unlock")


def test_sigkill_loses_nothing(unbroken, tmp_path):
    study = Folder(tmp_path, **SLOW)
    kill_once_saved(study, WEIGHTS, "seed0/pointnet/.resume-clean*/*/state.safetensors")
    assert "resuming after epoch" in study.snakemake(WEIGHTS)
    kill_once_saved(study, CLOUDS, "seed0/pointnet/gsda++/.resume-*/*/0/000001.npz")
    assert "attacks" in study.snakemake(*RESULT).partition("resuming after")[2][:20]
    both = study, unbroken
    torch.testing.assert_close(*(read_tensors(s.path / WEIGHTS)[0] for s in both), atol=0, rtol=0)
    np.testing.assert_array_equal(*(read_set([s.path / CLOUDS]).adversarial for s in both))
    metrics = (pd.read_csv(s.results / "metrics.csv").query("metric != 'seconds'") for s in both)
    pd.testing.assert_frame_equal(*metrics, check_exact=True)
    assert not list(study.results.rglob(".resume-*"))


def test_sharding_changes_no_draw(unbroken):
    whole, shards = (
        read_set([unbroken.path / CLOUDS]),
        [CLOUDS.replace("-0", f"-{i}") for i in range(2)],
    )
    backup = (unbroken.path / CLOUDS).read_bytes()
    unbroken.snakemake(*shards, "--config", "shards=2")
    joined = read_set([unbroken.path / shard for shard in shards])
    (unbroken.path / CLOUDS).write_bytes(backup)
    assert joined.ids == whole.ids
    np.testing.assert_array_equal(joined.adversarial, whole.adversarial)


@pytest.mark.parametrize(
    ("code", "content", "resumed"), [("a", "1", True), ("b", "1", False), ("a", "2", False)]
)
def test_only_the_same_job_resumes(tmp_path, code, content, resumed):
    (data := tmp_path / "input").write_text("1")
    with (
        pytest.raises(KeyboardInterrupt),
        resumable(LowpassJob(data=str(data), code="a"), tmp_path / "out") as folder,
    ):
        (folder / "state").touch()
        raise KeyboardInterrupt
    data.write_text(content)
    with resumable(LowpassJob(data=str(data), code=code), tmp_path / "out") as folder:
        assert (folder / "state").exists() == resumed


@pytest.mark.parametrize("recipe", [Recipe(200), *ORIGINAL.values()], ids=["short", *ORIGINAL])
def test_each_recipe_trains_even_when_a_whole_batch_does_not_fit(recipe):
    model, inputs = torch.nn.Linear(2, 1), torch.randn(192, 2)

    def batch_loss(rows):
        if len(rows) > 8:
            raise torch.OutOfMemoryError
        return {"loss": (model(inputs[rows]) - 0.1).square().mean()}

    history = fit(model, batch_loss, 192, recipe, 0)
    assert history[-1]["loss"] < 0.5 * history[0]["loss"]


def test_a_batch_that_ran_out_of_memory_going_backward_is_let_go_before_the_retry():
    model, inputs, saved, held = torch.nn.Linear(2, 1), torch.randn(8, 2), [], []

    def overflow(gradient):
        raise torch.OutOfMemoryError

    def batch_loss(rows):
        held.append(any(reference() is not None for reference in saved))
        activations = inputs[rows]
        loss = model(activations).mean()
        if len(rows) > 2:
            saved.append(weakref.ref(activations))
            loss.register_hook(overflow)
        return {"loss": loss}

    fit(model, batch_loss, 8, Recipe(1), 0)
    assert held == [False] * 6
