"""The products inside the layers: a block of rows times a panel of channels, in registers.

Rows are packed into 32-bit words. A word is one float or, at reduced precision, two 16-bit
integers, which multiply twice as fast. Each row is then scaled to a length of 32,767, so no sum can
overflow, and a product is off by about 1e-5 of its two factors' lengths: as much as in TF32.
"""

import numpy as np
import torch
import torch.nn.functional as F
from numba import prange
from torch import Tensor

from gsda.kernels.cpu.jit import Array, kernel, loose_helper
from gsda.kernels.cpu.simd import (
    FAST_INTEGERS,
    TILE,
    WIDTH,
    float_tiles,
    fma,
    larger,
    load,
    pair_tiles,
    splat,
    store,
)
from gsda.runtime.batches import precision_is_reduced

BLOCK = 16 * TILE  # rows packed at once: they stay in the first-level cache
PANEL = 2 * WIDTH  # channels multiplied at once
_IN_ORDER = np.arange(BLOCK)
Layer = tuple[Array, Array, Array]  # panels, each channel's scale, and the bias


@loose_helper
def pack(rows: Array, words: Array, scales: Array) -> None:
    """Fill `words` so that `rows` is `words` times `scales`."""
    floats, shorts = words.view(np.float32), words.view(np.int16)
    depth = rows.shape[1]
    for r in range(len(rows)):
        if words.shape[1] == depth:
            for i in range(depth):
                floats[r, i] = rows[r, i]
            scales[r] = 1
        else:
            total = 1e-60  # in float64, where a vanishing gradient's square does not underflow
            for i in range(depth):
                total += np.float64(rows[r, i]) ** 2
            scales[r] = np.sqrt(total) / 32767
    if words.shape[1] < depth:
        for r in range(len(rows)):
            factor = np.float32(1) / scales[r]
            for i in range(depth):
                shorts[r, i] = np.int32(np.rint(rows[r, i] * factor))


@kernel
def _pack_panels(weight: Array, panels: Array, scales: Array) -> None:
    for panel in prange(len(panels)):
        words, first = np.zeros((PANEL, panels.shape[1]), np.int32), panel * PANEL
        pack(weight[first : first + PANEL], words, scales[first:])
        for i in range(panels.shape[1]):
            for c in range(PANEL):
                panels[panel, i, c] = words[c, i]


def in_pairs(depth: int) -> bool:
    """Whether rows of this depth are packed as 16-bit integers."""
    return FAST_INTEGERS and depth >= 32 and precision_is_reduced()


def panels_of(weight: Tensor) -> tuple[Tensor, Tensor]:
    """`weight` (..., channels, depth) as words (..., panels, depth, PANEL), and channel scales."""
    *batch, channels, depth = weight.shape
    if channels % PANEL:
        weight = F.pad(weight, (0, 0, 0, -channels % PANEL))
    rows = weight.contiguous().view(-1, depth)
    words = -(-depth // 2) if in_pairs(depth) else depth
    panels = torch.empty(len(rows) // PANEL, words, PANEL, dtype=torch.int32)
    scales = torch.empty(len(rows))
    _pack_panels(rows, panels, scales)
    return panels.view(*batch, -1, words, PANEL), scales.view(*batch, -1)


@loose_helper
def scratch_for(panels: Array) -> tuple[Array, Array, Array]:
    words = np.zeros((BLOCK, panels.shape[1]), np.int32)
    return words, np.empty(BLOCK, np.float32), np.empty((BLOCK, PANEL), np.float32)


@loose_helper
def multiply(words: Array, rows: Array, panel: Array, sums: Array) -> None:
    """`sums` of the `words` that `rows` were packed into."""
    if words.shape[1] < rows.shape[1]:
        pair_tiles(words, len(rows), panel, sums)
    else:
        float_tiles(words, len(rows), panel, sums)


@loose_helper
def apply_to_block(
    rows: Array, places: Array, layer: Layer, slope: float, scratch: Array, out: Array
) -> None:
    """Write the layer's result for each of a block of `rows` to its place in `out`."""
    (panels, sizes, bias), (words, scales, sums) = layer, scratch
    pack(rows, words, scales)
    for panel in range(len(panels)):
        multiply(words, rows, panels[panel], sums)
        for r in range(len(rows)):
            for half in (0, WIDTH):
                c = panel * PANEL + half
                y = load(sums, r * PANEL + half) * splat(scales[r])
                y = fma(y, load(sizes, c), load(bias, c))
                store(out[places[r]], c, larger(y, y * splat(slope)))


@loose_helper
def apply(rows: Array, layer: Layer, slope: float, scratch: Array, out: Array) -> None:
    """Write the layer's result for any number of `rows` to the top of `out`."""
    for first in range(0, len(rows), BLOCK):
        apply_to_block(rows[first : first + BLOCK], _IN_ORDER, layer, slope, scratch, out[first:])
