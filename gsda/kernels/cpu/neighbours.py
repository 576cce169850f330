"""Neighbour search and sampling.

Distances are computed without fused multiply-adds, so that ties fall as they do on a GPU. They
are compared as integers: non-negative floats sort as their bit patterns do, and an integer
minimum vectorises without fast-math.
"""

import numpy as np
import torch
from numba import prange
from torch import Tensor

from gsda.kernels.cpu.jit import Array, helper, kernel

_SCRATCH = 2**21  # floats of a product held at once: they stay in the last-level cache
_LANES = 64
_BLOCK = 128  # rows of work in one parallel task
_FAR = np.int32(2**31 - 1)
_LAST = 2**63 - 1


def planes_of(points: Tensor) -> Tensor:
    """(B, 3, N): each coordinate contiguous."""
    return points.mT.contiguous()


@helper
def _distances(planes: Array, point: Array, out: Array) -> None:
    xs, ys, zs = planes[0], planes[1], planes[2]
    x, y, z = point[0], point[1], point[2]
    for j in range(len(xs)):
        dx, dy, dz = xs[j] - x, ys[j] - y, zs[j] - z
        out[j] = dx * dx + dy * dy + dz * dz


@helper
def _smallest(row: Array, lanes: Array, below: Array, keys: Array, out: Array) -> None:
    """Write the positions of the `len(out)` smallest of `row` (tiers, lanes) to `out`, in order.

    The k-th smallest of the lanes' minima bounds the answer and leaves few candidates, which are
    ranked by counting. Unlike a heap, none of this has branches to mispredict.
    """
    k = len(out)
    for i in range(_LANES):
        lanes[i], below[i] = _FAR, 0
    for tier in range(len(row)):
        for i in range(_LANES):
            lanes[i] = min(lanes[i], row[tier, i])
    for j in range(_LANES):
        value = lanes[j]
        for i in range(_LANES):
            below[i] += value <= lanes[i]
    bound = _FAR
    for i in range(_LANES):
        bound = min(bound, lanes[i] if below[i] >= k else _FAR)
    open_lanes = np.uint64(0)
    for i in range(_LANES):
        below[open_lanes] = i
        open_lanes += np.uint64(lanes[i] <= bound)
    count = np.uint64(0)
    for tier in range(len(row)):
        for slot in range(open_lanes):
            lane = np.uint32(below[slot])
            value = row[tier, lane]
            keys[count] = (np.int64(value) << 32) | (tier * _LANES + lane)
            count += np.uint64(value <= bound)
    if count > 2 * _LANES:  # a large k or many ties: k passes cost less than counting
        taken = -_LAST
        for i in range(k):
            least = _LAST
            for j in range(count):
                least = min(least, keys[j] if keys[j] > taken else _LAST)
            taken, out[i] = least, least & 0xFFFFFFFF
        return
    padded = (np.int64(count) + 15) // 16 * 16
    for i in range(np.int64(count), padded):
        keys[i] = _LAST
    for i in range(count):
        rank, key = 0, keys[i]
        for j in range(padded):
            rank += keys[j] < key
        keys[len(keys) - 1 - rank] = key
    for i in range(k):
        out[i] = keys[len(keys) - 1 - i] & 0xFFFFFFFF


@helper
def _knn_block(source: Array, queries: Array, first: int, skip_self: bool, out: Array) -> None:
    """`source` is coordinate planes (3, N) or, if `queries` is empty, squared distances (Q, N)."""
    size = source.shape[1]
    tiers = -(-size // _LANES)
    bits = np.full(tiers * _LANES, _FAR, np.int32)
    row, grid = bits.view(np.float32), bits.reshape(tiers, _LANES)
    lanes, below = np.empty(_LANES, np.int32), np.empty(_LANES, np.int32)
    keys = np.empty(len(bits) + 5 * _LANES, np.int64)
    for q in range(first, min(first + _BLOCK, len(out))):
        if len(queries):
            _distances(source, queries[q], row)
        else:
            for j in range(size):
                row[j] = source[q, j]
        if skip_self:
            bits[q] = _FAR
        _smallest(grid, lanes, below, keys, out[q])


@kernel
def _knn(source: Array, queries: Array, skip_self: bool, out: Array) -> None:
    blocks = -(-out.shape[1] // _BLOCK)
    for task in prange(len(out) * blocks):
        b, block = np.int64(task) // blocks, np.int64(task) % blocks
        _knn_block(source[b], queries[b], block * _BLOCK, skip_self, out[b])


def knn(queries: Tensor, points: Tensor, k: int, skip_self: bool) -> Tensor:
    out = torch.empty(*queries.shape[:2], k, dtype=torch.int64)
    if points.shape[2] == 3:
        _knn(planes_of(points), queries, skip_self, out)
        return out
    # |q - p|^2 as one product: [q, |q|^2, 1] . [-2p, 1, |p|^2]. Rounding may leave a distance
    # below zero, which as an integer still sorts before all the positive ones.
    left = torch.cat([queries, _norms(queries), torch.ones_like(queries[..., :1])], 2)
    right = torch.cat([-2 * points, torch.ones_like(points[..., :1]), _norms(points)], 2)
    step = max(1, _SCRATCH // (left.shape[1] * right.shape[1]))
    scratch = torch.empty(min(step, len(out)), left.shape[1], right.shape[1])
    for a, b, part in zip(left.split(step), right.split(step), out.split(step), strict=True):
        squared = torch.bmm(a, b.mT, out=scratch[: len(a)])
        _knn(squared, torch.empty(len(a), 0, 3), skip_self, part)
    return out


def _norms(features: Tensor) -> Tensor:
    return features.square().sum(2, keepdim=True)


@helper
def _sample(planes: Array, points: Array, out: Array) -> None:
    row = np.empty(len(points), np.float32)
    bits, gap = row.view(np.int32), np.full(len(points), _FAR, np.int32)
    for i in range(1, len(out)):
        _distances(planes, points[out[i - 1]], row)
        widest, first = -_FAR, _FAR
        for j in range(len(gap)):
            gap[j] = min(gap[j], bits[j])
            widest = max(widest, gap[j])
        for j in range(len(gap)):
            first = min(first, np.int32(j) if gap[j] >= widest else _FAR)
        out[i] = first


@kernel
def _farthest_points(planes: Array, points: Array, out: Array) -> None:
    for b in prange(len(out)):
        _sample(planes[b], points[b], out[b])


def farthest_points(points: Tensor, count: int) -> Tensor:
    out = torch.zeros(len(points), count, dtype=torch.int64)
    _farthest_points(planes_of(points), points, out)
    return out


@helper
def _balls(planes: Array, centres: Array, limit: float, out: Array) -> None:
    row, k = np.empty(planes.shape[1], np.float32), out.shape[1]
    for q in range(len(centres)):
        _distances(planes, centres[q], row)
        ball, count = out[q], np.uint64(0)
        for j in range(len(row)):
            ball[count] = j
            count += np.uint64(row[j] <= limit)
            if count == k:
                break
        ball[count:] = ball[0] if count else 0


@kernel
def _ball_query(planes: Array, centres: Array, limit: float, out: Array) -> None:
    for b in prange(len(out)):
        _balls(planes[b], centres[b], limit, out[b])


def ball_query(centres: Tensor, points: Tensor, squared_radius: float, k: int) -> Tensor:
    out = torch.empty(*centres.shape[:2], k, dtype=torch.int64)
    _ball_query(planes_of(points), centres, np.float32(squared_radius), out)
    return out
