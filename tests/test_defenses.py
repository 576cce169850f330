import numpy as np
import pytest
import torch
from scipy.spatial import KDTree
from torch.testing import assert_close

import gsda
from gsda.defenses.gvg import GatherVectors
from gsda.defenses.pointguard import PointGuard, certified_size, vote_gap
from gsda.models.store import read_tensors
from gsda.settings.jobs import Configured, RestorerJob
from gsda.settings.registry import DEFENSES
from gsda.stages import restorer
from gsda.training.recipes import Recipe
from gsda.training.victims import train_victim

BRIEF = {"dup-net": {}, "if-defense": {"steps": 10, "lr": 0.003}}


@pytest.fixture(scope="module")
def weights(shapes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("restorers")
    shapes.save(folder / "data.h5")
    for name, options in BRIEF.items():
        defense = Configured(
            name=name, method=DEFENSES[name], options=DEFENSES[name].options(options)
        )
        job = RestorerJob(
            data=str(folder / "data.h5"), defense=defense, width=0.125, points=96, epochs=4, seed=0
        )
        restorer.train(job, str(folder / f"{name}.safetensors"))
    return {name: {"weights": folder / f"{name}.safetensors", **BRIEF[name]} for name in BRIEF}


def test_srs_keeps_524_distinct_points_of_1024():
    points = torch.rand(2, 1024, 3)
    first, again, other = (gsda.defend(points, "srs", seed) for seed in (0, 0, 1))
    assert len(torch.cat([points[0], first[0]]).unique(dim=0)) == 1024
    assert len(first[0].unique(dim=0)) == 524
    assert torch.equal(first[1], again[1])
    assert not torch.equal(first[1], other[1])


def test_sor_against_float64():
    points = np.random.default_rng(0).standard_normal((3, 300, 3)).astype(np.float32)
    for cloud, found in zip(points, gsda.defend(points, "sor"), strict=True):
        spread = (KDTree(cloud).query(cloud, 3)[0][:, 1:] ** 2).mean(1)
        np.testing.assert_array_equal(
            found, cloud[spread <= spread.mean() + 1.1 * spread.std(ddof=1)]
        )


def test_clouds_of_different_sizes_are_classified_as_if_alone(known):
    model, clouds = gsda.build_model("dgcnn", 10, width=0.125).eval(), gsda.defend(known[0], "sor")
    assert len({len(cloud) for cloud in clouds}) > 1
    alone = torch.cat([model(cloud[None]) for cloud in clouds])
    assert_close(gsda.defended(model, "sor")(known[0]), alone)


@pytest.mark.parametrize("name", BRIEF)
def test_the_networks_learn(weights, name):
    errors = {k: np.mean(v) for k, v in read_tensors(weights[name]["weights"])[1]["errors"].items()}
    assert errors["trained"] < min(errors["nothing"], errors["untrained"])


@pytest.mark.parametrize("name", ["srs", "sor", "lowpass", "normalise", *BRIEF])
def test_degenerate_clouds(weights, degenerate, name):
    (cloud,) = gsda.defend(degenerate, name, **weights.get(name, {}))
    assert len(cloud) >= 48
    assert cloud.isfinite().all()


@pytest.mark.parametrize("name", ["srs", "sor", "lowpass", *BRIEF])
def test_adaptive_attacks_beat_oblivious_ones(victim, known, weights, name):
    (clean, labels), model = known, gsda.defended(victim, name, draws=2, **weights.get(name, {}))
    targets = (labels + 3) % 10
    oblivious = gsda.attack(victim, clean, labels, "gsda-min", targets, steps=100)
    adaptive = gsda.attack(model, clean, labels, "gsda-min", targets, steps=60, margin=2)
    assert adaptive.success.sum() > (model(oblivious.points).argmax(1) == targets).sum()


def test_a_random_defense_is_judged_on_draws_that_the_attack_never_saw(victim, known, monkeypatch):
    seeds, real = [], DEFENSES["srs"].load()
    monkeypatch.setattr(
        "gsda.defenses.srs.srs", lambda p, seed, **o: seeds.append(seed) or real(p, seed=seed, **o)
    )
    gsda.attack(gsda.defended(victim, "srs", seed=5, draws=3), *known, steps=2, rounds=1)
    assert seeds[-1] == 5
    assert set(seeds[:-1]) == {6, 7, 8}


def test_gather_vectors_learn_the_way_to_the_centre(shapes):
    model, train = GatherVectors(10, 0.125, 96), shapes.train
    train_victim(
        model, torch.from_numpy(train.points), torch.from_numpy(train.labels), Recipe(4), 0
    )
    _, error, without = model.logits_and_errors(torch.from_numpy(shapes.test.points))
    assert error.mean() < without.mean()
    assert 0.8 < (error <= model.threshold).float().mean() < 1


@pytest.mark.parametrize(("gap", "sizes"), [(0.9, [37, 41, 136, 37]), (0.5, [18, 26, 43, 18])])
def test_pointguards_certified_sizes(gap, sizes):
    assert [certified_size(gap, 1024, 16, c) for c in ("modify", "add", "delete", "mixed")] == sizes


def test_pointguard_votes_and_abstains_on_a_tie(victim, known):
    counts = PointGuard(victim, subset=64, votes=100).counts(known[0]).detach()
    assert counts.sum(1).tolist() == [100] * 6
    assert (counts.argmax(1) == known[1]).sum() >= 5
    unanimous, tied = vote_gap(np.array([[1000, 0], [501, 499]]))
    assert unanimous == pytest.approx(2 * 0.0005 ** (1 / 1000) - 1)
    assert certified_size(tied, 1024, 16) == -1


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("sro", {}, "unknown defense"),
        ("sor", {"alfa": 1}, "'alfa'"),
        ("dup-net", {}, "needs weights"),
        ("srs", {"drop": 96}, "leaves none"),
        ("pointguard", {}, "model of its own"),
    ],
)
def test_refusals(known, name, settings, message):
    with pytest.raises(gsda.InputError, match=message):
        gsda.defend(known[0], name, **settings)
