"""Times gsda beside plain PyTorch in the same run: python -m benchmarks.speed [WORD ...]

Words choose the rows whose names hold any of them. Both sides run the same architecture, loss and
search loop on the same clouds; the plain side has unfused layers, the operations of `plain.py`
and the best of several batch sizes.
"""

import ctypes
import sys
import time
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import product
from unittest import mock

import numpy as np
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

import gsda
from benchmarks import plain
from gsda import kernels, spectral
from gsda.attacks.engine import Problem
from gsda.attacks.goal import Goal
from gsda.data.procedural import SHAPES, sample_shape
from gsda.defenses.gvg import GatherVectors
from gsda.defenses.pointguard import PointGuard
from gsda.geometry.clouds import to_unit_ball
from gsda.geometry.draws import Draws
from gsda.kernels import portable
from gsda.kernels.cpu.sieve import worth_sifting
from gsda.kernels.cpu.simd import FAST_INTEGERS
from gsda.models.layers import frozen
from gsda.runtime.batches import attack_batch_size, default_device, device_name, reduced_precision
from gsda.settings.registry import ATTACKS, DEFENSES, VICTIMS
from gsda.training import loop
from gsda.training.recipes import Recipe
from gsda.training.victims import train_victim

DEVICE = default_device()
GPU = DEVICE.type == "cuda"
TARGETS = 9 if GPU else 1  # of each shape: the paper's nine, where batches are large enough
BATCHES = (36, 126, 504) if GPU else (1, 4, 16, 32)
REPEATS = 5 if GPU else 3
LEAST_SECONDS = 0 if GPU else 2  # a few short repeats can all fall in one busy spell
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4  # glibc's


@cache
def clouds(count, points=1024, repeats=1):
    names, rng = list(SHAPES), np.random.default_rng(count)
    shapes = [sample_shape(names[i % len(names)], points, rng) for i in range(count // repeats)]
    return to_unit_ball(torch.from_numpy(np.stack(shapes).repeat(repeats, 0))).to(DEVICE)


attacked = partial(clouds, repeats=TARGETS)


def seconds(work, repeats=REPEATS):
    """The least, which others on the machine disturb least, after one call to warm up."""
    times = []
    while len(times) <= repeats or sum(times[1:]) < LEAST_SECONDS:
        start = time.perf_counter()
        work()
        torch.accelerator.synchronize() if GPU else None
        times.append(time.perf_counter() - start)
    return min(times[1:])


@cache
def fastest_product():
    """The operations a second of a large matrix product, and the way to it."""
    square = torch.rand(*[8192 if GPU else 2048] * 2, device=DEVICE)
    square = square.half() if GPU else square
    ways = [plain.product] if GPU else [plain.product, plain.convolution]
    rates = [(2 * len(square) ** 3 / seconds(partial(w, square, square), 20), w) for w in ways]
    return max(rates, key=lambda pair: pair[0])


def plainly(*wrap):
    return plain.operations(fastest_product()[1], *wrap)


class MeasuredError(Exception):
    """Carries a measurement out of an attack, whose remaining steps are of no interest."""


@dataclass(frozen=True)
class Probe(Problem):
    measure: object = field(default=None, kw_only=True)

    def repeater(self, step):
        if not self.replay:
            raise MeasuredError(self.measure(step))
        raise MeasuredError(self.measure(partial(super().repeater(step), 10)) / 10)


def step_cost(method, model, points, measure=seconds, replay=False):
    """`measure` of one step of the attack, for each cloud. Its set-up is left out."""
    labels = torch.zeros(len(points), dtype=torch.long, device=DEVICE)
    goal, options = Goal(labels, labels + 1), dict(ATTACKS[method].defaults)
    del options["margin"]
    problem = Probe(points, goal, model, model, Draws(points, 0), replay, measure=measure)
    try:
        with reduced_precision(True):
            run = partial(ATTACKS[method].load(), problem, **options)
            if method == "drop":  # its steps differ in size, so it has none to repeat
                return measure(partial(run, steps=1)) / len(points)
            run()
    except MeasuredError as result:
        return result.args[0] / len(points)


def products(work):
    """The operations of the matrix products in `work`, but for the sparse ones behind a maximum.

    On a CPU, those that can be made in 16 bits count half and those in 8 bits a quarter.
    """
    sifted, dense = [], portable.linear_max

    def linear_max(inputs, weight):
        if not GPU and worth_sifting(*inputs.shape[1:]):
            sifted.append(2 * inputs.numel() * len(weight))
        return dense(inputs, weight)

    sparse = {
        "linear_max_inputs": lambda grad, _, w, rows: grad.new_zeros(len(grad), rows, w.shape[1]),
        "linear_max_weight": lambda grad, _, x: grad.new_zeros(grad.shape[1], x.shape[2]),
    }
    with (
        FlopCounterMode(display=False) as counter,
        mock.patch.object(kernels, "_backend", lambda tensor: portable),
        mock.patch.multiple(portable, linear_max=linear_max, **sparse),
    ):
        work()
    return (counter.get_total_flops() - sum(sifted) / 2) / (2 if FAST_INTEGERS and not GPU else 1)


def best(cost, batches):
    times = []
    for batch in batches:
        try:
            times.append(cost(batch))
        except torch.OutOfMemoryError:
            break
    return min(times)


def victim(name):
    torch.manual_seed(0)
    if name == "gvg":
        return GatherVectors(40).to(DEVICE)
    if name == "pointguard":
        base = gsda.build_model("pointnet", points=16)
        return PointGuard(base, **DEFENSES[name].defaults).surrogate().to(DEVICE)
    return gsda.build_model(name).to(DEVICE)


def usual_batch(model):
    return attack_batch_size(model, 1024, DEVICE) // TARGETS * TARGETS


def attack_row(method, name):
    model = victim(name).eval().requires_grad_(False)
    heavy = name in ("point-transformer", "pointmlp")
    large = name == "pointnet" or (GPU and name != "dgcnn")
    batches = BATCHES[: 1 if heavy else None if large else 2]
    points = attacked(batches[0] if heavy and GPU else usual_batch(model))
    fast = frozen(model)
    row = {"ours": step_cost(method, fast, points, replay=GPU and name in VICTIMS)}
    # The counter cannot follow a leaf into a module, hence the copy.
    row["products"] = step_cost(method, lambda x: fast(x.clone()), points[:1], products)
    with plainly():
        row["plain"] = best(lambda n: step_cost(method, model, attacked(n)), batches)
    if GPU and not heavy:
        row["compiled"] = best(lambda n: compiled_cost(method, model, attacked(n)), batches)
    return row


def compiled_cost(method, model, points):
    torch.compiler.reset()
    compiled = torch.autocast("cuda", torch.float16)(torch.compile(model, dynamic=False))
    with plainly(partial(torch.compile, dynamic=False)):
        return step_cost(method, lambda x: compiled(x).float(), points)


def training_row(name):
    model = victim(name)

    def cost(steps, measure):
        points = clouds(32).repeat(steps, 1, 1)
        labels = torch.arange(len(points), device=DEVICE) % 40
        return measure(lambda: train_victim(model, points, labels, Recipe(1), 0)) / len(points)

    row = {"products": cost(1, products)}
    # On a GPU, an epoch of ModelNet40's length, with the recording of its step.
    timed = partial(seconds, repeats=1 if GPU else REPEATS)
    row["ours"] = cost(307 if GPU else 1, timed)
    eager = mock.patch.multiple(loop, fused=lambda model: nullcontext(), Replayed=lambda step: step)
    with plainly(), eager:
        return row | {"plain": cost(20 if GPU else 1, timed)}


def lowpass_row():
    points = clouds(64 if GPU else 16)
    matrices = spectral.laplacian(points)
    return {
        "ours": seconds(lambda: gsda.lowpass(points)) / len(points),
        "plain": seconds(lambda: torch.linalg.eigh(matrices)) / len(points),
        "products": 4 / 3 * 1024**3,  # reduction to tridiagonal form
    }


def defense_row(name):
    options, points = DEFENSES[name].defaults, clouds(256 if GPU else 4)
    function = DEFENSES[name].load()
    if DEFENSES[name].trained:
        function = function().to(DEVICE).eval().requires_grad_(False)
    seeded = {"seed": 0} if DEFENSES[name].random else {}

    def cost(defense):
        with torch.no_grad():
            return seconds(lambda: defense(points, **seeded, **options)) / len(points)

    row = {"ours": cost(frozen(function) if isinstance(function, nn.Module) else function)}
    with plainly():
        return row | {"plain": cost(function)}


def black_box():
    """The share of a GSDA++ step that is not the passes of a user's model of PointNet's cost."""
    free = nn.Sequential(nn.Flatten(), nn.Linear(3 * 1024, 2)).to(DEVICE)
    points, model = attacked(usual_batch(free)), victim("pointnet").eval()
    rest, leaf = step_cost("gsda++", free, points), points.clone().requires_grad_()
    with reduced_precision(True), plainly():
        passes = seconds(lambda: torch.autograd.grad(model(leaf).sum(), leaf)) / len(points)
    return rest / (rest + passes)


ROWS = {
    **{f"{m} step, {v}": partial(attack_row, m, v) for m, v in [
        *product(["gsda++"], [*VICTIMS, "gvg", "pointguard"]),
        *product([name for name in ATTACKS if name != "gsda++"], ["pointnet"]),
    ]},
    **{f"training, {v}": partial(training_row, v) for v in ("pointnet", "pointnet++", "dgcnn")},
    "low-pass": lowpass_row,
    **{f"defense, {d}": partial(defense_row, d) for d in ("srs", "sor", "dup-net", "if-defense")},
}  # fmt: skip


def main(words):
    if sys.platform == "linux":  # keep freed memory, as the workflow does; plain gains most by it
        ctypes.CDLL(None).mallopt(M_MMAP_MAX, 0)
        ctypes.CDLL(None).mallopt(M_TRIM_THRESHOLD, 2**31 - 1)
    peak, way = fastest_product()
    print(f"{device_name()}, {torch.get_num_threads()} threads, torch {torch.__version__}")
    print(f"A large {way.__name__} runs at {peak / 1e9:,.0f} GFLOP/s. Times are ms a cloud.\n")
    print("| Work | Plain | gsda | Gain | Over compiled | Floor | gsda over floor |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for name, measure in ROWS.items():
        if not words or any(word in name for word in words):
            row = measure()
            ours, floor = row["ours"], row.get("products", 0) / peak
            cells = [
                f"{1e3 * row['plain']:.4g}",
                f"{1e3 * ours:.3g}",
                f"{row['plain'] / ours:.1f}x",
            ]
            cells.append(f"{row['compiled'] / ours:.1f}x" if "compiled" in row else "")
            cells += [f"{1e3 * floor:.3g}", f"{ours / floor:.1f}x"] if floor else ["", ""]
            print(f"| {name} | {' | '.join(cells)} |", flush=True)
    if not words or "black-box" in words:
        print(f"\nOn a black-box model, {black_box():.1%} of a step is not the model's passes.")


if __name__ == "__main__":
    main(sys.argv[1:])
