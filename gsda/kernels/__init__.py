"""Each hot operation behind one function: Triton on CUDA, Numba on a CPU, else plain PyTorch.

Indices are int64. Equal distances and equal maxima go to the lowest index on every device. Where
precision may be reduced, any of nearly equal maxima may win, and on a GPU any of such distances.
"""

from functools import cache
from importlib.util import find_spec
from types import ModuleType
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd import Function

from gsda.kernels import portable
from gsda.kernels.portable import Hidden
from gsda.runtime.batches import precision_is_reduced


class Edges(NamedTuple):
    """The rows `gather(far, neighbours) + near[:, :, None]`, (B, Q, K, C), not yet formed."""

    far: Tensor
    near: Tensor
    neighbours: Tensor


class Chain(NamedTuple):
    """Rows (B, N, C) and layers that are yet to be applied to them, by `layers_max`."""

    rows: Tensor
    layers: tuple[Hidden, ...] = ()

    def then(self, weight: Tensor, bias: Tensor | None) -> "Chain":
        return Chain(self.rows, (*self.layers, (weight, bias)))

    def __matmul__(self, matrices: Tensor) -> "Chain":
        return self.then(matrices.mT, None)


@cache
def _runs_triton(card: torch.device) -> bool:
    """Cards before Ampere lack bfloat16, and Triton does not support them."""
    return find_spec("triton") is not None and torch.cuda.get_device_capability(card) >= (8, 0)


def _backend(tensor: Tensor) -> ModuleType:
    if tensor.dtype == torch.float32 and tensor.is_cpu:
        from gsda.kernels import cpu

        return cpu
    if tensor.dtype == torch.float32 and tensor.is_cuda and _runs_triton(tensor.device):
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


def scatter_sum(rows: Tensor, index: Tensor, size: int) -> Tensor:
    """The transpose of `gather_sum`, onto `size` rows; no gradient."""
    return _backend(rows).scatter_sum(_raw(rows), _raw(index), size)


def relu_on_edges(edges: Edges) -> Tensor:
    """The edges' rows under a ReLU, in one pass each way."""
    return _ReluOnEdges.apply(*edges)


def max_on_edges(edges: Edges, slope: float) -> Tensor:
    """The maximum (B, Q, C) of each centre's rows under a ReLU of this slope, without the rows."""
    return _MaxOnEdges.apply(*edges, slope)


def max_and_mean(values: Tensor) -> Tensor:
    """Both over each cloud of `values` (B, N, C), side by side; their gradient is written once."""
    return _MaxAndMean.apply(values)


def outer(left: Tensor, right: Tensor) -> tuple[Tensor, Tensor]:
    """`left.T @ right` and the sum of the rows of `left`, in one pass; no gradient."""
    return _backend(left).outer(_raw(left), _raw(right))


def product(rows: Tensor, matrices: Tensor) -> Tensor:
    """`rows @ matrices` for a few rows (B, R, K) and constant matrices (B, K, N)."""
    return _Product.apply(rows, matrices)


def square(matrices: Tensor) -> Tensor:
    """`matrices @ matrices` for symmetric ones (B, N, N) with entries of at most 1; no gradient."""
    return _backend(matrices).square(_raw(matrices))


def linear(rows: Tensor, weight: Tensor, bias: Tensor, slope: float = 1) -> Tensor:
    """`rows @ weight.T + bias` under a ReLU of this slope, in one pass where it can be."""
    if (weight.requires_grad or bias.requires_grad) and not rows.is_cpu:
        return portable.linear(rows, weight, bias, slope)
    return _Linear.apply(rows, weight, bias, slope)


def linear_max(inputs: Tensor, weight: Tensor) -> Tensor:
    """`(inputs @ weight.T).amax(-2)` without the product; only the winning rows get gradient."""
    groups = inputs.reshape(-1, *inputs.shape[-2:])
    return _LinearMax.apply(groups, weight).view(*inputs.shape[:-2], -1)


def linear_max_and_mean(inputs: Tensor, weight: Tensor, bias: Tensor, slope: float) -> Tensor:
    """`max_and_mean` of a constant layer on clouds; a GPU stores only its outputs' signs."""
    if precision_is_reduced() and hasattr(_backend(inputs), "summary"):
        return _Summary.apply(inputs, weight, bias, slope)
    outputs = linear(inputs.flatten(0, 1), weight, bias, slope)
    return max_and_mean(outputs.unflatten(0, inputs.shape[:2]))


def chained(rows: Tensor, widest: int) -> Tensor | Chain:
    """A `Chain` if several layers, none wider than this, can be kept on the chip; else `rows`."""
    if rows.is_cpu and rows.shape[1] < 2 * widest:  # too few to pay for each cloud's own weights
        return rows
    return Chain(rows) if _backend(rows).fits(rows.shape[2], widest) else rows


def layers_max(
    inputs: Tensor | Edges | Chain, hidden: Tensor, bias: Tensor, weight: Tensor
) -> Tensor:
    """`linear_max` after a constant layer with a ReLU, on clouds or on `relu_on_edges`."""
    inputs, before = inputs if isinstance(inputs, Chain) else (inputs, ())
    rows, near, index = inputs if isinstance(inputs, Edges) else (inputs, None, None)
    if _backend(rows).fits(*hidden.shape, ball=0 if index is None else index.shape[2]):
        matrices, biases = zip(*before, (hidden, bias), strict=True)
        best = _LayersMax.apply(biases, index, weight, rows.flatten(0, -3), near, *matrices)
        return best.unflatten(0, rows.shape[:-2] if index is None else index.shape[:2])
    assert not before, "a chain must end at the precision at which it began"
    rows = relu_on_edges(inputs) if isinstance(inputs, Edges) else inputs
    middle = linear(rows.flatten(0, -2), hidden, bias, 0)
    return linear_max(middle.unflatten(0, rows.shape[:-1]), weight)


class _Gather(Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, index: Tensor) -> Tensor:
        ctx.index, ctx.size = index.contiguous(), values.shape[1]
        return _backend(values).gather_sum(_raw(values), ctx.index)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:  # type: ignore[override]
        return scatter_sum(grad, ctx.index, ctx.size), None


class _MaxOnEdges(Function):
    @staticmethod
    def forward(ctx: Any, far: Tensor, near: Tensor, index: Tensor, slope: float) -> Tensor:
        out, winners = _backend(far).max_on_edges(_raw(far), _raw(near), _raw(index), slope)
        ctx.layer = winners, far.shape[1], slope
        ctx.save_for_backward(out)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        out = _raw(ctx.saved_tensors[0])
        return *_backend(grad).max_off_edges(_raw(grad), out, *ctx.layer), None, None


class _MaxAndMean(Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor) -> Tensor:
        best, ctx.winners = _backend(values).cloud_max(_raw(values))
        ctx.size = values.shape[1]
        return torch.cat([best, values.sum(1) / ctx.size], 1)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:  # type: ignore[override]
        of_max, of_mean = grad[:, None].chunk(2, 2)
        spread = (of_mean / ctx.size).repeat(1, ctx.size, 1)
        return spread.scatter_add_(1, ctx.winners[:, None].long(), of_max)


class _Summary(Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor, slope: float) -> Tensor:
        both, *held = _backend(inputs).summary(_raw(inputs), _raw(weight), _raw(bias), slope)
        ctx.layer = *held, _raw(weight), slope
        return both

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        return _backend(grad).summary_inputs(_raw(grad), *ctx.layer), None, None, None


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
        ctx.layer, trained = (weight, slope), any(ctx.needs_input_grad[1:])
        ctx.save_for_backward(None if slope == 1 else outputs, rows if trained else None)
        return outputs

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        (outputs, rows), (weight, slope) = ctx.saved_tensors, ctx.layer
        backend, grad = _backend(grad), _raw(grad)
        outputs = grad if outputs is None else _raw(outputs)
        for_rows = backend.linear_inputs(grad, outputs, weight, slope)
        if rows is None:
            return for_rows, None, None, None
        return for_rows, *backend.linear_weight(grad, outputs, _raw(rows), slope), None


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


class _LayersMax(Function):
    @staticmethod
    def forward(ctx: Any, biases: tuple[Tensor | None, ...], *given: Any) -> Tensor:
        raw: list[Any] = [x if x is None else _raw(x) for x in (*given, *biases)]
        index, weight, rows, near, *matrices = raw[: len(given)]
        ctx.layers = rows, (near, index), [*zip(matrices, raw[len(given) :], strict=True)], weight
        best, ctx.winners = _backend(rows).layers_max(*ctx.layers)
        return best

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        return *[None] * 3, *_backend(grad).layers_max_inputs(_raw(grad), ctx.winners, *ctx.layers)
