"""A few rows times large matrices, at the speed of memory. BLAS spends longer packing them."""

import numpy as np
import torch
from numba import prange
from torch import Tensor

from gsda.kernels.constants import is_constant, kept
from gsda.kernels.cpu.jit import Array, kernel, loose_helper, parts_each, share
from gsda.kernels.cpu.panels import PANEL, apply, in_pairs, panels_of, scratch_for

FEW_ROWS = 12


@loose_helper
def _dots(rows: Array, matrix: Array, start: int, stop: int, out: Array) -> None:
    """`out = rows @ matrix.T` in these columns, four at a time."""
    for a in range(start, stop, 4):
        b, c, d = min(a + 1, stop - 1), min(a + 2, stop - 1), min(a + 3, stop - 1)
        for r in range(len(rows)):
            s = t = u = v = np.float32(0)
            for i in range(rows.shape[1]):
                x = rows[r, i]
                s, t = s + x * matrix[a, i], t + x * matrix[b, i]
                u, v = u + x * matrix[c, i], v + x * matrix[d, i]
            out[r, d], out[r, c], out[r, b], out[r, a] = v, u, t, s


@loose_helper
def _sums(rows: Array, matrix: Array, start: int, stop: int, out: Array) -> None:
    """`out += rows @ matrix` over these rows of `matrix`, four at a time."""
    for a in range(start, stop, 4):
        b, c, d = min(a + 1, stop - 1), min(a + 2, stop - 1), min(a + 3, stop - 1)
        for r in range(len(rows)):
            s, t = rows[r, a], rows[r, b] * np.float32(b > a)
            u, v = rows[r, c] * np.float32(c > b), rows[r, d] * np.float32(d > c)
            for i in range(out.shape[1]):
                half = s * matrix[a, i] + t * matrix[b, i]
                out[r, i] += half + u * matrix[c, i] + v * matrix[d, i]


@kernel
def _product(rows: Array, matrices: Array, transposed: bool, out: Array) -> None:
    parts, size = out.shape[1], matrices.shape[1]
    for task in prange(len(out) * parts):
        b, part = np.int64(task) // parts, np.int64(task) % parts
        start, stop = share(size, part, parts)
        if transposed:
            _dots(rows[b], matrices[b], start, stop, out[b, part])
        else:
            _sums(rows[b], matrices[b], start, stop, out[b, part])


@kernel
def _packed_product(rows: Array, panels: Array, sizes: Array, no_bias: Array, out: Array) -> None:
    parts, each = out.shape[1], out.shape[3] // PANEL
    for task in prange(len(out) * parts):
        b, part = np.int64(task) // parts, np.int64(task) % parts
        own = panels[b, part * each : (part + 1) * each]
        layer = own, sizes[b, part * each * PANEL :], no_bias
        apply(rows[b], layer, 1.0, scratch_for(own), out[b, part])


def product(rows: Tensor, matrices: Tensor) -> Tensor:
    parts = parts_each(len(rows))
    if in_pairs(rows.shape[2]) and is_constant(matrices):
        panels, sizes = kept(panels_of, matrices.mT)  # half as much to read
        width = -(-panels.shape[1] // parts) * PANEL
        out = torch.empty(len(rows), parts, rows.shape[1], width)
        _packed_product(rows, panels, sizes, torch.zeros(width), out)
        return out.transpose(1, 2).flatten(2)[..., : matrices.shape[2]].contiguous()
    if rows.shape[1] > FEW_ROWS:
        return rows @ matrices
    transposed = not matrices.is_contiguous()
    out = torch.zeros(len(rows), parts, rows.shape[1], matrices.shape[2])
    _product(rows, (matrices.mT if transposed else matrices).contiguous(), transposed, out)
    return out.sum(1) if parts > 1 else out[:, 0]
