"""Neighbour search and sampling. None stores a matrix of all distances.

Distances in space are computed without fused multiply-adds, so that ties fall as on a CPU.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from gsda.kernels import portable
from gsda.kernels.cuda.tiles import block, get, place, put, split_dot
from gsda.runtime.batches import precision_is_reduced

_MOST_SAMPLED = 16_384  # farthest-point sampling holds a whole cloud in registers
_MOST_ROUNDED = 16_384  # more indices would leave a 32-bit key too little for the distance
_MOST_NEIGHBOURS = 63

_NEAREST = {"Q": 512, "P": 16, "num_warps": 2}
_KNN_IN_SPACE = {"Q": 1, "P": 1024, "num_warps": 1}
_KNN_OF_FEATURES = {"Q": 64, "P": 128, "D": 32, "num_warps": 4, "num_stages": 1}
_BALL_QUERY = {"Q": 4, "P": 128, "num_warps": 1}


@triton.jit
def _squared(
    queries: tl.tensor,
    q: tl.tensor,
    count: tl.tensor,
    points: tl.tensor,
    j: tl.tensor,
    size: tl.tensor,
) -> tl.tensor:
    """Squared distances in space between rows `q` and `j`, broadcast; infinite past `size`."""
    total = 0.0
    for axis in tl.static_range(3):
        a = tl.load(queries + 3 * q + axis, q < count, 0.0)
        b = tl.load(points + 3 * j + axis, j < size, float("inf"))
        total = (a - b) * (a - b) + total if axis else (a - b) * (a - b)
    return total


@triton.jit
def _point(points: tl.tensor, j: tl.tensor, origin: tl.tuple) -> tl.tuple:
    row = points + 3 * j
    return tl.load(row) - origin[0], tl.load(row + 1) - origin[1], tl.load(row + 2) - origin[2]


@triton.jit
def _nearest(
    queries: tl.tensor,
    points: tl.tensor,
    out: tl.tensor,
    count: tl.tensor,
    size: tl.tensor,
    Q: tl.constexpr,
    P: tl.constexpr,
    EXACT: tl.constexpr,
) -> None:
    """Each thread finds its queries' best run of P points, and then the best point of that run."""
    b, q = place(count, Q)
    queries, points = queries + b * count * 3, points + b * size * 3
    best, run = tl.full((Q,), float("inf"), tl.float32), tl.zeros((Q,), tl.int32)
    origin = _point(points, 0, (0.0, 0.0, 0.0))
    x, y, z = _point(queries, tl.minimum(q, count - 1), origin)
    for first in range(0, size, P):
        least = best
        for step in tl.static_range(P):
            if EXACT:
                score = _squared(queries, q, count, points, first + step, size)
            else:  # half of it, less the query's own square, takes a third of the instructions
                u, v, w = _point(points, tl.minimum(first + step, size - 1), origin)
                score = tl.fma(
                    -x, u, tl.fma(-y, v, tl.fma(-z, w, 0.5 * tl.fma(u, u, tl.fma(v, v, w * w))))
                )
            least = tl.minimum(least, score)
        best, run = least, tl.where(least < best, first, run)
    best, found = tl.full((Q,), float("inf"), tl.float32), run
    for step in tl.static_range(P):
        squared = _squared(queries, q, count, points, run + step, size)
        best, found = tl.minimum(squared, best), tl.where(squared < best, run + step, found)
    tl.store(out + b * count + q, found, q < count)


def nearest(queries: Tensor, points: Tensor) -> Tensor:
    batch, count, _ = queries.shape
    out = queries.new_empty(batch, count, dtype=torch.int64)
    # A small batch is spread over a thousand programs, or most of the card would idle.
    tile = _NEAREST | {"Q": block(batch * count // 1024, _NEAREST["Q"], 64)}
    _nearest[(batch * triton.cdiv(count, tile["Q"]),)](
        queries,
        points,
        out,
        count,
        points.shape[1],
        EXACT=not precision_is_reduced(),
        **tile,
        enable_fp_fusion=False,
    )
    return out


@triton.jit
def _between_features(
    queries: tl.tensor,
    q: tl.tensor,
    count: tl.tensor,
    points: tl.tensor,
    j: tl.tensor,
    size: tl.tensor,
    DEPTH: tl.constexpr,
    D: tl.constexpr,
    EXACT: tl.constexpr,
) -> tl.tensor:
    products = tl.zeros((q.shape[0], j.shape[0]), tl.float32)
    own, other = tl.zeros(q.shape, tl.float32), tl.zeros(j.shape, tl.float32)
    for start in range(0, DEPTH, D):
        u = get(queries, q, count, start + tl.arange(0, D), DEPTH)
        v = get(points, j, size, start + tl.arange(0, D), DEPTH)
        own, other = own + tl.sum(u * u, 1), other + tl.sum(v * v, 1)
        if EXACT:
            products = tl.dot(u, tl.trans(v), products, input_precision="tf32x3")
        else:
            products = split_dot(u, tl.trans(v), products)
    return tl.maximum(own[:, None] + other[None, :] - 2 * products, 0.0)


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
    INDEX_BITS: tl.constexpr,
    SLOTS: tl.constexpr,
    Q: tl.constexpr,
    P: tl.constexpr,
    D: tl.constexpr = 0,
) -> None:
    """A key is a distance followed by an index: in 64 bits exactly, or rounded to fit in 32."""
    EXACT: tl.constexpr = INDEX_BITS == 32
    KEY: tl.constexpr = tl.uint64 if EXACT else tl.uint32
    LAST: tl.constexpr = 2**KEY.primitive_bitwidth - 1
    b, q = place(count, Q)
    queries, points = queries + b * count * DEPTH, points + b * size * DEPTH
    slot, kept = tl.arange(0, SLOTS), tl.full((Q, SLOTS), LAST, KEY)
    reach = tl.zeros((Q,), tl.float32)
    for first in range(0, size, P):
        j = first + tl.arange(0, P)
        valid = (j < size)[None, :]
        if DEPTH == 3:
            squared = _squared(queries, q[:, None], count, points, j[None, :], size)
        else:
            squared = _between_features(queries, q, count, points, j, size, DEPTH, D, EXACT)
        if EXACT:
            levels = squared.to(tl.uint32, bitcast=True)
        else:
            if first == 0:  # no neighbour lies beyond the farthest of more than k points
                reach = tl.max(tl.where(valid, squared, 1e-30), 1) + 1e-30
            shares = tl.sqrt(tl.minimum(squared * (1 / reach)[:, None], 1.0))
            levels = shares * (2 ** min(32 - INDEX_BITS, 24) - 2)
        if SKIP_SELF:
            valid &= q[:, None] != j[None, :]
        keys = tl.where(valid, levels.to(KEY) << INDEX_BITS | j.to(KEY)[None, :], LAST)
        # Less the floor, keys that were already taken wrap round to be the largest.
        floor, merged = tl.zeros((Q,), KEY), kept
        for rank in range(k):
            floor += tl.minimum(tl.min(keys - floor[:, None], 1), tl.min(kept - floor[:, None], 1))
            merged = tl.where(slot[None, :] == rank, floor[:, None], merged)
            floor += 1
        kept = merged
    put(out + b * count * k, q, count, slot, k, kept & (2**INDEX_BITS - 1))


def knn(queries: Tensor, points: Tensor, k: int, skip_self: bool) -> Tensor:
    if k > _MOST_NEIGHBOURS:
        return portable.knn(queries, points, k, skip_self)
    (batch, count, depth), size = queries.shape, points.shape[1]
    out = queries.new_empty(batch, count, k, dtype=torch.int64)
    tile = _KNN_IN_SPACE if depth == 3 else _KNN_OF_FEATURES
    rounded = precision_is_reduced() and size <= _MOST_ROUNDED
    _knn[(batch * triton.cdiv(count, tile["Q"]),)](
        queries,
        points,
        out,
        count,
        size,
        k,
        DEPTH=depth,
        SKIP_SELF=skip_self,
        INDEX_BITS=(size - 1).bit_length() if rounded else 32,
        SLOTS=block(k, least=32),
        **tile | {"P": block(size, tile["P"] // (1 if rounded else 2), 64)},
        enable_fp_fusion=False,
    )
    return out


@triton.jit
def _farthest_points(
    points: tl.tensor, out: tl.tensor, count: tl.tensor, size: tl.tensor, P: tl.constexpr
) -> None:
    b, j = place(size, P)
    points += b * size * 3
    x = tl.load(points + 3 * j, j < size, 0.0)
    y = tl.load(points + 3 * j + 1, j < size, 0.0)
    z = tl.load(points + 3 * j + 2, j < size, 0.0)
    # Floats that are not negative sort as their bits do, and a warp reduces integers at once.
    gap = tl.where(j < size, 2**31 - 1, -1)
    last = tl.zeros((), tl.int32)
    for i in range(count):
        tl.store(out + b * count + i, last)
        dx = x - tl.load(points + 3 * last)
        dy = y - tl.load(points + 3 * last + 1)
        dz = z - tl.load(points + 3 * last + 2)
        gap = tl.minimum(gap, (dx * dx + dy * dy + dz * dz).to(tl.int32, bitcast=True))
        last = tl.min(tl.where(gap == tl.max(gap, 0), j, size - 1), 0)


def farthest_points(points: Tensor, count: int) -> Tensor:
    batch, size, _ = points.shape
    if size > _MOST_SAMPLED:
        return portable.farthest_points(points, count)
    out, whole = points.new_empty(batch, count, dtype=torch.int64), block(size)
    warps = block(whole // 512, 16, 1)
    _farthest_points[(batch,)](
        points, out, count, size, P=whole, num_warps=warps, enable_fp_fusion=False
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
    b, q = place(count, Q)
    centres, points, q = centres + b * count * 3, points + b * size * 3, q[:, None]
    found = tl.zeros((Q, 1), tl.int32)
    for first in range(0, size, P):
        j = first + tl.arange(0, P)[None, :]
        inside = (_squared(centres, q, count, points, j, size) <= limit) & (q < count)
        slot = found + tl.cumsum(inside.to(tl.int32), 1) - 1
        tl.store(out + (b * count + q) * k + slot, j.broadcast_to(Q, P), inside & (slot < k))
        found += tl.sum(inside.to(tl.int32), 1, keep_dims=True)


def ball_query(centres: Tensor, points: Tensor, squared_radius: float, k: int) -> Tensor:
    (batch, count, _), size = centres.shape, points.shape[1]
    out = centres.new_zeros(batch, count, k, dtype=torch.int64)
    _ball_query[(batch * triton.cdiv(count, _BALL_QUERY["Q"]),)](
        centres, points, out, count, size, squared_radius, k, **_BALL_QUERY, enable_fp_fusion=False
    )
    return out.maximum(out[..., :1])  # indices ascend, so this fills just the empty slots
