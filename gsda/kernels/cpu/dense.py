"""Linear layers on many rows, fused with the activation or the maximum that follows them.

Rows are packed into 32-bit words. A word is one float or, at reduced precision, two 16-bit
integers, which multiply twice as fast. Each row is then scaled to a length of 32,767, so no sum can
overflow, and a product is off by about 1e-5 of its two factors' lengths: as much as in TF32.
"""

import numpy as np
import torch
from numba import prange
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from gsda.kernels import portable
from gsda.kernels.cpu.jit import Array, kernel, loose_helper, share
from gsda.kernels.cpu.pooling import contest, crown, padded
from gsda.kernels.cpu.simd import (
    FAST_PAIRS,
    TILE,
    WIDTH,
    challenge,
    float_tile,
    fma,
    load,
    pair_tile,
    splat,
    store,
    times,
)
from gsda.kernels.cpu.thin import FEW_ROWS, product
from gsda.runtime.batches import precision_is_reduced

_BLOCK = 16 * TILE  # rows packed at once: they stay in the first-level cache
_PANEL = 2 * WIDTH  # channels multiplied at once
_PLACES = np.arange(_BLOCK, dtype=np.float32)
_PACKED = WeakIdKeyDictionary()


@loose_helper
def _pack(rows: Array, words: Array, scales: Array) -> None:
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
        words, first = np.zeros((_PANEL, panels.shape[1]), np.int32), panel * _PANEL
        _pack(weight[first : first + _PANEL], words, scales[first:])
        for i in range(panels.shape[1]):
            for c in range(_PANEL):
                panels[panel, i, c] = words[c, i]


def _panels(weight: Tensor) -> tuple[Tensor, Tensor]:
    """`weight` as words (panels, depth, _PANEL), and each channel's scale."""
    channels, depth = weight.shape
    if FAST_PAIRS and depth >= 32 and precision_is_reduced():
        depth = -(-depth // 2)
    panels = torch.empty(-(-channels // _PANEL), depth, _PANEL, dtype=torch.int32)
    scales = torch.zeros(len(panels) * _PANEL)
    _pack_panels(weight.contiguous(), panels, scales)
    return panels, scales


def _constant_panels(weight: Tensor, transposed: bool) -> tuple[Tensor, Tensor]:
    """`_panels`, kept for as long as the weight lives unchanged."""
    kept, key = _PACKED.setdefault(weight, {}), (transposed, precision_is_reduced())
    version = object() if weight.is_inference() else weight._version  # those count no changes
    if key not in kept or kept[key][0] != version:
        kept[key] = version, _panels(weight.T if transposed else weight)
    return kept[key][1]


@loose_helper
def _scratch(panels: Array) -> tuple[Array, Array, Array]:
    words = np.zeros((_BLOCK, panels.shape[1]), np.int32)
    return words, np.empty(_BLOCK, np.float32), np.empty((_BLOCK, _PANEL), np.float32)


@loose_helper
def _multiply(words: Array, rows: Array, panels: Array, panel: int, sums: Array) -> None:
    """`sums` of the `words` that `rows` were packed into."""
    for r in range(0, len(rows), TILE):
        if words.shape[1] < rows.shape[1]:
            pair_tile(words, r, panels, panel, sums)
        else:
            float_tile(words, r, panels, panel, sums)


@loose_helper
def _linear_rows(
    rows: Array, places: Array, layer: tuple[Array, ...], slope: float, scratch: Array, out: Array
) -> None:
    """Write the layer's result for each of a block of `rows` to its place in `out`."""
    (panels, sizes, bias), (words, scales, sums) = layer, scratch
    _pack(rows, words, scales)
    for panel in range(len(panels)):
        _multiply(words, rows, panels, panel, sums)
        for r in range(len(rows)):
            for half in (0, WIDTH):
                c = panel * _PANEL + half
                y = times(load(sums, r * _PANEL + half), splat(scales[r]))
                y = fma(y, load(sizes, c), load(bias, c))
                leak = times(y, splat(slope))
                store(out, places[r] * out.shape[1] + c, challenge((y, y), leak, leak)[0])


@kernel
def _linear(
    rows: Array, panels: Array, sizes: Array, bias: Array, slope: float, parts: int, out: Array
) -> None:
    for part in prange(parts):
        scratch = _scratch(panels)
        start, stop = share(len(rows), part, parts)
        for first in range(start, stop, _BLOCK):
            last = min(first + _BLOCK, stop)
            places = np.arange(first, last)
            _linear_rows(rows[first:last], places, (panels, sizes, bias), slope, scratch, out)


def linear(rows: Tensor, weight: Tensor, bias: Tensor, slope: float) -> Tensor:
    if len(rows) <= FEW_ROWS:
        return portable.activated(product(rows[None], weight.T[None])[0] + bias, slope)
    panels, sizes = _constant_panels(weight, False)
    out = torch.empty(len(rows), len(sizes))
    _linear(rows, panels, sizes, padded(bias), float(slope), torch.get_num_threads(), out)
    return out[:, : len(weight)].contiguous()


@loose_helper
def _back_rows(
    grad: Array, outputs: Array, layer: tuple[Array, ...], slope: float, out: Array
) -> None:
    """Before a pooled layer most rows have no gradient, so only the others are multiplied."""
    scratch, places = _scratch(layer[0]), np.empty(_BLOCK, np.int64)
    rows, bits, count = np.empty((_BLOCK, grad.shape[1]), np.float32), grad.view(np.int32), 0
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
        if count == _BLOCK or j == len(grad) - 1:
            _linear_rows(rows[:count], places, layer, 1.0, scratch, out)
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
    panels, sizes = _constant_panels(weight, True)
    out = torch.empty(len(grad), len(sizes))
    _linear_inputs(grad, outputs, panels, sizes, float(slope), torch.get_num_threads(), out)
    return out[:, : weight.shape[1]].contiguous()


@loose_helper
def _max_group(
    group: Array, panels: Array, scratch: Array, best: Array, winners: Array, at: int
) -> None:
    words, scales, sums = scratch
    for first in range(0, len(group), _BLOCK):
        rows = group[first : first + _BLOCK]
        _pack(rows, words, scales)
        for panel in range(len(panels)):
            _multiply(words, rows, panels, panel, sums)
            c = at + panel * _PANEL
            left = right = (splat(-np.inf), splat(0))
            if first:
                left = load(best, c), load(winners, c)
                right = load(best, c + WIDTH), load(winners, c + WIDTH)
            for r in range(len(rows)):
                scale, j = splat(scales[r]), splat(_PLACES[r] + np.float32(first))
                left = challenge(left, times(load(sums, r * _PANEL), scale), j)
                right = challenge(right, times(load(sums, r * _PANEL + WIDTH), scale), j)
            crown(best, winners, c, left, right)


@kernel
def _linear_max(inputs: Array, panels: Array, parts: int, best: Array, winners: Array) -> None:
    """Each part takes an equal run of the panels of all groups, so even one group is shared."""
    for part in prange(parts):
        scratch, count = _scratch(panels), len(panels)
        start, stop = share(len(inputs) * count, part, parts)
        for g in range(start // count, -(-stop // count)):
            first = max(start - g * count, 0)
            own = panels[first : stop - g * count]
            _max_group(inputs[g], own, scratch, best, winners, (g * count + first) * _PANEL)


def linear_max(inputs: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    panels, sizes = _panels(weight)
    shape, threads = (len(inputs), len(weight)), torch.get_num_threads()
    best, winners = contest(_linear_max, shape, inputs, panels, threads)
    return best.mul_(sizes[: len(weight)]), winners


@kernel
def _linear_max_inputs(grad: Array, winners: Array, weight: Array, out: Array) -> None:
    for g in prange(len(out)):
        for c in range(len(weight)):
            scale, j = grad[g, c], np.uint32(winners[g, c])
            if scale != 0:
                for i in range(weight.shape[1]):
                    out[g, j, i] += scale * weight[c, i]


def linear_max_inputs(grad: Tensor, winners: Tensor, weight: Tensor, rows: int) -> Tensor:
    out = torch.zeros(len(grad), rows, weight.shape[1])
    _linear_max_inputs(grad, winners, weight, out)
    return out


@kernel
def _linear_max_weight(grad: Array, winners: Array, inputs: Array, out: Array) -> None:
    for block in prange(-(-len(out) // 32)):
        for g in range(len(inputs)):
            for c in range(32 * block, min(32 * block + 32, len(out))):
                scale, j = grad[g, c], np.uint32(winners[g, c])
                if scale != 0:
                    for i in range(out.shape[1]):
                        out[c, i] += scale * inputs[g, j, i]


def linear_max_weight(grad: Tensor, winners: Tensor, inputs: Tensor) -> Tensor:
    out = torch.zeros(grad.shape[1], inputs.shape[2])
    _linear_max_weight(grad, winners, inputs, out)
    return out
