import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest, ttest_1samp

import gsda
from gsda.reporting import statistics
from gsda.reporting.claims import CLAIMS, FAILS, HOLDS, UNDECIDED, verdict
from gsda.reporting.records import Records
from gsda.reporting.render import tex
from gsda.reporting.tables import BUILDERS
from gsda.settings.registry import TABLES, VICTIMS

ORIGIN = {
    "preset": "made up",
    "data_hash": "0",
    "dataset": "none",
    "classes": ["a", "b"],
    "points": 64,
}
ORIGIN |= {"train_shapes": 1, "test_shapes": 1, "width": 1, "epochs": 1}


@pytest.mark.parametrize("hits", [0, 7, 20])
def test_independent_attacks_get_about_wilsons_interval(hits):
    found = statistics.rate(pd.Series(np.arange(20) < hits), pd.Series(range(20)))
    assert found[1:3] == pytest.approx(binomtest(hits, 20).proportion_ci(method="wilson"))


def test_repeats_of_a_shape_add_no_certainty():
    values, shapes = pd.Series(np.random.default_rng(0).random(20)), pd.Series(range(20))
    nine = values.repeat(9).reset_index(drop=True), shapes.repeat(9).reset_index(drop=True)
    assert statistics.rate(nine[0] > 0.5, nine[1])[:3] == pytest.approx(
        statistics.rate(values > 0.5, shapes)[:3]
    )
    assert statistics.mean(*nine)[1:3] == pytest.approx(
        ttest_1samp(values, 0).confidence_interval()
    )


def test_intervals_cover_the_truth_when_attacks_share_shapes():
    rng, shapes, covered = np.random.default_rng(0), pd.Series(np.arange(40).repeat(9)), []
    for _ in range(300):
        rate = statistics.rate(pd.Series(rng.random(360) < rng.beta(1, 2, 40).repeat(9)), shapes)
        median = statistics.median(
            pd.Series(rng.normal(size=40).repeat(9) + rng.normal(size=360)), shapes
        )
        covered.append([rate.low <= 1 / 3 <= rate.high, median.low <= 0 <= median.high])
    assert np.mean(covered, 0) == pytest.approx([0.95, 0.95], abs=0.04)


def record(experiment, victim, attack, *, n, rate=1.0, size=1.0, seed=0, **keys):
    """One made-up cell whose attacks hit, or whose shapes are right, at about `rate`."""
    rng = np.random.default_rng(list(repr((victim, attack, keys, seed)).encode()))
    hit = np.arange(n) < rate * n
    rows = {"shape": list(range(n)), "label": [0] * n, "predicted": hit ^ (attack == "none")}
    if attack != "none":
        rows |= {"target": [1] * n, "clean": [0] * n}
        rows |= {
            key: size + rng.normal(0, 0.2, n)
            for key in ("l2", "chamfer", "hausdorff", "curvature", "spectral", "low_band")
        }
    cell = {
        "victim": victim,
        "source": victim,
        "attack": attack,
        "training": "clean",
        "defense": "none",
    }
    cell |= {
        "threat": "clean" if attack == "none" else "white-box",
        "variant": "standard",
        "seconds": 1,
    }
    return {
        "provenance": ORIGIN,
        "experiment": experiment,
        "seed": seed,
        "cells": [cell | keys | {"rows": rows}],
    }


def world(true, n, effect=0.3):
    """Records in which every claim is true, or every claim false."""
    gap = effect if true else -effect
    for victim in VICTIMS:
        size = 1 + gap * (victim not in ("pointnet", "pointmlp"))
        yield record("comparison", victim, "gsda++", n=n, size=size)
        for rival in ("geoa3", "3d-adv", "si-adv"):
            yield record("comparison", victim, rival, n=n, size=size + gap)
    yield record("transforms", "pointnet", "gsda++", n=n, rate=0.5)
    for variant, threat in ("before: scale 2", "white-box"), ("after: scale 2", "oblivious"):
        yield record(
            "transforms", "pointnet", "gsda++", n=n, rate=0.5 + gap, variant=variant, threat=threat
        )
    for attack in ("gsda++", "gsda", "geoa3"):
        confident = {"n": n, "variant": "confident"}
        yield record(
            "table7",
            "pointnet",
            attack,
            rate=0.5,
            threat="control",
            training="control",
            **confident,
        )
        rate = 0.5 - gap * (attack != "geoa3")
        yield record(
            "table7",
            "pointnet",
            attack,
            rate=rate,
            threat="transferred",
            training="lowpass",
            **confident,
        )
    yield record("table8", "pointnet", "none", n=n, rate=0.5)
    yield record("table8", "pointnet", "none", n=n, rate=0.5 + gap, training="lowpass")


@pytest.mark.parametrize("claim", CLAIMS)
@pytest.mark.parametrize(
    ("records", "expected"),
    [
        (list(world(True, 200)), HOLDS),
        (list(world(False, 200)), FAILS),
        (list(world(True, 4, 0)), UNDECIDED),
        ([], UNDECIDED),
    ],
    ids=["true", "false", "too small", "not run"],
)
def test_verdicts(claim, records, expected):
    assert verdict(list(CLAIMS[claim](Records(records)))) == expected


def test_seeds_are_pooled_and_a_missing_cell_shows_as_not_run():
    records = [
        record("table8", "pointnet", "none", n=10, rate=rate, seed=seed)
        for seed, rate in enumerate([0.2, 0.6])
    ]
    table = BUILDERS["table8"](Records(records, {"main_victims": ["pointnet", "dgcnn"]}))
    assert [(row[0], row[2].text) for row in table.rows[::2]] == [
        ("PointNet", "40.0"),
        ("DGCNN", "not run"),
    ]
    assert "seeds: 0, 1" in table.caption


def test_records_of_different_data_do_not_merge():
    one = record("table8", "pointnet", "none", n=5)
    with pytest.raises(gsda.InputError, match="data_hash"):
        Records([one, one | {"provenance": ORIGIN | {"data_hash": "1"}}])


def test_every_table_has_a_builder():
    assert set(TABLES) == set(BUILDERS)


def test_tex_prints_what_it_is_given():
    assert tex("a_b & 50% \\input{x} é 椅") == r"a\_b \& 50\% \textbackslash{}input\{x\} é (U+6905)"


def test_least_distortion_is_undecided_without_the_rivals_that_it_names():
    records = [r for r in world(True, 200) if r["cells"][0]["attack"] != "si-adv"]
    compare, *_ = CLAIMS.values()
    assert verdict(list(compare(Records(records)))) == UNDECIDED
