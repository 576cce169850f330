"""The kernels for a CPU: BLAS for products, and Numba loops that LLVM can vectorise.

Distances are computed without fused multiply-adds, so that ties fall as they do on a GPU. They
are compared as integers: non-negative floats sort as their bit patterns do, and an integer
minimum vectorises without fast-math.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import torch
import torch.nn.functional as F
from numba import njit, prange
from torch import Tensor

from gsda.kernels.simd import WIDTH, challenge, fma, load, splat, store

Array = Any

_SCRATCH = 2**21  # floats of a product held at once: they stay in the last-level cache
_LANES = 64
_BLOCK = 128  # rows of work in one parallel task
_FAR = np.int32(2**31 - 1)
_LAST = 2**63 - 1

# Starting Numba's pool resets the thread count of the OpenMP runtime that it shares with torch.
_threads = torch.get_num_threads()
numba.get_num_threads()
torch.set_num_threads(_threads)


def _kernel(loops: Callable[..., None]) -> Callable[..., None]:
    """Compile `loops` on first use, and run it on tensors with as many threads as torch has."""
    compiled = njit(cache=True, parallel=True, nogil=True, error_model="numpy")(loops)

    def run(*args: Any) -> None:
        numba.set_num_threads(min(torch.get_num_threads(), numba.config.NUMBA_NUM_THREADS))
        compiled(*(arg.numpy() if isinstance(arg, Tensor) else arg for arg in args))

    return run


_helper = njit(cache=True, error_model="numpy")


def _planes(points: Tensor) -> Tensor:
    """(B, 3, N): each coordinate contiguous."""
    return points.mT.contiguous()


@_helper
def _distances(planes: Array, point: Array, out: Array) -> None:
    xs, ys, zs = planes[0], planes[1], planes[2]
    x, y, z = point[0], point[1], point[2]
    for j in range(len(xs)):
        dx, dy, dz = xs[j] - x, ys[j] - y, zs[j] - z
        out[j] = dx * dx + dy * dy + dz * dz


@_helper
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


@_helper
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


@_kernel
def _knn(source: Array, queries: Array, skip_self: bool, out: Array) -> None:
    blocks = -(-out.shape[1] // _BLOCK)
    for task in prange(len(out) * blocks):
        b, block = np.int64(task) // blocks, np.int64(task) % blocks
        _knn_block(source[b], queries[b], block * _BLOCK, skip_self, out[b])


def knn(queries: Tensor, points: Tensor, k: int, skip_self: bool) -> Tensor:
    out = torch.empty(*queries.shape[:2], k, dtype=torch.int64)
    if points.shape[2] == 3:
        _knn(_planes(points), queries, skip_self, out)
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


@_helper
def _nearest_block(planes: Array, points: Array, first: int, out: Array) -> None:
    stop = first + 2 * _BLOCK
    xs, ys, zs = planes[0][first:stop], planes[1][first:stop], planes[2][first:stop]
    best, found = np.full(len(xs), np.inf, np.float32), np.zeros(len(xs), np.int32)
    for j in range(len(points)):
        x, y, z, index = points[j, 0], points[j, 1], points[j, 2], np.int32(j)
        for q in range(len(xs)):
            dx, dy, dz = xs[q] - x, ys[q] - y, zs[q] - z
            squared = dx * dx + dy * dy + dz * dz
            # Arithmetic, because LLVM turns a choice into a masked store, which AMD does slowly.
            found[q] = max(found[q], np.int32(index * (squared < best[q])))
            best[q] = np.fmin(best[q], squared)
    for q in range(len(xs)):
        out[first + q] = found[q]


@_kernel
def _nearest(planes: Array, points: Array, out: Array) -> None:
    blocks = -(-out.shape[1] // (2 * _BLOCK))
    for task in prange(len(out) * blocks):
        b, block = np.int64(task) // blocks, np.int64(task) % blocks
        _nearest_block(planes[b], points[b], block * 2 * _BLOCK, out[b])


def nearest(queries: Tensor, points: Tensor) -> Tensor:
    out = torch.empty(queries.shape[:2], dtype=torch.int64)
    _nearest(_planes(queries), points, out)
    return out


@_helper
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


@_kernel
def _farthest_points(planes: Array, points: Array, out: Array) -> None:
    for b in prange(len(out)):
        _sample(planes[b], points[b], out[b])


def farthest_points(points: Tensor, count: int) -> Tensor:
    out = torch.zeros(len(points), count, dtype=torch.int64)
    _farthest_points(_planes(points), points, out)
    return out


@_helper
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


@_kernel
def _ball_query(planes: Array, centres: Array, limit: float, out: Array) -> None:
    for b in prange(len(out)):
        _balls(planes[b], centres[b], limit, out[b])


def ball_query(centres: Tensor, points: Tensor, squared_radius: float, k: int) -> Tensor:
    out = torch.empty(*centres.shape[:2], k, dtype=torch.int64)
    _ball_query(_planes(points), centres, np.float32(squared_radius), out)
    return out


@_kernel
def _gather_sum(values: Array, index: Array, out: Array) -> None:
    for b in prange(len(out)):
        for q in range(index.shape[1]):
            j = np.uint64(index[b, q, 0])
            for c in range(out.shape[2]):
                out[b, q, c] = values[b, j, c]
            for slot in range(1, index.shape[2]):
                j = np.uint64(index[b, q, slot])
                for c in range(out.shape[2]):
                    out[b, q, c] += values[b, j, c]


def gather_sum(values: Tensor, index: Tensor) -> Tensor:
    out = torch.empty(*index.shape[:2], values.shape[2])
    _gather_sum(values, index, out)
    return out


@_kernel
def _scatter_sum(grad: Array, index: Array, out: Array) -> None:
    for b in prange(len(out)):
        for q in range(index.shape[1]):
            for slot in range(index.shape[2]):
                j = np.uint64(index[b, q, slot])
                for c in range(out.shape[2]):
                    out[b, j, c] += grad[b, q, c]


def scatter_sum(grad: Tensor, index: Tensor, size: int) -> Tensor:
    out = torch.zeros(len(grad), size, grad.shape[2])
    _scatter_sum(grad, index, out)
    return out


@_kernel
def _relu_on_edges(far: Array, near: Array, index: Array, out: Array) -> None:
    for b in prange(len(out)):
        for q in range(index.shape[1]):
            for slot in range(index.shape[2]):
                j = np.uint64(index[b, q, slot])
                for c in range(out.shape[3]):
                    out[b, q, slot, c] = max(far[b, j, c] + near[b, q, c], np.float32(0))


def relu_on_edges(far: Tensor, near: Tensor, index: Tensor) -> Tensor:
    out = torch.empty(*index.shape, far.shape[2])
    _relu_on_edges(far, near, index, out)
    return out


@_kernel
def _relu_off_edges(grad: Array, edges: Array, index: Array, far: Array, near: Array) -> None:
    for b in prange(len(grad)):
        for q in range(index.shape[1]):
            for slot in range(index.shape[2]):
                j = np.uint64(index[b, q, slot])
                for c in range(grad.shape[3]):
                    passed = grad[b, q, slot, c] * np.float32(edges[b, q, slot, c] > 0)
                    far[b, j, c] += passed
                    near[b, q, c] += passed


def relu_off_edges(grad: Tensor, edges: Tensor, index: Tensor, size: int) -> tuple[Tensor, Tensor]:
    far = torch.zeros(len(grad), size, grad.shape[3])
    near = torch.zeros(*index.shape[:2], grad.shape[3])
    _relu_off_edges(grad, edges, index, far, near)
    return far, near


@_helper
def _max_rows(values: Array, index: Array, best: Array, winners: Array) -> None:
    channels = values.shape[1]
    for q in range(len(index)):
        for c in range(0, channels, 2 * WIDTH):
            left = right = (splat(-np.inf), splat(0))
            for slot in range(index.shape[1]):
                j = index[q, slot]
                left = challenge(left, load(values, j * channels + c), splat(j))
                right = challenge(right, load(values, j * channels + c + WIDTH), splat(j))
            _crown(best, winners, q * channels + c, left, right)


@_helper
def _crown(best: Array, winners: Array, at: int, left: Any, right: Any) -> None:
    store(best, at, left[0])
    store(best, at + WIDTH, right[0])
    store(winners, at, left[1])
    store(winners, at + WIDTH, right[1])


@_kernel
def _gather_max(values: Array, index: Array, best: Array, winners: Array) -> None:
    for b in prange(len(best)):
        _max_rows(values[b], index[b], best[b], winners[b])


def _padded(channels: Tensor) -> Tensor:
    """The last dimension filled up to whole pairs of vectors."""
    missing = -channels.shape[-1] % (2 * WIDTH)
    return F.pad(channels, (0, missing)) if missing else channels


def _contest(kernel: Callable[..., None], shape: tuple[int, ...], *args: Tensor) -> Any:
    """The maxima and winners of this shape that `kernel` writes, without their padding."""
    best = _padded(torch.empty(shape))
    winners = torch.empty_like(best, dtype=torch.int32)
    kernel(*args, best, winners)
    return best[..., : shape[-1]].contiguous(), winners[..., : shape[-1]].contiguous()


def gather_max(values: Tensor, index: Tensor) -> tuple[Tensor, Tensor]:
    return _contest(_gather_max, (*index.shape[:2], values.shape[2]), _padded(values), index)


@_kernel
def _scatter_winners(grad: Array, winners: Array, out: Array) -> None:
    for b in prange(len(out)):
        for q in range(grad.shape[1]):
            for c in range(grad.shape[2]):
                out[b, np.uint32(winners[b, q, c]), c] += grad[b, q, c]


def scatter_winners(grad: Tensor, winners: Tensor, size: int) -> Tensor:
    out = torch.zeros(len(grad), size, grad.shape[2])
    _scatter_winners(grad, winners, out)
    return out


@_helper
def _max_products(inputs: Array, panels: Array, best: Array, winners: Array) -> None:
    """A matrix product, five rows by two vectors at a time, that keeps only column maxima."""
    rows, depth = inputs.shape
    for panel in range(len(panels)):
        left = right = (splat(-np.inf), splat(0))
        for j0 in range(0, rows, 5):
            last = rows - 1
            j1, j2, j3, j4 = (
                min(j0 + 1, last),
                min(j0 + 2, last),
                min(j0 + 3, last),
                min(j0 + 4, last),
            )
            l0 = l1 = l2 = l3 = l4 = r0 = r1 = r2 = r3 = r4 = splat(0)
            for i in range(depth):
                at = (panel * depth + i) * 2 * WIDTH
                u, v = load(panels, at), load(panels, at + WIDTH)
                x0, x1 = splat(inputs[j0, i]), splat(inputs[j1, i])
                x2, x3, x4 = splat(inputs[j2, i]), splat(inputs[j3, i]), splat(inputs[j4, i])
                l0, l1, l2, l3, l4 = (
                    fma(x0, u, l0),
                    fma(x1, u, l1),
                    fma(x2, u, l2),
                    fma(x3, u, l3),
                    fma(x4, u, l4),
                )
                r0, r1, r2, r3, r4 = (
                    fma(x0, v, r0),
                    fma(x1, v, r1),
                    fma(x2, v, r2),
                    fma(x3, v, r3),
                    fma(x4, v, r4),
                )
            left, right = challenge(left, l0, splat(j0)), challenge(right, r0, splat(j0))
            left, right = challenge(left, l1, splat(j1)), challenge(right, r1, splat(j1))
            left, right = challenge(left, l2, splat(j2)), challenge(right, r2, splat(j2))
            left, right = challenge(left, l3, splat(j3)), challenge(right, r3, splat(j3))
            left, right = challenge(left, l4, splat(j4)), challenge(right, r4, splat(j4))
        _crown(best, winners, panel * 2 * WIDTH, left, right)


@_kernel
def _linear_max(inputs: Array, panels: Array, best: Array, winners: Array) -> None:
    blocks = -(-len(panels) // 8)
    for task in prange(len(inputs) * blocks):
        g, first = np.int64(task) // blocks, np.int64(task) % blocks * 8
        at = first * 2 * WIDTH
        _max_products(inputs[g], panels[first : first + 8], best[g][at:], winners[g][at:])


def linear_max(inputs: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    panels = _padded(weight.T).unflatten(1, (-1, 2 * WIDTH)).transpose(0, 1).contiguous()
    return _contest(_linear_max, (len(inputs), len(weight)), inputs, panels)


@_kernel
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


@_kernel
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
