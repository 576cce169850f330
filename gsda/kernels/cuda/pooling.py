"""Gathering rows along the edges of a graph, and scattering their gradients back."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from gsda.kernels.cuda.tiles import add, block, get, place, put

_CELLS, _WIDEST = 1024, 64  # of a tile


def _launch(kernel: Any, index: Tensor, size: int, channels: int, *args: Any) -> None:
    """Give each program Q centres of one cloud, and C channels."""
    batch, count, k = index.shape
    wide = block(channels, _WIDEST, 1)
    tall = _CELLS // wide
    grid = batch * triton.cdiv(count, tall), triton.cdiv(channels, wide)
    kernel[grid](*args, count, size, channels, K=k, Q=tall, C=wide)


@triton.jit
def _tile(count: tl.tensor, Q: tl.constexpr, C: tl.constexpr) -> tl.tuple:
    """This program's cloud, its centres among those of all clouds, their end, and its channels."""
    b, q = place(count, Q)
    return b, b * count + q, (b + 1) * count, tl.program_id(1) * C + tl.arange(0, C)


@triton.jit
def _neighbours(
    index: tl.tensor, q: tl.tensor, end: tl.tensor, slot: tl.tensor, K: tl.constexpr
) -> tl.tensor:
    """Each centre's neighbour in this slot."""
    return tl.load(index + q * K + slot, q < end, 0).to(tl.int32)


@triton.jit
def _gather_sum(
    values: tl.tensor,
    index: tl.tensor,
    out: tl.tensor,
    count: tl.tensor,
    size: tl.tensor,
    channels: tl.tensor,
    K: tl.constexpr,
    Q: tl.constexpr,
    C: tl.constexpr,
) -> None:
    b, q, end, c = _tile(count, Q, C)
    total = tl.zeros((Q, C), tl.float32)
    for slot in tl.range(K, loop_unroll_factor=4):
        j = _neighbours(index, q, end, slot, K)
        total += get(values + b * size * channels, j, size, c, channels)
    put(out, q, end, c, channels, total)


def gather_sum(values: Tensor, index: Tensor) -> Tensor:
    out = values.new_empty(*index.shape[:2], values.shape[2])
    _launch(_gather_sum, index, *values.shape[1:], values, index, out)
    return out


@triton.jit
def _scatter_sum(
    grad: tl.tensor,
    index: tl.tensor,
    out: tl.tensor,
    count: tl.tensor,
    size: tl.tensor,
    channels: tl.tensor,
    K: tl.constexpr,
    Q: tl.constexpr,
    C: tl.constexpr,
) -> None:
    b, q, end, c = _tile(count, Q, C)
    rows = get(grad, q, end, c, channels)
    for slot in range(K):
        j = _neighbours(index, q, end, slot, K)
        add(out + b * size * channels, j, q < end, c, channels, rows)


def scatter_sum(grad: Tensor, index: Tensor, size: int) -> Tensor:
    out = grad.new_zeros(len(grad), size, grad.shape[2])
    _launch(_scatter_sum, index, *out.shape[1:], grad, index, out)
    return out


@triton.jit
def _relu_on_edges(
    far: tl.tensor,
    near: tl.tensor,
    index: tl.tensor,
    edges: tl.tensor,
    count: tl.tensor,
    size: tl.tensor,
    channels: tl.tensor,
    K: tl.constexpr,
    Q: tl.constexpr,
    C: tl.constexpr,
) -> None:
    b, q, end, c = _tile(count, Q, C)
    own = get(near, q, end, c, channels)
    for slot in tl.range(K, loop_unroll_factor=4):
        j = _neighbours(index, q, end, slot, K)
        rows = get(far + b * size * channels, j, size, c, channels) + own
        put(edges, q * K + slot, end * K, c, channels, tl.maximum(rows, 0.0))


def relu_on_edges(far: Tensor, near: Tensor, index: Tensor) -> Tensor:
    edges = far.new_empty(*index.shape, far.shape[2])
    _launch(_relu_on_edges, index, *far.shape[1:], far, near, index, edges)
    return edges


@triton.jit
def _relu_off_edges(
    grad: tl.tensor,
    edges: tl.tensor,
    index: tl.tensor,
    far: tl.tensor,
    near: tl.tensor,
    count: tl.tensor,
    size: tl.tensor,
    channels: tl.tensor,
    K: tl.constexpr,
    Q: tl.constexpr,
    C: tl.constexpr,
) -> None:
    b, q, end, c = _tile(count, Q, C)
    total = tl.zeros((Q, C), tl.float32)
    for slot in range(K):
        j = _neighbours(index, q, end, slot, K)
        active = get(edges, q * K + slot, end * K, c, channels) > 0
        rows = tl.where(active, get(grad, q * K + slot, end * K, c, channels), 0.0)
        add(far + b * size * channels, j, q < end, c, channels, rows)
        total += rows
    put(near, q, end, c, channels, total)


def relu_off_edges(grad: Tensor, edges: Tensor, index: Tensor, size: int) -> tuple[Tensor, Tensor]:
    batch, count, _, channels = grad.shape
    far, near = grad.new_zeros(batch, size, channels), grad.new_empty(batch, count, channels)
    _launch(_relu_off_edges, index, size, channels, grad, edges, index, far, near)
    return far, near


@triton.jit
def _max_on_edges(
    far: tl.tensor,
    near: tl.tensor,
    index: tl.tensor,
    out: tl.tensor,
    winners: tl.tensor,
    slope: tl.tensor,
    count: tl.tensor,
    size: tl.tensor,
    channels: tl.tensor,
    K: tl.constexpr,
    Q: tl.constexpr,
    C: tl.constexpr,
) -> None:
    b, q, end, c = _tile(count, Q, C)
    top, who = tl.full((Q, C), -float("inf"), tl.float32), tl.zeros((Q, C), tl.int32)
    for slot in tl.range(K, loop_unroll_factor=4):
        j = _neighbours(index, q, end, slot, K)
        rows = get(far + b * size * channels, j, size, c, channels)
        top, who = tl.maximum(rows, top), tl.where(rows > top, j[:, None], who)
    top += get(near, q, end, c, channels)
    put(out, q, end, c, channels, tl.where(top > 0, top, slope * top))
    put(winners, q, end, c, channels, who)


def max_on_edges(far: Tensor, near: Tensor, index: Tensor, slope: float) -> tuple[Tensor, Tensor]:
    out, short = torch.empty_like(near), far.shape[1] <= 2**15
    winners = torch.empty_like(near, dtype=torch.int16 if short else torch.int32)
    _launch(_max_on_edges, index, *far.shape[1:], far, near, index, out, winners, float(slope))
    return out, winners


@triton.jit
def _max_off_edges(
    grad: tl.tensor,
    out: tl.tensor,
    winners: tl.tensor,
    far: tl.tensor,
    near: tl.tensor,
    slope: tl.tensor,
    count: tl.tensor,
    size: tl.tensor,
    channels: tl.tensor,
    K: tl.constexpr,
    Q: tl.constexpr,
    C: tl.constexpr,
) -> None:
    b, q, end, c = _tile(count, Q, C)
    rows = get(grad, q, end, c, channels)
    rows = tl.where(get(out, q, end, c, channels) > 0, rows, slope * rows)
    put(near, q, end, c, channels, rows)
    who = get(winners, q, end, c, channels)
    tl.atomic_add(far + (b * size + who) * channels + c[None, :], rows, rows != 0, "relaxed")


def max_off_edges(
    grad: Tensor, out: Tensor, winners: Tensor, size: int, slope: float
) -> tuple[Tensor, Tensor]:
    far, near = grad.new_zeros(len(grad), size, grad.shape[2]), torch.empty_like(grad)
    _launch(_max_off_edges, winners, *far.shape[1:], grad, out, winners, far, near, float(slope))
    return far, near
