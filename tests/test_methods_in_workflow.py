"""The victims and defenses that the quick preset leaves out, and weights that a user brings."""

import shutil

import pandas as pd
import torch

import gsda
from examples.my_code import build
from gsda.data.procedural import SHAPES
from gsda.runtime.files import sha256
from tests.studies import Folder
from tests.test_data import release, server  # noqa: F401


def test_the_other_defenses(tmp_path):
    study = Folder(
        tmp_path,
        victims=["pointnet++"],
        main_victims=[],
        trainings=["spectral-at"],
        attacks=["pgd", "drop"],
        defenses=["if-defense", "gvg", "pointguard"],
        defense_options={"if-defense": {"steps": 2}, "pointguard": {"votes": 100}},
        defense_epochs=1,
        adaptive={"attacks": ["pgd"], "shapes": 1, "budget": {"steps": 2}},
        experiments=["defenses"],
    )
    study.snakemake("results/tiny/metrics.csv", "defenses", "learned", "certified", "budgets")
    adaptive = pd.read_csv(study.results / "metrics.csv").query("threat == 'adaptive'")
    assert set(adaptive.defense) == {"if-defense", "gvg", "pointguard"}
    assert "100 votes on subsets of 16" in (study.report / "certified.tex").read_text()
    assert all(name in (study.report / "learned.txt").read_text() for name in ("IF-Defense", "GVG"))


def test_the_other_victims_untargeted_over_two_seeds(tmp_path):
    victims = ["pointmlp", "point-transformer"]
    study = Folder(
        tmp_path, victims=victims, trainings=[], attacks=["fgsm"], epochs=8, targets=0, seeds=[0, 1]
    )
    study.snakemake(
        "comparison", "results/tiny/metrics.csv", "--config", "experiments=[comparison]"
    )
    accuracy = pd.read_csv(study.results / "metrics.csv").query("metric == 'accuracy'").value
    assert (len(accuracy), accuracy.min() > 0.3) == (2, True)
    table = (study.report / "comparison.tex").read_text()
    assert all(
        text in table for text in ("Point Transformer", "PointMLP", "seeds: 0, 1", "untargeted")
    )


def test_a_users_weights_are_taken_as_they_are_if_the_classes_match(tmp_path):
    model, weights = build(10), "results/tiny/seed0/mine/clean.safetensors"
    own = {
        "code": "examples.my_code:build",
        "weights": "mine.pt",
        "channels_first": True,
        "classes": list(SHAPES),
    }
    study = Folder(tmp_path, own_victims={"mine": own})
    torch.save(model.state_dict(), tmp_path / "mine.pt")
    study.snakemake(weights)
    torch.testing.assert_close(
        gsda.load_model(tmp_path / weights, build=build).state_dict(), model.state_dict()
    )
    assert "up='z'" in study.snakemake(
        weights, "--config", "own_victims={mine: {up: z}}", fails=True
    )
    reordered = f"own_victims={{mine: {{classes: {list(SHAPES)[::-1]}}}}}"
    assert "mine.pt: calls class 0 'vase'" in study.snakemake(
        weights, "--config", reordered, fails=True
    )


def test_modelnet40_is_downloaded_and_nothing_stands_in_for_it(tmp_path, release, server):  # noqa: F811
    archive = shutil.make_archive(tmp_path / "m", "zip", release.parent)
    download = {"mirrors": [f"{server}/m.zip"], "sha256": sha256(archive)}
    study = Folder(tmp_path / "study", data="modelnet40", download=download)
    assert "save it as downloads/" in study.snakemake("results/tiny/data.h5", fails=True)
    assert not (study.results / "data.h5").exists()
    shutil.move(archive, tmp_path / "served")
    study.snakemake("results/tiny/data.h5")
    assert (study.results / "data.h5").exists()
