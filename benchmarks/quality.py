"""Do speed and GSDA-min cost quality? python -m benchmarks.quality FOLDER SHAPES [RUN ...]

FOLDER is a victim's, such as results/cpu/seed0/pointnet. Each RUN attacks the first SHAPES of the
test shapes that the workflow chose, or a range such as 20:40, with default settings. "any class" is
untargeted, and draws them from all test shapes that the victim gets right.
"""

import sys
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from scipy.stats import bootstrap

import gsda
from gsda.attacks import runner
from gsda.data.adversarial import read_set
from gsda.data.dataset import read_split
from gsda.models.inference import logits_of
from gsda.runtime.batches import default_device

RUNS = {
    "gsda++": {"method": "gsda++"},
    "gsda-min": {"method": "gsda-min"},
    "l2 alone": {"method": "gsda-min", "chamfer": 0, "hausdorff": 0, "low_band": 0},
    "ten times": {"method": "gsda-min", "steps": 5000},
    "untargeted": {"method": "gsda-min", "targets": None},
    "any class": {"method": "gsda-min", "targets": None},
    "fused": {"method": "gsda++", "rounds": 2},
    "unfused": {"method": "gsda++", "rounds": 2},
}
SCALES = {"l2": 1, "chamfer": 1e4, "hausdorff": 1e3}


def of_any_class(model, data, rows):
    test = read_split(data, "test")
    right = logits_of(model, torch.from_numpy(test.points)).argmax(1).numpy() == test.labels
    rows = np.random.default_rng(0).permutation(np.flatnonzero(right))[rows]
    return test.points[rows], test.labels[rows]


def estimate(values):
    """The mean over successes, and half of its 95% interval."""
    values = values[~np.isnan(values)]
    return f"{values.mean():.3g} ± {1.96 * values.std() / len(values) ** 0.5:.2g}"


def share(values, others):
    """One run's mean over another's, with a 95% interval from resampling the attacks in pairs."""

    def ratio(values, others):
        return np.nanmean(values) / np.nanmean(others)

    draws = bootstrap((values, others), ratio, paired=True, method="percentile", rng=0)
    return "{:.2f} [{:.2f}, {:.2f}]".format(ratio(values, others), *draws.confidence_interval)


def distances(folder, rows, name):
    """Each attack's distances, scaled as in the table, and NaN where it failed."""
    model = gsda.load_model(Path(folder, "clean.safetensors")).to(default_device())
    chosen = read_set([Path(folder, "selection.h5")])
    clean, labels = chosen.adversarial[rows], chosen.labels[rows]
    if name == "any class":
        clean, labels = of_any_class(model, Path(folder, "../../data.h5"), rows)
    prepare = (lambda model: model) if name == "unfused" else runner.frozen
    with mock.patch.object(runner, "frozen", prepare):
        result = gsda.attack(model, clean, labels, **{"targets": chosen.targets[rows]} | RUNS[name])
    found = gsda.distances(result.points, clean)
    return [np.where(result.success, scale * found[key], np.nan) for key, scale in SCALES.items()]


def main(folder, shapes, *runs):
    rows, found = slice(*map(int, shapes.split(":"))), {}
    print("| Run | Success | l2 | Chamfer x1e4 | Hausdorff x1e3 |\n|---|--:|--:|--:|--:|")
    for name in runs or RUNS:
        found[name] = distances(folder, rows, name)
        success, means = ~np.isnan(found[name][0]), " | ".join(map(estimate, found[name]))
        print(f"| {name} | {success.sum()}/{len(success)} | {means} |", flush=True)
    if {"gsda-min", "gsda++"} <= set(found):
        shares = " | ".join(map(share, found["gsda-min"], found["gsda++"]))
        print(f"| gsda-min over gsda++ | | {shares} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
