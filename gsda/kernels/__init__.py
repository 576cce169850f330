"""Each hot operation behind one function: Triton on CUDA, Numba on a CPU, else plain PyTorch.

Indices are int64. Equal distances and equal maxima go to the lowest index on every device.
"""

from importlib.util import find_spec
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from gsda.kernels import portable

_HAS_TRITON = find_spec("triton") is not None


def _backend(tensor: Tensor) -> ModuleType:
    if tensor.dtype == torch.float32 and tensor.is_cpu:
        from gsda.kernels import cpu

        return cpu
    if tensor.dtype == torch.float32 and tensor.is_cuda and _HAS_TRITON:
        from gsda.kernels import cuda

        return cuda
    return portable


def _raw(tensor: Tensor) -> Tensor:
    return tensor.detach().contiguous()


def knn(queries: Tensor, points: Tensor, k: int) -> Tensor:
    """Indices (B, Q, k) of the nearest of `points` (B, N, C) to `queries`, nearest first."""
    return _backend(points).knn(_raw(queries), _raw(points), min(k, points.shape[1]), False)


def knn_others(points: Tensor, k: int) -> Tensor:
    """Like `knn` of a cloud with itself, but no point is its own neighbour."""
    points = _raw(points)
    return _backend(points).knn(points, points, min(k, points.shape[1] - 1), True)


def nearest(queries: Tensor, points: Tensor) -> Tensor:
    """Index (B, Q) of the nearest of `points` (B, N, 3) to each query."""
    return _backend(points).nearest(_raw(queries), _raw(points))


def farthest_points(points: Tensor, count: int) -> Tensor:
    """Indices (B, count) by farthest-point sampling from the first point."""
    return _backend(points).farthest_points(_raw(points), min(count, points.shape[1]))


def ball_query(centres: Tensor, points: Tensor, radius: float, k: int) -> Tensor:
    """The first `k` indices within `radius` of each centre, padded with the first one found."""
    return _backend(points).ball_query(_raw(centres), _raw(points), radius**2, k)


def gather(values: Tensor, index: Tensor) -> Tensor:
    """Rows of `values` (B, N, C) at `index` (B, ...), as (B, ..., C)."""
    return _Gather.apply(values, index.reshape(len(index), -1, 1)).view(*index.shape, -1)


def gather_sum(values: Tensor, index: Tensor) -> Tensor:
    """`gather(values, index).sum(2)` for `index` (B, Q, K), without the (B, Q, K, C) tensor."""
    return _Gather.apply(values, index)


def gather_max(values: Tensor, index: Tensor) -> Tensor:
    """`gather(values, index).amax(2)`, likewise."""
    return _GatherMax.apply(values, index)


def relu_on_edges(far: Tensor, near: Tensor, index: Tensor) -> Tensor:
    """`relu(gather(far, index) + near[:, :, None])`, (B, Q, K, C), in one pass each way."""
    return _ReluOnEdges.apply(far, near, index)


def product(rows: Tensor, matrices: Tensor) -> Tensor:
    """`rows @ matrices` for a few rows (B, R, K) and constant matrices (B, K, N)."""
    return _Product.apply(rows, matrices)


def linear(rows: Tensor, weight: Tensor, bias: Tensor, slope: float = 1) -> Tensor:
    """`rows @ weight.T + bias` under a ReLU of this slope; in one pass for constant weights."""
    if weight.requires_grad or bias.requires_grad:
        return portable.linear(rows, weight, bias, slope)
    return _Linear.apply(rows, weight, bias, slope)


def linear_max(inputs: Tensor, weight: Tensor) -> Tensor:
    """`(inputs @ weight.T).amax(-2)` without the product; only the winning rows get gradient."""
    groups = inputs.reshape(-1, *inputs.shape[-2:])
    return _LinearMax.apply(groups, weight).view(*inputs.shape[:-2], -1)


class _Gather(Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, index: Tensor) -> Tensor:
        ctx.index, ctx.size = index.contiguous(), values.shape[1]
        return _backend(values).gather_sum(_raw(values), ctx.index)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:  # type: ignore[override]
        return _backend(grad).scatter_sum(_raw(grad), ctx.index, ctx.size), None


class _GatherMax(Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, index: Tensor) -> Tensor:
        best, ctx.winners = _backend(values).gather_max(_raw(values), index.contiguous())
        ctx.size = values.shape[1]
        return best

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:  # type: ignore[override]
        return _backend(grad).scatter_winners(_raw(grad), ctx.winners, ctx.size), None


class _ReluOnEdges(Function):
    @staticmethod
    def forward(ctx: Any, far: Tensor, near: Tensor, index: Tensor) -> Tensor:
        ctx.index, ctx.size = index.contiguous(), far.shape[1]
        edges = _backend(far).relu_on_edges(_raw(far), _raw(near), ctx.index)
        ctx.save_for_backward(edges)
        return edges

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        edges = _raw(ctx.saved_tensors[0])
        return *_backend(grad).relu_off_edges(_raw(grad), edges, ctx.index, ctx.size), None


class _Product(Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, matrices: Tensor) -> Tensor:
        ctx.matrices = matrices
        return _backend(rows).product(_raw(rows), matrices)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:  # type: ignore[override]
        return _backend(grad).product(_raw(grad), ctx.matrices.mT), None


class _Linear(Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, weight: Tensor, bias: Tensor, slope: float) -> Tensor:
        outputs = _backend(rows).linear(_raw(rows), weight, bias, slope)
        ctx.layer = weight, slope
        ctx.save_for_backward(None if slope == 1 else outputs)
        return outputs

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        (outputs,), grad = ctx.saved_tensors, _raw(grad)
        outputs = grad if outputs is None else _raw(outputs)
        return _backend(grad).linear_inputs(grad, outputs, *ctx.layer), None, None, None


class _LinearMax(Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor) -> Tensor:
        best, ctx.winners = _backend(inputs).linear_max(_raw(inputs), _raw(weight))
        ctx.rows = inputs.shape[1]
        ctx.save_for_backward(inputs if ctx.needs_input_grad[1] else None, weight)
        return best

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor | None]:  # type: ignore[override]
        inputs, weight = ctx.saved_tensors
        backend, grad = _backend(grad), _raw(grad)
        for_inputs = backend.linear_max_inputs(grad, ctx.winners, _raw(weight), ctx.rows)
        if inputs is None:
            return for_inputs, None
        return for_inputs, backend.linear_max_weight(grad, ctx.winners, _raw(inputs))
