"""A wide layer and each cloud's maximum and mean of it, which keeps only the outputs' signs.

Precision is reduced, as in `dense`.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from gsda.kernels.cuda.tiles import GRADIENT, block, get, place, put

_FORWARD = {"R": 128, "C": 128, "D": 64, "num_warps": 4, "num_stages": 3}
_BACKWARD = {"R": 128, "C": 256, "D": 64, "num_warps": 8, "num_stages": 3}


@triton.jit
def _tile(size: tl.tensor, columns: tl.tensor, R: tl.constexpr, C: tl.constexpr) -> tl.tuple:
    """This program's part among those of all clouds, its cloud, its rows there and its columns."""
    part, c = place(columns, C)
    parts = tl.cdiv(size, R)
    return part, part // parts, (part % parts).to(tl.int32) * R + tl.arange(0, R), c


@triton.jit
def _summary(
    inputs: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    active: tl.tensor,
    best: tl.tensor,
    winners: tl.tensor,
    sums: tl.tensor,
    slope: tl.tensor,
    size: tl.tensor,
    depth: tl.tensor,
    channels: tl.tensor,
    R: tl.constexpr,
    C: tl.constexpr,
    D: tl.constexpr,
) -> None:
    part, b, r, c = _tile(size, channels, R, C)
    y = tl.zeros((C, R), tl.float32)  # transposed, so that a thread reduces its own rows first
    for start in range(0, depth, D):
        d = start + tl.arange(0, D)
        x = get(inputs + b * size * depth, r, size, d, depth)
        y = tl.dot(get(weight, c, channels, d, depth), tl.trans(x), y)
    y += tl.load(bias + c, c < channels, 0.0)[:, None]
    put(active + b * size * channels, r, size, c, channels, tl.trans(y > 0))
    y, real = tl.where(y > 0, y, slope * y), (r < size)[None, :]
    top = tl.max(tl.where(real, y, -float("inf")), 1)
    cells, inside = part * channels + c, c < channels
    tl.store(best + cells, top, inside)
    tl.store(winners + cells, tl.min(tl.where(y == top[:, None], r[None, :], size), 1), inside)
    tl.store(sums + cells, tl.sum(tl.where(real, y, 0.0), 1), inside)


def summary(inputs: Tensor, weight: Tensor, bias: Tensor, slope: float) -> tuple[Tensor, ...]:
    """The maxima beside the means, the winning rows, and which outputs are positive."""
    (batch, size, depth), channels = inputs.shape, len(weight)
    tile = _FORWARD | {"C": block(channels, _FORWARD["C"]), "D": block(depth, _FORWARD["D"])}
    parts = triton.cdiv(size, tile["R"])
    best, sums = inputs.new_empty(2, batch, parts, channels)
    winners = torch.empty_like(best, dtype=torch.int32)
    active = inputs.new_empty(batch, size, channels, dtype=torch.int8)
    _summary[(batch * parts * triton.cdiv(channels, tile["C"]),)](
        inputs.half(), weight.half(), bias, active, best, winners, sums,
        float(slope), size, depth, channels, **tile,
    )  # fmt: skip
    best, part = best.max(1, keepdim=True)
    return torch.cat([best[:, 0], sums.sum(1) / size], 1), winners.gather(1, part), active


@triton.jit
def _summary_inputs(
    grad: tl.tensor,
    winners: tl.tensor,
    active: tl.tensor,
    weight: tl.tensor,
    out: tl.tensor,
    slope: tl.tensor,
    size: tl.tensor,
    depth: tl.tensor,
    channels: tl.tensor,
    R: tl.constexpr,
    C: tl.constexpr,
    D: tl.constexpr,
) -> None:
    _, b, r, d = _tile(size, depth, R, C)
    total = tl.zeros((R, C), tl.float32)
    for start in range(0, channels, D):
        c = start + tl.arange(0, D)
        of_max = tl.load(grad + 2 * b * channels + c, c < channels, 0.0)
        of_mean = tl.load(grad + (2 * b + 1) * channels + c, c < channels, 0.0) * (1 / size)
        won = tl.load(winners + b * channels + c, c < channels)[None, :] == r[:, None]
        y = tl.where(won, (of_max + of_mean)[None, :], of_mean[None, :])
        y = tl.where(get(active + b * size * channels, r, size, c, channels) > 0, y, slope * y)
        w = get(weight, c, channels, d, depth)
        total = tl.dot(y.to(w.dtype), w, total)
    put(out + b * size * depth, r, size, d, depth, total)


def summary_inputs(
    grad: Tensor, winners: Tensor, active: Tensor, weight: Tensor, slope: float
) -> Tensor:
    (batch, size, channels), depth = active.shape, weight.shape[1]
    out = grad.new_empty(batch, size, depth)
    tile = _BACKWARD | {"C": block(depth, _BACKWARD["C"])}
    _summary_inputs[(batch * triton.cdiv(size, tile["R"]) * triton.cdiv(depth, tile["C"]),)](
        grad, winners, active, weight.to(GRADIENT), out, float(slope), size, depth, channels, **tile
    )
    return out
