"""A wide layer that is only pooled, by maximum and mean: its output and gradient take 16 bits."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd import Function

from gsda.kernels.cuda import dense
from gsda.kernels.cuda.tiles import GRADIENT, get, place, put

_TILE = {"R": 32, "C": 64, "num_warps": 4}


@triton.jit
def _pool(
    values: tl.tensor,
    out: tl.tensor,
    winners: tl.tensor,
    size: tl.tensor,
    channels: tl.tensor,
    R: tl.constexpr,
    C: tl.constexpr,
) -> None:
    b, c = place(channels, C)
    total, who = tl.zeros((R, C), tl.float32), tl.zeros((R, C), tl.int32)
    top = total - float("inf")
    for first in tl.range(0, size, R, loop_unroll_factor=4):
        r = first + tl.arange(0, R)
        y = get(values + b * size * channels, r, size, c, channels).to(tl.float32)
        better = (y > top) & (r < size)[:, None]
        total, top, who = total + y, tl.where(better, y, top), tl.where(better, r[:, None], who)
    best = tl.max(top, 0)
    tl.store(out + 2 * b * channels + c, best, c < channels)
    tl.store(out + (2 * b + 1) * channels + c, tl.sum(total, 0) / size, c < channels)
    tl.store(winners + b * channels + c, tl.min(tl.where(top == best, who, size), 0), c < channels)


@triton.jit
def _spread(
    values: tl.tensor,
    grad: tl.tensor,
    winners: tl.tensor,
    out: tl.tensor,
    slope: tl.tensor,
    size: tl.tensor,
    channels: tl.tensor,
    R: tl.constexpr,
    C: tl.constexpr,
) -> None:
    b, c = place(channels, C)
    of_max = tl.load(grad + 2 * b * channels + c, c < channels)
    of_mean = tl.load(grad + (2 * b + 1) * channels + c, c < channels) / size
    who = tl.load(winners + b * channels + c, c < channels)
    for first in tl.range(0, size, R, num_stages=4):
        r = first + tl.arange(0, R)
        rows = tl.where(r[:, None] == who, of_mean + of_max, of_mean)
        active = get(values + b * size * channels, r, size, c, channels) > 0
        put(out + b * size * channels, r, size, c, channels, tl.where(active, rows, slope * rows))


def _launch(kernel: Any, values: Tensor, *args: Any) -> None:
    batch, size, channels = values.shape
    kernel[(batch * triton.cdiv(channels, _TILE["C"]),)](values, *args, size, channels, **_TILE)


class LinearMaxAndMean(Function):
    @staticmethod
    def forward(ctx: Any, clouds: Tensor, weight: Tensor, bias: Tensor, slope: float) -> Tensor:
        rows = clouds.flatten(0, 1).contiguous()
        values = dense.linear(rows, weight, bias, slope, torch.float16)
        values, out = (
            values.unflatten(0, clouds.shape[:2]),
            bias.new_empty(len(clouds), 2, len(bias)),
        )
        winners, ctx.slope = torch.empty_like(out[:, 0], dtype=torch.int32), float(slope)
        _launch(_pool, values, out, winners)
        ctx.save_for_backward(
            rows if any(ctx.needs_input_grad[1:]) else None, weight, values, winners
        )
        return out.flatten(1)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        rows, weight, values, winners = ctx.saved_tensors
        spread = torch.empty_like(values, dtype=GRADIENT).flatten(0, 1)
        _launch(_spread, values, grad.contiguous(), winners, spread, ctx.slope)
        for_clouds = dense.linear_inputs(spread, spread, weight, 1).unflatten(0, values.shape[:2])
        for_layer = (None, None) if rows is None else dense.linear_weight(spread, spread, rows, 1)
        return for_clouds, *for_layer, None
