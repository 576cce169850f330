"""The nearest point to each query, quickly where the queries are those points slightly moved.

Queries are sorted along their widest axis and taken in runs. No query's answer is farther than the
point of its own index, so a run need only look at a slab of the cloud. For unrelated clouds that
slab is all of it. As on a GPU, distances use no fused multiply-adds.
"""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numba import prange
from torch import Tensor

from gsda.kernels.cpu.jit import Array, helper, kernel, parts_each, share
from gsda.kernels.cpu.neighbours import planes_of
from gsda.kernels.cpu.simd import WIDTH, above, challenge, load, lowest_bit, splat, store

_RUN = 2 * WIDTH
_WORD = 64  # points whose bits fill an integer


@helper
def _slab(queries: Array, run: Array, points: Array, axis: int) -> tuple[float, float]:
    """Bounds on this coordinate that the answers lie strictly between, whatever the rounding."""
    low, high = np.inf, -np.inf
    for q in run:
        own, squared = min(q, len(points) - 1), 0.0
        for c in range(3):
            squared += (np.float64(queries[q, c]) - points[own, c]) ** 2
        reach = 1.001 * np.sqrt(squared) + 1e-6 * abs(queries[q, axis]) + 1e-18
        low, high = min(low, queries[q, axis] - reach), max(high, queries[q, axis] + reach)
    return low, high


@helper
def _inside(line: Array, first: int, low: float, high: float) -> int:
    """A bit for each of a word of coordinates, set where it lies between the bounds."""
    bits = 0
    for at in range(0, _WORD, WIDTH):
        values = load(line, first + at)
        bits |= (above(values, splat(low)) & above(splat(high), values)) << at
    return bits


@helper
def _closeness(planes: Array, q: int, points: Array, j: int) -> Any:
    """Minus the squared distances from a vector of queries to the point `j`."""
    dx = load(planes, q) - splat(points[j, 0])
    dy = load(planes, q + _RUN) - splat(points[j, 1])
    dz = load(planes, q + 2 * _RUN) - splat(points[j, 2])
    return splat(-0.0) - (dx * dx + dy * dy + dz * dz)


@helper
def _answer(
    queries: Array, order: Array, points: Array, axis: int, line: Array, out: Array
) -> None:
    planes, winners = np.zeros((3, _RUN), np.float32), np.empty(_RUN, np.int32)
    for start in range(0, len(order), _RUN):
        run = order[start : start + _RUN]
        for i, q in enumerate(run):
            for c in range(3):
                planes[c, i] = queries[q, c]
        low, high = _slab(queries, run, points, axis)
        left = right = (splat(-np.inf), splat(0))
        for first in range(0, len(line), _WORD):
            bits = _inside(line, first, low, high)
            while bits:
                j = np.uint32(first + lowest_bit(bits))
                left = challenge(left, _closeness(planes, 0, points, j), splat(j))
                right = challenge(right, _closeness(planes, WIDTH, points, j), splat(j))
                bits &= bits - 1
        store(winners, 0, left[1])
        store(winners, WIDTH, right[1])
        for i, q in enumerate(run):
            out[q] = winners[i]


@kernel
def _nearest(
    queries: Array, order: Array, points: Array, axes: Array, lines: Array, parts: int, out: Array
) -> None:
    for task in prange(len(out) * parts):
        b, part = np.int64(task) // parts, np.int64(task) % parts
        start, stop = share(order.shape[1], part, parts)
        _answer(queries[b], order[b, start:stop], points[b], axes[b], lines[b], out[b])


def nearest(queries: Tensor, points: Tensor) -> Tensor:
    clouds, planes = torch.arange(len(points)), planes_of(queries)
    axes = (planes.amax(2) - planes.amin(2)).argmax(1)
    order = planes[clouds, axes].numpy().argsort(1)  # several times faster than torch's
    lines = F.pad(points[clouds, :, axes], (0, -points.shape[1] % _WORD), value=torch.nan)
    out = torch.empty(queries.shape[:2], dtype=torch.int64)
    _nearest(queries, order, points, axes, lines, parts_each(len(points)), out)
    return out
