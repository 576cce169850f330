"""The layers before a maximum, a group of rows at a time, so that none of them leaves the cache.

A group is a cloud or, given edges, the ball around a centre. Empty arrays stand for no edges and
no sieve, which spares Numba a compilation for each case.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor

from gsda.kernels.constants import kept
from gsda.kernels.cpu.hidden import Layers, Packed, backward, forward, room_for, through_relu
from gsda.kernels.cpu.jit import Array, kernel, loose_helper, share
from gsda.kernels.cpu.panels import BLOCK, PANEL, Layer, multiply, pack, panels_of, scratch_for
from gsda.kernels.cpu.pooling import contest, crown, padded
from gsda.kernels.cpu.sieve import coarse_panels, sift, worth_sifting
from gsda.kernels.cpu.simd import WIDTH, challenge, load, splat
from gsda.kernels.portable import Hidden

_PLACES = np.arange(BLOCK, dtype=np.float32)
Pair = tuple[Any, Any]  # as edges, the centres' rows and their neighbours


def fits(*widths: int, ball: int = 0) -> bool:
    """All do, since the scratch arrays are laid out for them."""
    return True


def _balls(near: Tensor | None, index: Tensor | None) -> Pair:
    if near is None or index is None:
        return torch.empty(0, 0), torch.empty(0, 0, dtype=torch.int64)
    return near.flatten(0, 1), index.flatten(0, 1)


@loose_helper
def _edge(far: Array, near: Array, out: Array) -> None:
    for i in range(len(out)):
        out[i] = max(far[i] + near[i], np.float32(0))


@loose_helper
def _ball(cloud: Array, near: Array, index: Array, out: Array) -> Array:
    """A ball's rows, less the repeats of the first that fill it up: those could never win."""
    size = len(index)
    while size > 1 and index[size - 1] == index[0]:
        size -= 1
    for slot in range(size):
        _edge(cloud[index[slot]], near, out[slot])
    return out[:size]


@loose_helper
def _max_rows(
    group: Array, panels: Array, sizes: Array, scratch: Array, best: Array, winners: Array
) -> None:
    words, scales, sums = scratch
    for first in range(0, len(group), BLOCK):
        rows = group[first : first + BLOCK]
        pack(rows, words, scales)
        for panel in range(len(panels)):
            multiply(words, rows, panels[panel], sums)
            c = panel * PANEL
            left = right = (splat(-np.inf), splat(0))
            if first:
                left = load(best, c), load(winners, c)
                right = load(best, c + WIDTH), load(winners, c + WIDTH)
            for r in range(len(rows)):
                scale, j = splat(scales[r]), splat(_PLACES[r] + np.float32(first))
                left = challenge(left, load(sums, r * PANEL) * scale, j)
                right = challenge(right, load(sums, r * PANEL + WIDTH) * scale, j)
            crown(best, winners, c, left, right)
    for c in range(len(panels) * PANEL):
        best[c] *= sizes[c]


@loose_helper
def _max_groups(
    inputs: Array, edges: Pair, layers: Any, span: Pair, best: Array, winners: Array
) -> None:
    """`span` counts the panels of all groups, one group after the other."""
    (near, index), (hidden, panels, sizes, exact), (start, stop) = edges, layers, span
    formed = np.empty((index.shape[1], inputs.shape[2]), np.float32)
    room = room_for(hidden, index.shape[1] or inputs.shape[1])
    for_last, count = scratch_for(panels), len(panels)
    for g in range(start // count, -(-stop // count)):
        b = g * len(inputs) // len(best)
        rows = _ball(inputs[b], near[g], index[g], formed) if len(index) else inputs[b]
        rows = forward(rows, hidden, b, room)
        first = max(start - g * count, 0)
        own, c = panels[first : stop - g * count], first * PANEL
        if len(exact):
            sift(rows, own, exact[c:], best[g, c:], winners[g, c:])
        else:
            _max_rows(rows, own, sizes[c:], for_last, best[g, c:], winners[g, c:])


@kernel
def _layers_max(
    inputs: Array, edges: Pair, hidden: Packed, last: Layer, parts: int, best: Array, winners: Array
) -> None:
    panels, sizes, biases = hidden  # a parallel loop takes no tuple of tuples
    for part in prange(parts):
        span = share(len(best) * len(last[0]), part, parts)  # so that even one group is shared
        layers = (panels, sizes, biases), last[0], last[1], last[2]
        _max_groups(inputs, edges, layers, span, best, winners)


def layers_max(
    inputs: Tensor, edges: Pair, hidden: Sequence[Hidden], weight: Tensor
) -> tuple[Tensor, Tensor]:
    """The maxima and their rows, for each cloud of `inputs` or each centre of `edges`."""
    groups, rows = inputs.shape[:2] if edges[1] is None else edges[1].flatten(0, 1).shape
    weight = padded(weight) if hidden else weight  # as the hidden layers' channels are
    if worth_sifting(rows, weight.shape[1]):
        last = kept(coarse_panels, weight), torch.empty(0), weight
    else:
        last = *kept(panels_of, weight), weight[:0]
    given = inputs, _balls(*edges), Layers(hidden).packed(), last, torch.get_num_threads()
    return contest(_layers_max, (groups, len(weight)), *given)


def linear_max(inputs: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    return layers_max(inputs, (None, None), [], weight)


@loose_helper
def _spread(grad: Array, winners: Array, weight: Array, places: Array, out: Array) -> None:
    """Add each channel's gradient, through its weights, to the row in its winner's place."""
    for c in range(len(weight)):
        scale, j = grad[c], np.uint32(places[np.uint32(winners[c])])
        if scale != 0:
            for i in range(weight.shape[1]):
                out[j, i] += scale * weight[c, i]


@loose_helper
def _won(grad: Array, winners: Array, places: Array, won: Array) -> int:
    """List the rows that get a gradient in `won`, and where each is in that list in `places`."""
    places[:], count = 0, 0
    for c in range(len(grad)):
        places[np.uint32(winners[c])] |= grad[c] != 0
    for row in range(len(places)):
        places[row], won[count], count = count, row, count + places[row]
    return count


@loose_helper
def _add(row: Array, total: Array) -> None:
    for i in range(len(total)):
        total[i] += row[i]


@loose_helper
def _back_groups(given: Any, edges: Pair, layers: Any, span: Pair, out: Any) -> None:
    """Only the rows that won have a gradient, so the hidden layers are run again on those alone."""
    (grad, winners, inputs), (near, index), (hidden, transposed, weight) = given, edges, layers
    (for_inputs, for_near, for_weights), size = out, index.shape[1] or inputs.shape[1]
    (places, won), most = np.empty((2, size), np.int64), min(size, len(weight))
    rows = np.empty((most, inputs.shape[2]), np.float32)
    there, back_again = room_for(hidden, most), room_for(transposed, most)
    spread = np.empty_like(there[-1][1])
    for g in range(*span):
        b, count = g * len(inputs) // len(grad), _won(grad[g], winners[g], places, won)
        for r in range(count):
            if len(index):
                won[r] = index[g, won[r]]
                _edge(inputs[b, won[r]], near[g], rows[r])
            else:
                rows[r] = 0
                _add(inputs[b, won[r]], rows[r])
        forward(rows[:count], hidden, b, there)
        spread[:count] = 0
        _spread(grad[g], winners[g], weight, places, spread)
        back = backward(spread[:count], rows[:count], there, transposed, b, back_again, for_weights)
        if len(index):
            through_relu(back, rows)
        for r in range(count):
            _add(back[r], for_inputs[b, won[r]])
            if len(index):
                _add(back[r], for_near[g])


@kernel
def _layers_max_inputs(
    given: Any, edges: Pair, both: Any, weight: Array, parts: int, out: Pair, for_weights: Any
) -> None:
    (panels, sizes, biases), (back_panels, back_sizes, zeros) = both
    for part in prange(parts):  # a cloud's groups stay together, since they add to the same rows
        start, stop = share(len(given[2]), part, parts)
        each = len(given[0]) // len(given[2])
        layers = (panels, sizes, biases), (back_panels, back_sizes, zeros), weight
        span = start * each, stop * each
        _back_groups(given, edges, layers, span, (out[0], out[1], for_weights))


def layers_max_inputs(
    grad: Tensor,
    winners: Tensor,
    inputs: Tensor,
    edges: Pair,
    hidden: Sequence[Hidden],
    weight: Tensor,
) -> tuple[Tensor | None, ...]:
    """The gradients of `inputs`, of the centres' rows, and of each cloud's own matrices."""
    balls, layers, parts = _balls(*edges), Layers(hidden), torch.get_num_threads()
    out, for_weights = (torch.zeros_like(inputs), torch.zeros_like(balls[0])), layers.zeros()
    both = layers.packed(), layers.packed(transposed=True)
    _layers_max_inputs((grad, winners, inputs), balls, both, weight, parts, out, for_weights)
    for_near = None if edges[0] is None else out[1].view_as(edges[0])
    return out[0], for_near, *layers.gradients(for_weights)


@kernel
def _linear_max_inputs(grad: Array, winners: Array, weight: Array, out: Array) -> None:
    for g in prange(len(out)):
        _spread(grad[g], winners[g], weight, np.arange(out.shape[1]), out[g])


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
