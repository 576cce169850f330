"""Gathering and pooling, with their gradients."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numba import prange
from torch import Tensor

from gsda.kernels.cpu.jit import Array, helper, kernel
from gsda.kernels.cpu.simd import WIDTH, challenge, load, splat, store
from gsda.kernels.portable import activated, through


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
            crown(best, winners, q * channels + c, left, right)


@helper
def crown(best: Array, winners: Array, at: int, left: Any, right: Any) -> None:
    store(best, at, left[0])
    store(best, at + WIDTH, right[0])
    store(winners, at, left[1])
    store(winners, at + WIDTH, right[1])


@kernel
def _gather_max(values: Array, index: Array, best: Array, winners: Array) -> None:
    for b in prange(len(best)):
        _max_rows(values[b], index[b], best[b], winners[b])


def padded(channels: Tensor) -> Tensor:
    """The last dimension filled up to whole pairs of vectors."""
    missing = -channels.shape[-1] % (2 * WIDTH)
    return F.pad(channels, (0, missing)) if missing else channels


def contest(fill: Callable[..., None], shape: tuple[int, ...], *args: Any) -> Any:
    """The maxima and winners of this shape that `fill` writes, without their padding."""
    best = padded(torch.empty(shape))
    winners = torch.empty_like(best, dtype=torch.int32)
    fill(*args, best, winners)
    return best[..., : shape[-1]].contiguous(), winners[..., : shape[-1]].contiguous()


def _largest(values: Tensor, index: Tensor) -> tuple[Tensor, Tensor]:
    return contest(_gather_max, (*index.shape[:2], values.shape[2]), padded(values), index)


def max_on_edges(far: Tensor, near: Tensor, index: Tensor, slope: float) -> tuple[Tensor, Tensor]:
    best, winners = _largest(far, index)
    return activated(best.add_(near), slope), winners


def cloud_max(values: Tensor) -> tuple[Tensor, Tensor]:
    best, winners = _largest(values, torch.arange(values.shape[1]).repeat(len(values), 1, 1))
    return best[:, 0], winners[:, 0]


@kernel
def _scatter_winners(grad: Array, winners: Array, out: Array) -> None:
    for b in prange(len(out)):
        for q in range(grad.shape[1]):
            for c in range(grad.shape[2]):
                out[b, np.uint32(winners[b, q, c]), c] += grad[b, q, c]


def max_off_edges(
    grad: Tensor, out: Tensor, winners: Tensor, size: int, slope: float
) -> tuple[Tensor, Tensor]:
    grad, far = through(grad, out, slope), torch.zeros(len(grad), size, grad.shape[2])
    _scatter_winners(grad, winners, far)
    return far, grad
