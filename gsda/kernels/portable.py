"""The kernels in plain PyTorch, for any device and precision."""

import torch
import torch.nn.functional as F
from torch import Tensor

_PAIRS = 2**24  # distances held at once
# A constant weight and bias under a ReLU or, with no bias, a matrix for each cloud.
Hidden = tuple[Tensor, Tensor | None]


def _squared(queries: Tensor, points: Tensor) -> Tensor:
    if points.shape[2] > 3:
        return torch.cdist(queries, points).square()
    x, y, z = ((queries[:, :, None, i] - points[:, None, :, i]).square() for i in range(3))
    return x + y + z


def _chunks(queries: Tensor, points: Tensor) -> tuple[Tensor, ...]:
    return queries.split(max(1, _PAIRS // points[..., 0].numel()), dim=1)


def knn(queries: Tensor, points: Tensor, k: int, skip_self: bool) -> Tensor:
    found, done = [], 0
    for chunk in _chunks(queries, points):
        squared = _squared(chunk, points)
        if skip_self:
            squared.diagonal(done, 1, 2).fill_(torch.inf)
        found.append(squared.argsort(dim=2, stable=True)[..., :k].clone())
        done += chunk.shape[1]
    return torch.cat(found, 1)


def nearest(queries: Tensor, points: Tensor) -> Tensor:
    return torch.cat([_squared(chunk, points).argmin(2) for chunk in _chunks(queries, points)], 1)


def farthest_points(points: Tensor, count: int) -> Tensor:
    chosen = points.new_zeros(len(points), count, dtype=torch.int64)
    gap = torch.full_like(points[..., 0], torch.inf)
    for i in range(1, count):
        last = points.take_along_dim(chosen[:, i - 1, None, None], 1)
        gap = torch.minimum(gap, _squared(last, points)[:, 0])
        chosen[:, i] = gap.argmax(1)
    return chosen


def ball_query(centres: Tensor, points: Tensor, squared_radius: float, k: int) -> Tensor:
    size, found = points.shape[1], []
    for chunk in _chunks(centres, points):
        inside = _squared(chunk, points) <= squared_radius
        index = torch.arange(size, device=points.device).where(inside, size)
        index = F.pad(index, (0, k), value=size).topk(k, largest=False).values
        found.append(index.where(index < size, index[..., :1] % size))
    return torch.cat(found, 1)


def _flat(index: Tensor, size: int) -> Tensor:
    offsets = size * torch.arange(len(index), device=index.device)
    return (index + offsets[:, None, None]).flatten(0, 1)


def gather_sum(values: Tensor, index: Tensor) -> Tensor:
    if index.shape[2] == 1:
        return _rows(values, index[..., 0])
    rows = _flat(index, values.shape[1])
    sums = F.embedding_bag(rows, values.flatten(0, 1), mode="sum")
    return sums.view(*index.shape[:2], -1).detach()


def scatter_sum(grad: Tensor, index: Tensor, size: int) -> Tensor:
    total = grad.new_zeros(len(grad) * size, grad.shape[2])
    for rows in _flat(index, size).unbind(1):
        total.index_add_(0, rows, grad.flatten(0, 1))
    return total.view(len(grad), size, -1)


def _rows(values: Tensor, index: Tensor) -> Tensor:
    clouds = torch.arange(len(index), device=index.device)
    return values[clouds.view(-1, *[1] * (index.ndim - 1)), index]


def relu_on_edges(far: Tensor, near: Tensor, index: Tensor) -> Tensor:
    return _rows(far, index).add_(near[:, :, None]).relu_()


def relu_off_edges(grad: Tensor, edges: Tensor, index: Tensor, size: int) -> tuple[Tensor, Tensor]:
    grad = grad * (edges > 0)
    return scatter_sum(grad.flatten(1, 2), index.flatten(1)[..., None], size), grad.sum(2)


def max_on_edges(far: Tensor, near: Tensor, index: Tensor, slope: float) -> tuple[Tensor, Tensor]:
    best, slot = _rows(far, index).max(2)
    return activated(best + near, slope), index.gather(2, slot)


def max_off_edges(
    grad: Tensor, out: Tensor, winners: Tensor, size: int, slope: float
) -> tuple[Tensor, Tensor]:
    grad = through(grad, out, slope)
    return _scatter_winners(grad, winners, size), grad


def _scatter_winners(grad: Tensor, winners: Tensor, size: int) -> Tensor:
    return grad.new_zeros(len(grad), size, grad.shape[2]).scatter_add_(1, winners.long(), grad)


def cloud_max(values: Tensor) -> tuple[Tensor, Tensor]:
    best, winners = values.max(1)
    return best, winners


def square(matrices: Tensor) -> Tensor:
    return matrices @ matrices


product = torch.matmul


def outer(left: Tensor, right: Tensor) -> tuple[Tensor, Tensor]:
    return left.T @ right, left.sum(0)


def activated(y: Tensor, slope: float) -> Tensor:
    """A ReLU of this slope (1 for none), in place."""
    if slope == 1:
        return y
    return F.leaky_relu(y, slope, True) if slope else F.relu(y, True)


def through(grad: Tensor, outputs: Tensor, slope: float) -> Tensor:
    """The gradient before the activation that gave `outputs`."""
    return grad if slope == 1 else torch.ops.aten.leaky_relu_backward(grad, outputs, slope, True)


def linear(rows: Tensor, weight: Tensor, bias: Tensor, slope: float) -> Tensor:
    return activated(F.linear(rows, weight, bias), slope)


def linear_inputs(grad: Tensor, outputs: Tensor, weight: Tensor, slope: float) -> Tensor:
    return through(grad, outputs, slope) @ weight


def linear_weight(
    grad: Tensor, outputs: Tensor, rows: Tensor, slope: float
) -> tuple[Tensor, Tensor]:
    """The gradients of a layer's weight and bias."""
    return outer(through(grad, outputs, slope), rows)


def fits(*widths: int, ball: int = 0) -> bool:
    """Whether this backend has a `layers_max` of its own for these sizes."""
    return False


def linear_max(inputs: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    return cloud_max(inputs @ weight.T)


def linear_max_inputs(grad: Tensor, winners: Tensor, weight: Tensor, rows: int) -> Tensor:
    return _scatter_winners(grad[:, None], winners[:, None], rows) @ weight


def linear_max_weight(grad: Tensor, winners: Tensor, inputs: Tensor) -> Tensor:
    spread = _scatter_winners(grad[:, None], winners[:, None], inputs.shape[1])
    return spread.flatten(0, 1).T @ inputs.flatten(0, 1)
