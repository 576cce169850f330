"""Sums of outer products over many rows: a layer's weight gradient, or second moments."""

import numpy as np
import torch
from numba import prange
from torch import Tensor

from gsda.kernels import portable
from gsda.kernels.cpu.jit import Array, kernel, loose_helper, share
from gsda.kernels.cpu.panels import PANEL
from gsda.kernels.cpu.pooling import padded
from gsda.kernels.cpu.simd import TILE, WIDTH, float_tiles, load, store

_DEPTH = 240  # rows multiplied at once; no power of two, whose columns would share cache lines


@loose_helper
def add_outer(
    left: Array, outputs: Array, right: Array, slope: float, out: Array, totals: Array
) -> None:
    """Add `left.T @ right` to `out` and `left`'s rows to `totals`, `left` passing a ReLU back."""
    columns, width = out.shape
    words, line = np.zeros((columns + TILE, _DEPTH), np.float32), np.empty(columns, np.float32)
    panel, sums = np.zeros((_DEPTH, PANEL), np.float32), np.empty((len(words), PANEL), np.float32)
    for first in range(0, len(left), _DEPTH):
        count = min(_DEPTH, len(left) - first)
        panel[count:] = 0
        for j in range(count):
            row, active = left[first + j], outputs[first + j]
            for c in range(columns):
                line[c] = row[c] * (np.float32(1) if active[c] > 0 else np.float32(slope))
                totals[c] += line[c]
            for c in range(columns):
                words[c, j] = line[c]
        for start in range(0, width, PANEL):
            for j in range(count):
                for half in (0, WIDTH):
                    store(panel, j * PANEL + half, load(right, (first + j) * width + start + half))
            float_tiles(words, columns, panel, sums)
            for c in range(columns):
                for half in (0, WIDTH):
                    at = c * width + start + half
                    store(out, at, load(out, at) + load(sums, c * PANEL + half))


@kernel
def _outer(
    left: Array, outputs: Array, right: Array, slope: float, out: Array, totals: Array
) -> None:
    for part in prange(len(out)):
        a, b = share(len(left), part, len(out))
        add_outer(left[a:b], outputs[a:b], right[a:b], slope, out[part], totals[part])


def linear_weight(
    grad: Tensor, outputs: Tensor, rows: Tensor, slope: float
) -> tuple[Tensor, Tensor]:
    parts = torch.get_num_threads()
    if len(rows) < parts * _DEPTH:
        return portable.linear_weight(grad, outputs, rows, slope)
    right = padded(rows)
    out = torch.zeros(parts, grad.shape[1], right.shape[1])
    totals = torch.zeros(out.shape[:2])
    _outer(grad, outputs, right, float(slope), out, totals)
    return out.sum(0)[:, : rows.shape[1]], totals.sum(0)


def outer(left: Tensor, right: Tensor) -> tuple[Tensor, Tensor]:
    return linear_weight(left, left, right, 1)
