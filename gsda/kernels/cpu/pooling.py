"""Gathering and pooling, with their gradients."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numba import prange
from torch import Tensor

from gsda.kernels.cpu.jit import Array, helper, kernel
from gsda.kernels.cpu.simd import WIDTH, challenge, fma, load, splat, store


@kernel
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


@kernel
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


@kernel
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


@kernel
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


@helper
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


@helper
def _crown(best: Array, winners: Array, at: int, left: Any, right: Any) -> None:
    store(best, at, left[0])
    store(best, at + WIDTH, right[0])
    store(winners, at, left[1])
    store(winners, at + WIDTH, right[1])


@kernel
def _gather_max(values: Array, index: Array, best: Array, winners: Array) -> None:
    for b in prange(len(best)):
        _max_rows(values[b], index[b], best[b], winners[b])


def _padded(channels: Tensor) -> Tensor:
    """The last dimension filled up to whole pairs of vectors."""
    missing = -channels.shape[-1] % (2 * WIDTH)
    return F.pad(channels, (0, missing)) if missing else channels


def _contest(fill: Callable[..., None], shape: tuple[int, ...], *args: Tensor) -> Any:
    """The maxima and winners of this shape that `fill` writes, without their padding."""
    best = _padded(torch.empty(shape))
    winners = torch.empty_like(best, dtype=torch.int32)
    fill(*args, best, winners)
    return best[..., : shape[-1]].contiguous(), winners[..., : shape[-1]].contiguous()


def gather_max(values: Tensor, index: Tensor) -> tuple[Tensor, Tensor]:
    return _contest(_gather_max, (*index.shape[:2], values.shape[2]), _padded(values), index)


@kernel
def _scatter_winners(grad: Array, winners: Array, out: Array) -> None:
    for b in prange(len(out)):
        for q in range(grad.shape[1]):
            for c in range(grad.shape[2]):
                out[b, np.uint32(winners[b, q, c]), c] += grad[b, q, c]


def scatter_winners(grad: Tensor, winners: Tensor, size: int) -> Tensor:
    out = torch.zeros(len(grad), size, grad.shape[2])
    _scatter_winners(grad, winners, out)
    return out


@helper
def _max_products(inputs: Array, panels: Array, best: Array, winners: Array) -> None:
    """A matrix product, five rows by two vectors at a time, that keeps only column maxima."""
    rows, depth = inputs.shape
    for panel in range(len(panels)):
        left = right = (splat(-np.inf), splat(0))
        for j0 in range(0, rows, 5):
            j1, j2 = min(j0 + 1, rows - 1), min(j0 + 2, rows - 1)
            j3, j4 = min(j0 + 3, rows - 1), min(j0 + 4, rows - 1)
            l0 = l1 = l2 = l3 = l4 = r0 = r1 = r2 = r3 = r4 = splat(0)
            for i in range(depth):
                at = (panel * depth + i) * 2 * WIDTH
                u, v = load(panels, at), load(panels, at + WIDTH)
                x0, x1 = splat(inputs[j0, i]), splat(inputs[j1, i])
                x2, x3, x4 = splat(inputs[j2, i]), splat(inputs[j3, i]), splat(inputs[j4, i])
                l0, r0 = fma(x0, u, l0), fma(x0, v, r0)
                l1, r1 = fma(x1, u, l1), fma(x1, v, r1)
                l2, r2 = fma(x2, u, l2), fma(x2, v, r2)
                l3, r3 = fma(x3, u, l3), fma(x3, v, r3)
                l4, r4 = fma(x4, u, l4), fma(x4, v, r4)
            left, right = challenge(left, l0, splat(j0)), challenge(right, r0, splat(j0))
            left, right = challenge(left, l1, splat(j1)), challenge(right, r1, splat(j1))
            left, right = challenge(left, l2, splat(j2)), challenge(right, r2, splat(j2))
            left, right = challenge(left, l3, splat(j3)), challenge(right, r3, splat(j3))
            left, right = challenge(left, l4, splat(j4)), challenge(right, r4, splat(j4))
        _crown(best, winners, panel * 2 * WIDTH, left, right)


@kernel
def _linear_max(inputs: Array, panels: Array, best: Array, winners: Array) -> None:
    blocks = -(-len(panels) // 8)
    for task in prange(len(inputs) * blocks):
        g, first = np.int64(task) // blocks, np.int64(task) % blocks * 8
        at = first * 2 * WIDTH
        _max_products(inputs[g], panels[first : first + 8], best[g][at:], winners[g][at:])


def linear_max(inputs: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    panels = _padded(weight.T).unflatten(1, (-1, 2 * WIDTH)).transpose(0, 1).contiguous()
    return _contest(_linear_max, (len(inputs), len(weight)), inputs, panels)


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
