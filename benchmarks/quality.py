"""Do speed and GSDA-min cost quality? python -m benchmarks.quality FOLDER SHAPES [RUN ...]

FOLDER is a victim's, such as results/cpu/seed0/pointnet. Each RUN attacks the first SHAPES of the
test shapes that the workflow chose, with default settings. "any class" is untargeted, and draws
them from all test shapes that the victim gets right.
"""

import sys
from pathlib import Path
from unittest import mock

import numpy as np
import torch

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


def of_any_class(model, data, count):
    test = read_split(data, "test")
    right = logits_of(model, torch.from_numpy(test.points)).argmax(1).numpy() == test.labels
    rows = np.random.default_rng(0).permutation(np.flatnonzero(right))[:count]
    return test.points[rows], test.labels[rows]


def estimate(values):
    """The mean and half of its 95% interval."""
    return f"{values.mean():.3g} ± {1.96 * values.std() / len(values) ** 0.5:.2g}"


def main(folder, shapes, *runs):
    model = gsda.load_model(Path(folder, "clean.safetensors")).to(default_device())
    chosen, rows = read_set([Path(folder, "selection.h5")]), slice(int(shapes))
    print("| Run | Success | l2 | Chamfer x1e4 | Hausdorff x1e3 |\n|---|--:|--:|--:|--:|")
    for name in runs or RUNS:
        clean, labels = chosen.adversarial[rows], chosen.labels[rows]
        if name == "any class":
            clean, labels = of_any_class(model, Path(folder, "../../data.h5"), int(shapes))
        prepare = (lambda model: model) if name == "unfused" else runner.frozen
        with mock.patch.object(runner, "frozen", prepare):
            result = gsda.attack(
                model, clean, labels, **{"targets": chosen.targets[rows]} | RUNS[name]
            )
        found = gsda.distances(result.points, clean)
        scales = {"l2": 1, "chamfer": 1e4, "hausdorff": 1e3}
        means = [estimate(scale * found[key][result.success]) for key, scale in scales.items()]
        print(f"| {name} | {result.success.sum()}/{len(clean)} | {' | '.join(means)} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
