"""A linear map and the maximum over each group of its rows, without storing the product.

The same kernel can first apply hidden layers, and before those gather its rows along edges, so that
PointNet or a level of PointNet++ stays on the chip. Its backward pass computes them again.
Precision is as in `dense`; where it may not be reduced, PyTorch does the work.
"""

from collections.abc import Sequence
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from gsda.kernels import portable
from gsda.kernels.cuda.tiles import GRADIENT, add, block, get, put
from gsda.kernels.portable import Hidden
from gsda.runtime.batches import precision_is_reduced

Edges = tuple[Tensor, Tensor] | tuple[None, None]  # the centres' rows, and their neighbours

_WIDEST = 128
_LARGEST_BALL = 64
_FORWARD = {"P": 128, "C": 64, "num_warps": 4, "num_stages": 3}
_BACKWARD = {"P": 64, "C": 64, "num_warps": 4, "num_stages": 1}
# Fewer than four warps keep a cloud's chain of layers off Hopper's warp-group products. With those,
# Triton 3.6's optimising assembler makes full-size PointNet's kernel read outside shared memory.
_BACKWARD_CHAIN = _BACKWARD | {"P": 32, "C": 32, "num_warps": 2}
_WEIGHT = {"G": 32, "C": 32, "num_warps": 4}


def fits(*widths: int, ball: int = 0) -> bool:
    """Whether rows and hidden layers of these widths, in balls of this size, take this path."""
    return precision_is_reduced() and max(widths) <= _WIDEST and ball <= _LARGEST_BALL


@triton.jit
def _tile(rows: tl.tensor, G: tl.constexpr, K: tl.constexpr) -> tl.tuple:
    """A tile is K rows from each of G groups; this program's first group, and first row of it."""
    parts = tl.cdiv(rows, K)
    return (tl.program_id(0) // parts).to(tl.int64) * G, tl.program_id(0) % parts * K


@triton.jit
def _rows(
    inputs: tl.tensor,
    near: tl.tensor,
    index: tl.tensor,
    groups: tl.tensor,
    rows: tl.tensor,
    count: tl.tensor,
    size: tl.tensor,
    DEPTH: tl.constexpr,
    G: tl.constexpr,
    K: tl.constexpr,
    D: tl.constexpr,
) -> tl.tuple:
    """The tile's rows, where they come from, and which are real: the rest repeat the last."""
    group, slot = _tile(rows, G, K)
    group, slot = group + tl.arange(0, G * K) // K, slot + tl.arange(0, G * K) % K
    real, d = (group < groups) & (slot < rows), tl.arange(0, D)[None, :]
    group = tl.minimum(group, groups - 1)
    source = group * rows + tl.minimum(slot, rows - 1)
    if index is not None:
        source = group.to(tl.int32) // count * size.to(tl.int64) + tl.load(index + source)
    x = tl.zeros((G * K, D), tl.float32)
    if inputs is not None:
        x = tl.load(inputs + source[:, None] * DEPTH + d, d < DEPTH, 0.0)
    if index is not None:
        x = tl.maximum(x + tl.load(near + group[:, None] * DEPTH + d, d < DEPTH, 0.0), 0.0)
    return x, source, real


@triton.jit
def _own(matrices: tl.tensor, group: tl.tensor, bias: tl.tensor, CELLS: tl.constexpr) -> tl.tensor:
    """A layer without a bias has a matrix for each group."""
    if bias is None:
        matrices += group * CELLS
    return matrices


@triton.jit
def _hidden(
    x: tl.tensor,
    group: tl.tensor,
    hidden: tl.tuple,
    biases: tl.tuple,
    WIDTHS: tl.constexpr,
    W: tl.constexpr,
) -> tl.tuple:
    """`x` and what each layer makes of it, in float16."""
    levels = (x.to(tl.float16),)
    for i in tl.static_range(len(hidden)):
        d, w = tl.arange(0, W[i]), tl.arange(0, W[i + 1])
        matrix = _own(hidden[i], group, biases[i], WIDTHS[i] * WIDTHS[i + 1])
        y = tl.dot(levels[i], tl.trans(get(matrix, w, WIDTHS[i + 1], d, WIDTHS[i])))
        if biases[i] is not None:
            y = tl.maximum(y + tl.load(biases[i] + w, w < WIDTHS[i + 1], 0.0)[None, :], 0.0)
        levels += (y.to(tl.float16),)  # type: ignore[assignment]
    return levels


@triton.jit(do_not_specialize=["groups", "size"])
def _forward(
    inputs: tl.tensor,
    near: tl.tensor,
    index: tl.tensor,
    weight: tl.tensor,
    best: tl.tensor,
    winners: tl.tensor,
    hidden: tl.tuple,
    biases: tl.tuple,
    groups: tl.tensor,
    rows: tl.tensor,
    count: tl.tensor,
    size: tl.tensor,
    channels: tl.tensor,
    WIDTHS: tl.constexpr,
    G: tl.constexpr,
    K: tl.constexpr,
    W: tl.constexpr,
    C: tl.constexpr,
) -> None:
    LAST: tl.constexpr = len(hidden)
    group, slot = _tile(rows, G, K)
    x, _, _ = _rows(inputs, near, index, groups, rows, count, size, WIDTHS[0], G, K, W[0])
    x, w = _hidden(x, group, hidden, biases, WIDTHS, W)[LAST], tl.arange(0, W[LAST])
    parts = tl.cdiv(rows, K)
    line = (group + tl.arange(0, G)) * parts + slot // K
    code = K - 1 - tl.minimum(tl.arange(0, G * K) % K, rows - 1 - slot)
    for first in range(0, channels, C):
        c = first + tl.arange(0, C)
        scores = tl.dot(get(weight, c, channels, w, WIDTHS[LAST]), tl.trans(x))
        # A score's last bits give way to its row, so that one maximum finds both.
        keys = ((scores.to(tl.int32, bitcast=True) & -K) + code[None, :]).to(
            tl.float32, bitcast=True
        )
        top = tl.trans(tl.max(keys.reshape(C, G, K), 2)).to(tl.int32, bitcast=True)
        winner = slot + K - 1 - (top & K - 1)
        put(best, line, groups * parts, c, channels, (top & -K).to(tl.float32, bitcast=True))
        put(winners, line, groups * parts, c, channels, winner)


@triton.jit(do_not_specialize=["groups", "size"])
def _backward(
    inputs: tl.tensor,
    near: tl.tensor,
    index: tl.tensor,
    weight: tl.tensor,
    grad: tl.tensor,
    winners: tl.tensor,
    order: tl.tensor,
    for_inputs: tl.tensor,
    for_near: tl.tensor,
    for_hidden: tl.tuple,
    hidden: tl.tuple,
    biases: tl.tuple,
    groups: tl.tensor,
    rows: tl.tensor,
    count: tl.tensor,
    size: tl.tensor,
    channels: tl.tensor,
    ALL: tl.constexpr,
    WIDTHS: tl.constexpr,
    G: tl.constexpr,
    K: tl.constexpr,
    W: tl.constexpr,
    C: tl.constexpr,
) -> None:
    LAST: tl.constexpr = len(hidden)
    group, slot = _tile(rows, G, K)
    g, w = group + tl.arange(0, G), tl.arange(0, W[LAST])
    SHORT: tl.constexpr = weight.dtype.element_ty
    start, stop = 0, channels
    if order is not None:  # channels by their winners: this tile's lie together
        every = tl.arange(0, ALL)
        who = tl.load(winners + group * channels + every, every < channels, 2**30)
        start, stop = tl.sum((who < slot).to(tl.int32)), tl.sum((who < slot + K).to(tl.int32))
    total = tl.zeros((G * K, W[LAST]), tl.float32)
    for first in range(start, stop, C):
        c = first + tl.arange(0, C)
        if order is not None:
            c = tl.load(order + group * channels + c, c < stop, channels).to(tl.int32)
        won = get(winners, g, groups, c, channels)[:, None] == slot + tl.arange(0, K)[None, :, None]
        one_hot = tl.where(won, get(grad, g, groups, c, channels).to(SHORT)[:, None], 0.0)
        total = tl.dot(one_hot.reshape(G * K, C), get(weight, c, channels, w, WIDTHS[LAST]), total)

    x, source, real = _rows(inputs, near, index, groups, rows, count, size, WIDTHS[0], G, K, W[0])
    levels = _hidden(x, group, hidden, biases, WIDTHS, W)
    for i in tl.static_range(LAST - 1, -1, -1):
        d, w = tl.arange(0, W[i]), tl.arange(0, W[i + 1])
        if biases[i] is None:
            own = _own(for_hidden[i], group, None, WIDTHS[i] * WIDTHS[i + 1])
            outer = tl.dot(tl.trans(total.to(SHORT)), levels[i].to(SHORT))
            add(own, w, w < WIDTHS[i + 1], d, WIDTHS[i], outer)
        else:
            total = tl.where(levels[i + 1] > 0, total, 0.0)
        matrix = _own(hidden[i], group, biases[i], WIDTHS[i] * WIDTHS[i + 1])
        total = tl.dot(total.to(SHORT), get(matrix, w, WIDTHS[i + 1], d, WIDTHS[i]).to(SHORT))
    d = tl.arange(0, W[0])
    if index is None:
        inside = real[:, None] & (d < WIDTHS[0])[None, :]
        tl.store(for_inputs + source[:, None] * WIDTHS[0] + d[None, :], total, inside)
    else:
        total = tl.where(levels[0] > 0, total, 0.0)
        add(for_inputs, source, tl.max(tl.abs(total), 1) > 0, d, WIDTHS[0], total)
        put(for_near, g, groups, d, WIDTHS[0], tl.sum(total.reshape(G, K, W[0]), 1))


def _layout(
    inputs: Tensor,
    index: Tensor | None,
    hidden: Sequence[Hidden],
    weight: Tensor,
    tile: dict[str, int],
) -> tuple[int, int, dict[str, Any]]:
    """How many programs there are, how many share a group, and their sizes and hidden layers."""
    (batch, size, depth), channels = inputs.shape, len(weight)
    count, rows = (1, size) if index is None else index.shape[1:]
    widths, biases = (depth, *(w.shape[-2] for w, _ in hidden)), tuple(b for _, b in hidden)
    given: dict[str, Any] = {**tile, "C": block(channels, tile["C"]), "K": block(rows, tile["P"])}
    given |= {"groups": batch * count, "rows": rows, "count": count, "size": size}
    given |= {"channels": channels, "WIDTHS": tuple(map(tl.constexpr, widths))}
    given |= {"W": tuple(tl.constexpr(block(width)) for width in widths)}
    given |= {"hidden": tuple(w.half() for w, _ in hidden), "biases": biases}
    together = given.pop("P") // given["K"]
    given["G"] = 1 if any(bias is None for bias in biases) else together
    parts = triton.cdiv(rows, given["K"])
    return triton.cdiv(batch * count, given["G"]) * parts, parts, given


def layers_max(
    inputs: Tensor, edges: Edges, hidden: Sequence[Hidden], weight: Tensor
) -> tuple[Tensor, Tensor]:
    """The maxima and their rows, for each cloud of `inputs` or each centre of `edges`."""
    programs, parts, given = _layout(inputs, edges[1], hidden, weight, _FORWARD)
    best = inputs.new_empty(given["groups"], parts, len(weight))
    winners = torch.empty_like(best, dtype=torch.int32)
    _forward[(programs,)](inputs, *edges, weight.half(), best, winners, **given)
    if parts > 1:
        best, part = best.max(1, keepdim=True)
        winners = winners.gather(1, part)
    return best[:, 0], winners[:, 0]


def layers_max_inputs(
    grad: Tensor,
    winners: Tensor,
    inputs: Tensor,
    edges: Edges,
    hidden: Sequence[Hidden],
    weight: Tensor,
) -> tuple[Tensor | None, ...]:
    """The gradients of `inputs`, of the centres' rows, and of each cloud's own matrices."""
    tile = _BACKWARD_CHAIN if hidden and edges[1] is None else _BACKWARD
    programs, parts, given = _layout(inputs, edges[1], hidden, weight, tile)
    for_inputs = inputs.new_empty(inputs.shape) if edges[0] is None else torch.zeros_like(inputs)
    for_near = None if edges[0] is None else torch.empty_like(edges[0])
    for_hidden = tuple(torch.zeros_like(w) if bias is None else None for w, bias in hidden)
    order = winners.argsort(dim=1, stable=True) if parts > 1 else None
    _backward[(programs,)](
        inputs if hidden else None, *edges, weight.to(GRADIENT), grad, winners, order,
        for_inputs, for_near, for_hidden, **given, ALL=block(len(weight)),
    )  # fmt: skip
    return for_inputs, for_near, *for_hidden


def linear_max(inputs: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    if not fits(weight.shape[1]):
        return portable.linear_max(inputs, weight)
    return layers_max(inputs, (None, None), [], weight)


def linear_max_inputs(grad: Tensor, winners: Tensor, weight: Tensor, rows: int) -> Tensor | None:
    if not fits(weight.shape[1]):
        return portable.linear_max_inputs(grad, winners, weight, rows)
    # Without a hidden layer only the shape of the inputs matters.
    unread = grad.new_empty(()).expand(len(grad), rows, weight.shape[1])
    return layers_max_inputs(grad, winners, unread, (None, None), [], weight)[0]


@triton.jit
def _weight(
    grad: tl.tensor,
    winners: tl.tensor,
    inputs: tl.tensor,
    out: tl.tensor,
    groups: tl.tensor,
    rows: tl.tensor,
    channels: tl.tensor,
    depth: tl.tensor,
    G: tl.constexpr,
    C: tl.constexpr,
    D: tl.constexpr,
) -> None:
    c, d = tl.program_id(1) * C + tl.arange(0, C), tl.program_id(2) * D + tl.arange(0, D)
    first, total = tl.program_id(0).to(tl.int64) * G, tl.zeros((C, D), tl.float32)
    real = c < channels
    for g in tl.range(first, tl.minimum(first + G, groups), loop_unroll_factor=4):
        who = tl.load(winners + g * channels + c, real, rows).to(tl.int32)
        scale = tl.load(grad + g * channels + c, real, 0.0)
        total += scale[:, None] * get(inputs + g * rows * depth, who, rows, d, depth)
    add(out, c, real, d, depth, total)


def linear_max_weight(grad: Tensor, winners: Tensor, inputs: Tensor) -> Tensor:
    (groups, rows, depth), channels = inputs.shape, grad.shape[1]
    out, wide = grad.new_zeros(channels, depth), block(depth, 64)
    grid = triton.cdiv(groups, _WEIGHT["G"]), triton.cdiv(channels, _WEIGHT["C"])
    _weight[(*grid, triton.cdiv(depth, wide))](
        grad, winners, inputs, out, groups, rows, channels, depth, D=wide, **_WEIGHT
    )
    return out
