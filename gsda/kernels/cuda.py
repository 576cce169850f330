"""The kernels for CUDA, in Triton. None stores a matrix of all distances.

Distances in space are computed without fused multiply-adds, so that ties fall as on a CPU.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from gsda.kernels import portable
from gsda.runtime.batches import precision_is_reduced

# PyTorch's own operators do these in a pass or two.
gather_sum, scatter_sum = portable.gather_sum, portable.scatter_sum
relu_on_edges, relu_off_edges = portable.relu_on_edges, portable.relu_off_edges
scatter_winners, linear_max_weight = portable.scatter_winners, portable.linear_max_weight
linear, linear_inputs, product = portable.linear, portable.linear_inputs, portable.product

_LAST = tl.constexpr(2**63 - 1)
_MOST_SAMPLED = 16_384  # farthest-point sampling holds a whole cloud in registers


@triton.jit
def _tile(size: tl.tensor, BLOCK: tl.constexpr) -> tl.tuple:
    """This program's cloud, and its block of positions below `size`."""
    blocks = tl.cdiv(size, BLOCK)
    program = tl.program_id(0)
    return (program // blocks).to(tl.int64), program % blocks * BLOCK + tl.arange(0, BLOCK)


@triton.jit
def _squared(
    queries: tl.tensor,
    q: tl.tensor,
    count: tl.tensor,
    points: tl.tensor,
    j: tl.tensor,
    size: tl.tensor,
) -> tl.tensor:
    """Squared distances in space between rows `q` and `j`; infinite past the cloud's end."""
    total = tl.zeros((q.shape[0], j.shape[0]), tl.float32)
    for axis in tl.static_range(3):
        a = tl.load(queries + 3 * q + axis, q < count, 0.0)
        b = tl.load(points + 3 * j + axis, j < size, float("inf"))
        gap = a[:, None] - b[None, :]
        total += gap * gap
    return total


@triton.jit
def _rows(
    matrix: tl.tensor, row: tl.tensor, rows: tl.tensor, column: tl.tensor, columns: tl.tensor
) -> tl.tensor:
    inside = (row < rows)[:, None] & (column < columns)[None, :]
    return tl.load(matrix + row[:, None] * columns + column[None, :], inside, 0.0)


@triton.jit
def _put(
    matrix: tl.tensor,
    row: tl.tensor,
    rows: tl.tensor,
    column: tl.tensor,
    columns: tl.tensor,
    values: tl.tensor,
) -> None:
    inside = (row < rows)[:, None] & (column < columns)[None, :]
    tl.store(matrix + row[:, None] * columns + column[None, :], values, inside)


@triton.jit
def _nearest(
    queries: tl.tensor,
    points: tl.tensor,
    out: tl.tensor,
    count: tl.tensor,
    size: tl.tensor,
    Q: tl.constexpr,
    P: tl.constexpr,
) -> None:
    b, q = _tile(count, Q)
    best, found = tl.full((Q,), float("inf"), tl.float32), tl.zeros((Q,), tl.int32)
    for first in range(0, size, P):
        j = first + tl.arange(0, P)
        squared = _squared(queries + b * count * 3, q, count, points + b * size * 3, j, size)
        least, where = tl.min(squared, 1, return_indices=True)
        found = tl.where(least < best, first + where, found)
        best = tl.minimum(least, best)
    tl.store(out + b * count + q, found, q < count)


def nearest(queries: Tensor, points: Tensor) -> Tensor:
    batch, count, _ = queries.shape
    out = queries.new_empty(batch, count, dtype=torch.int64)
    _nearest[(batch * triton.cdiv(count, 256),)](
        queries, points, out, count, points.shape[1], Q=256, P=16, enable_fp_fusion=False
    )
    return out


@triton.jit
def _knn(
    queries: tl.tensor,
    points: tl.tensor,
    out: tl.tensor,
    count: tl.tensor,
    size: tl.tensor,
    k: tl.tensor,
    DEPTH: tl.constexpr,
    SKIP_SELF: tl.constexpr,
    SLOTS: tl.constexpr,
    Q: tl.constexpr,
    P: tl.constexpr,
) -> None:
    b, q = _tile(count, Q)
    queries, points = queries + b * count * DEPTH, points + b * size * DEPTH
    # A key is a distance's bits followed by an index. Unused slots can never be the worst.
    slot = tl.arange(0, SLOTS)
    kept = tl.where(slot < k, _LAST - slot.to(tl.int64) - 1, -1)[None, :].broadcast_to(Q, SLOTS)
    for first in range(0, size, P):
        j = first + tl.arange(0, P)
        if DEPTH == 3:
            squared = _squared(queries, q, count, points, j, size)
        else:
            squared = tl.zeros((Q, P), tl.float32)
            for start in range(0, DEPTH, 32):
                u = _rows(queries, q, count, start + tl.arange(0, 32), DEPTH)
                v = _rows(points, j, size, start + tl.arange(0, 32), DEPTH)
                squared += tl.sum(u * u, 1)[:, None] + tl.sum(v * v, 1)[None, :]
                squared -= 2 * tl.dot(u, tl.trans(v), input_precision="tf32x3")
        bits = tl.maximum(squared.to(tl.int32, bitcast=True), 0).to(tl.int64)
        keys = tl.where((j < size)[None, :], bits << 32 | j[None, :], _LAST)
        if SKIP_SELF:
            keys = tl.where(q[:, None] == j[None, :], _LAST, keys)
        least, worst = tl.min(keys, 1), tl.max(kept, 1)
        while tl.max((least < worst).to(tl.int32), 0) > 0:
            kept = tl.where(kept == worst[:, None], tl.minimum(least, worst)[:, None], kept)
            keys = tl.where(keys == least[:, None], _LAST, keys)
            least, worst = tl.min(keys, 1), tl.max(kept, 1)
    kept = tl.where(kept < 0, _LAST, kept)
    for rank in range(k):
        least = tl.min(kept, 1)
        tl.store(out + (b * count + q) * k + rank, least.to(tl.int32), q < count)
        kept = tl.where(kept == least[:, None], _LAST, kept)


def knn(queries: Tensor, points: Tensor, k: int, skip_self: bool) -> Tensor:
    batch, count, depth = queries.shape
    out = queries.new_empty(batch, count, k, dtype=torch.int64)
    _knn[(batch * triton.cdiv(count, 32),)](
        queries,
        points,
        out,
        count,
        points.shape[1],
        k,
        DEPTH=depth,
        SKIP_SELF=skip_self,
        SLOTS=triton.next_power_of_2(k),
        Q=32,
        P=64,
        enable_fp_fusion=False,
    )
    return out


@triton.jit
def _farthest_points(
    points: tl.tensor, out: tl.tensor, count: tl.tensor, size: tl.tensor, P: tl.constexpr
) -> None:
    b, j = _tile(size, P)
    points += b * size * 3
    x = tl.load(points + 3 * j, j < size, 0.0)
    y = tl.load(points + 3 * j + 1, j < size, 0.0)
    z = tl.load(points + 3 * j + 2, j < size, 0.0)
    gap = tl.where(j < size, float("inf"), -1.0)
    last = tl.zeros((), tl.int32)
    for i in range(count):
        tl.store(out + b * count + i, last)
        dx = x - tl.load(points + 3 * last)
        dy = y - tl.load(points + 3 * last + 1)
        dz = z - tl.load(points + 3 * last + 2)
        gap = tl.minimum(gap, dx * dx + dy * dy + dz * dz)
        last = tl.argmax(gap, 0).to(tl.int32)


def farthest_points(points: Tensor, count: int) -> Tensor:
    batch, size, _ = points.shape
    if size > _MOST_SAMPLED:
        return portable.farthest_points(points, count)
    out = points.new_empty(batch, count, dtype=torch.int64)
    _farthest_points[(batch,)](
        points,
        out,
        count,
        size,
        P=triton.next_power_of_2(size),
        num_warps=4 if size <= 2048 else 16,
        enable_fp_fusion=False,
    )
    return out


@triton.jit
def _ball_query(
    centres: tl.tensor,
    points: tl.tensor,
    out: tl.tensor,
    count: tl.tensor,
    size: tl.tensor,
    limit: tl.tensor,
    k: tl.tensor,
    Q: tl.constexpr,
    P: tl.constexpr,
) -> None:
    b, q = _tile(count, Q)
    found = tl.zeros((Q,), tl.int32)
    for first in range(0, size, P):
        j = first + tl.arange(0, P)
        squared = _squared(centres + b * count * 3, q, count, points + b * size * 3, j, size)
        inside = (squared <= limit) & (q < count)[:, None]
        slot = found[:, None] + tl.cumsum(inside.to(tl.int32), 1) - 1
        address = out + (b * count + q)[:, None] * k + slot
        tl.store(address, j[None, :].broadcast_to(Q, P), inside & (slot < k))
        found += tl.sum(inside.to(tl.int32), 1)


def ball_query(centres: Tensor, points: Tensor, squared_radius: float, k: int) -> Tensor:
    batch, count, _ = centres.shape
    out = centres.new_zeros(batch, count, k, dtype=torch.int64)
    _ball_query[(batch * triton.cdiv(count, 16),)](
        centres,
        points,
        out,
        count,
        points.shape[1],
        squared_radius,
        k,
        Q=16,
        P=128,
        enable_fp_fusion=False,
    )
    return out.maximum(out[..., :1])  # indices ascend, so this fills just the empty slots


@triton.jit
def _gather_max(
    values: tl.tensor,
    index: tl.tensor,
    best: tl.tensor,
    winners: tl.tensor,
    count: tl.tensor,
    size: tl.tensor,
    channels: tl.tensor,
    k: tl.tensor,
    Q: tl.constexpr,
    C: tl.constexpr,
) -> None:
    b, q = _tile(count, Q)
    c = tl.program_id(1) * C + tl.arange(0, C)
    top, who = tl.full((Q, C), -float("inf"), tl.float32), tl.zeros((Q, C), tl.int32)
    for slot in range(k):
        j = tl.load(index + (b * count + q) * k + slot, q < count, 0).to(tl.int32)
        row = _rows(values + b * size * channels, j, size, c, channels)
        who = tl.where(row > top, j[:, None], who)
        top = tl.maximum(row, top)
    _put(best + b * count * channels, q, count, c, channels, top)
    _put(winners + b * count * channels, q, count, c, channels, who)


def gather_max(values: Tensor, index: Tensor) -> tuple[Tensor, Tensor]:
    (batch, count, k), (_, size, channels) = index.shape, values.shape
    best = values.new_empty(batch, count, channels)
    winners = torch.empty_like(best, dtype=torch.int32)
    _gather_max[batch * triton.cdiv(count, 32), triton.cdiv(channels, 64)](
        values, index, best, winners, count, size, channels, k, Q=32, C=64
    )
    return best, winners


@triton.jit
def _linear_max(
    inputs: tl.tensor,
    weight: tl.tensor,
    best: tl.tensor,
    winners: tl.tensor,
    rows: tl.tensor,
    channels: tl.tensor,
    DEPTH: tl.constexpr,
    C: tl.constexpr,
    P: tl.constexpr,
    D: tl.constexpr,
) -> None:
    g, c = _tile(channels, C)
    top, who = tl.full((C,), -float("inf"), tl.float32), tl.zeros((C,), tl.int32)
    for first in range(0, rows, P):
        j = first + tl.arange(0, P)
        scores = tl.zeros((C, P), tl.float32)
        for start in range(0, DEPTH, D):
            w = _rows(weight, c, channels, start + tl.arange(0, D), DEPTH)
            x = _rows(inputs + g * rows * DEPTH, j, rows, start + tl.arange(0, D), DEPTH)
            scores = tl.dot(w, tl.trans(x).to(w.dtype), scores, input_precision="ieee")
        scores = tl.where((j < rows)[None, :], scores, -float("inf"))
        most, where = tl.max(scores, 1, return_indices=True)
        who = tl.where(most > top, first + where, who)
        top = tl.maximum(most, top)
    tl.store(best + g * channels + c, top, c < channels)
    tl.store(winners + g * channels + c, who, c < channels)


def _block(size: int, most: int) -> int:
    return max(16, min(most, triton.next_power_of_2(size)))


def linear_max(inputs: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    (groups, rows, depth), channels = inputs.shape, len(weight)
    best = inputs.new_empty(groups, channels)
    winners = torch.empty_like(best, dtype=torch.int32)
    # float16 has TF32's mantissa at twice its speed.
    weight = weight.half() if precision_is_reduced() else weight
    _linear_max[(groups * triton.cdiv(channels, 128),)](
        inputs,
        weight,
        best,
        winners,
        rows,
        channels,
        DEPTH=depth,
        C=128,
        P=_block(rows, 64),
        D=_block(depth, 64),
        num_stages=2,
    )
    return best, winners


@triton.jit
def _linear_max_inputs(
    grad: tl.tensor,
    winners: tl.tensor,
    weight: tl.tensor,
    out: tl.tensor,
    rows: tl.tensor,
    channels: tl.tensor,
    depth: tl.tensor,
    PRECISION: tl.constexpr,
    P: tl.constexpr,
    C: tl.constexpr,
    D: tl.constexpr,
) -> None:
    g, j = _tile(rows, P)
    d = tl.program_id(1) * D + tl.arange(0, D)
    total = tl.zeros((P, D), tl.float32)
    for first in range(0, channels, C):
        c = first + tl.arange(0, C)
        who = tl.load(winners + g * channels + c, c < channels, -1)
        scale = tl.load(grad + g * channels + c, c < channels, 0.0)
        one_hot = tl.where(j[:, None] == who[None, :], scale[None, :], 0.0)
        w = _rows(weight, c, channels, d, depth)
        total = tl.dot(one_hot, w, total, input_precision=PRECISION)
    _put(out + g * rows * depth, j, rows, d, depth, total)


def linear_max_inputs(grad: Tensor, winners: Tensor, weight: Tensor, rows: int) -> Tensor:
    groups, (channels, depth) = len(grad), weight.shape
    out = grad.new_empty(groups, rows, depth)
    tall, wide = _block(rows, 128), _block(depth, 128)
    _linear_max_inputs[groups * triton.cdiv(rows, tall), triton.cdiv(depth, wide)](
        grad,
        winners,
        weight,
        out,
        rows,
        channels,
        depth,
        PRECISION="tf32" if precision_is_reduced() else "ieee",
        P=tall,
        C=32,
        D=wide,
        num_stages=2,
    )
    return out
