"""The mean and covariance of a layer's input rows, from which its batch statistics follow."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from gsda import kernels

Moments = tuple[Tensor, Tensor, int]  # mean, covariance, number of rows


def of_rows(rows: Tensor) -> Moments:
    mean, covariance = _OfRows.apply(rows)
    return mean, covariance, len(rows)


def of_edges(source: Tensor, index: Tensor, own: Tensor) -> Moments:
    """Of the rows [source[b, index[b, q, k]], own[b, q]], without forming them."""
    mean, second = _OfEdges.apply(source, index, own)
    return mean, second - mean.outer(mean), index.numel()


class _OfRows(torch.autograd.Function):
    """With one product in each direction."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor) -> tuple[Tensor, Tensor]:
        second, mean = (total / len(rows) for total in kernels.outer(rows, rows))
        ctx.save_for_backward(rows, mean)
        return mean, second - mean.outer(mean)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Tensor:
        rows, mean = ctx.saved_tensors
        both = (grads[1] + grads[1].T) / len(rows)
        linear = kernels.linear if rows.is_cpu else F.linear  # `both` would underflow in float16
        return linear(rows, both, grads[0] / len(rows) - mean @ both)


class _OfEdges(torch.autograd.Function):
    """First and second moments. A source row counts as often as edges use it."""

    @staticmethod
    def forward(ctx: Any, source: Tensor, index: Tensor, own: Tensor) -> tuple[Tensor, Tensor]:
        ones = own.new_ones(*index.shape[:2], 1)
        uses = kernels.scatter_sum(ones, index, source.shape[1]).flatten(0, 1)
        sums, k = kernels.gather_sum(source, index).flatten(0, 1), index.shape[2]
        far, near = source.flatten(0, 1), own.flatten(0, 1)
        ctx.save_for_backward(far, near, sums, uses, index)
        (cross, far_sum), (square, near_sum) = kernels.outer(sums, near), kernels.outer(near, near)
        second = [(far * uses).T @ far, cross], [cross.T, k * square]
        first = torch.cat([far_sum, k * near_sum])
        return first / index.numel(), torch.cat([torch.cat(r, 1) for r in second]) / index.numel()

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        far, near, sums, uses, index = ctx.saved_tensors
        (batch, _, k), c = index.shape, far.shape[1]
        first, both = grads[0] / index.numel(), (grads[1] + grads[1].T) / index.numel()
        for_sums = torch.addmm(first[:c], near, both[c:, :c]).view(batch, -1, c)
        for_far = kernels.scatter_sum(for_sums, index, len(far) // batch)
        for_far.view_as(far).addcmul_(far @ both[:c, :c], uses)
        for_near = torch.addmm(k * first[c:], near, k * both[c:, c:]).addmm_(sums, both[:c, c:])
        return for_far, None, for_near.view(batch, -1, near.shape[1])
