"""`gsda.attack` on PointNet from the smallest input to the largest: python -m benchmarks.sizes

Each size has a fresh process, so that its peak memory is its own.
"""

import resource
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from unittest import mock

import torch

import gsda
from benchmarks.speed import GPU, clouds, victim
from gsda.attacks.engine import Problem


def measure(points, attacks):
    """Seconds of set-up for each shape and of a step for each attack, and peak gigabytes."""
    model, stepping, repeater = victim("pointnet"), [], Problem.repeater
    gsda.attack(model, clouds(1, 64), [0], steps=1, rounds=1)
    shapes, steps = max(1, attacks // 9), 500 if GPU else 1 if attacks > 1 else 10
    batch = clouds(attacks, points, attacks // shapes)
    targets = 1 + torch.arange(attacks) % 9

    def timed(repeat, *args):
        repeat(1)  # a first step packs the bases, which is set-up
        torch.accelerator.synchronize() if GPU else None
        start = time.perf_counter()
        repeat(*args)
        torch.accelerator.synchronize() if GPU else None
        stepping.append(time.perf_counter() - start)

    start = time.perf_counter()
    with mock.patch.object(Problem, "repeater", lambda *args: partial(timed, repeater(*args))):
        gsda.attack(model, batch, 0 * targets, targets=targets, steps=steps, rounds=1)
    rest = time.perf_counter() - start - sum(stepping)
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    return sum(stepping) / steps / attacks, rest / attacks, memory


if __name__ == "__main__":
    print("| Points | Attacks | Step, ms | Set-up and judging, ms | Host memory, GB |")
    print("|--:|--:|--:|--:|--:|")
    sizes = [(256, 1), (256, 2250), (1024, 1), (1024, 2250), (10_000, 1)]
    for points, attacks in sizes:
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            step, rest, memory = pool.submit(measure, points, attacks).result()
        print(f"| {points:,} | {attacks:,} | {1e3 * step:.3g} | {1e3 * rest:,.0f} | {memory:.1f} |")
