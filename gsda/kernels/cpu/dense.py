"""Linear layers on many rows, fused with the activation that follows them."""

import numpy as np
import torch
from numba import prange
from torch import Tensor

from gsda.kernels import portable
from gsda.kernels.constants import kept
from gsda.kernels.cpu.jit import Array, kernel, loose_helper, share
from gsda.kernels.cpu.panels import BLOCK, Layer, apply, apply_to_block, panels_of, scratch_for
from gsda.kernels.cpu.pooling import padded
from gsda.kernels.cpu.thin import FEW_ROWS, product


@kernel
def _linear(
    rows: Array, panels: Array, sizes: Array, bias: Array, slope: float, parts: int, out: Array
) -> None:
    for part in prange(parts):
        start, stop = share(len(rows), part, parts)
        apply(rows[start:stop], (panels, sizes, bias), slope, scratch_for(panels), out[start:stop])


def linear(rows: Tensor, weight: Tensor, bias: Tensor, slope: float) -> Tensor:
    if len(rows) <= FEW_ROWS:
        return portable.activated(product(rows[None], weight.T[None])[0] + bias, slope)
    panels, sizes = kept(panels_of, weight)
    out = torch.empty(len(rows), len(sizes))
    _linear(rows, panels, sizes, padded(bias), float(slope), torch.get_num_threads(), out)
    return out[:, : len(weight)].contiguous()


@loose_helper
def _back_rows(grad: Array, outputs: Array, layer: Layer, slope: float, out: Array) -> None:
    """Before a pooled layer most rows have no gradient, so only the others are multiplied."""
    scratch, places = scratch_for(layer[0]), np.empty(BLOCK, np.int64)
    rows, bits, count = np.empty((BLOCK, grad.shape[1]), np.float32), grad.view(np.int32), 0
    for j in range(len(grad)):
        seen = np.int32(0)
        for c in range(grad.shape[1]):
            seen = np.int32(seen | bits[j, c])
        if seen & 0x7FFFFFFF:
            for c in range(grad.shape[1]):
                passed = np.float32(1) if outputs[j, c] > 0 else np.float32(slope)
                rows[count, c] = grad[j, c] * passed
            places[count] = j
            count += 1
        else:
            for i in range(out.shape[1]):
                out[j, i] = 0
        if count == BLOCK or j == len(grad) - 1:
            apply_to_block(rows[:count], places, layer, 1.0, scratch, out)
            count = 0


@kernel
def _linear_inputs(
    grad: Array, outputs: Array, panels: Array, sizes: Array, slope: float, parts: int, out: Array
) -> None:
    for part in prange(parts):
        start, stop = share(len(grad), part, parts)
        layer = panels, sizes, np.zeros_like(sizes)
        _back_rows(grad[start:stop], outputs[start:stop], layer, slope, out[start:stop])


def linear_inputs(grad: Tensor, outputs: Tensor, weight: Tensor, slope: float) -> Tensor:
    if len(grad) <= FEW_ROWS:
        return product(portable.through(grad, outputs, slope)[None], weight[None])[0]
    panels, sizes = kept(panels_of, weight.T)
    out = torch.empty(len(grad), len(sizes))
    _linear_inputs(grad, outputs, panels, sizes, float(slope), torch.get_num_threads(), out)
    return out[:, : weight.shape[1]].contiguous()
