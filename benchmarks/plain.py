"""The baseline's operations: plain batched PyTorch, written as a careful practitioner would."""

from contextlib import contextmanager
from unittest import mock

import torch
import torch.nn.functional as F

from gsda import kernels

product = F.linear


def convolution(x, weight, bias=None):
    """`F.linear` as a 1 x 1 convolution, which on a CPU goes to another library than a product."""
    rows = x.reshape(1, -1, 1, x.shape[-1])
    if rows.shape[1] < 512:  # a head, which is no convolution in any public model
        return product(x, weight, bias)
    out = F.conv2d(rows.permute(0, 3, 1, 2), weight[..., None, None], bias)
    return out.permute(0, 2, 3, 1).reshape(*x.shape[:-1], -1)


def _scores(queries, points):
    """Squared distances less a constant in each row, by one product and without a graph."""
    queries, points = queries.detach(), points.detach()
    return torch.baddbmm(points.square().sum(2)[:, None], queries, points.mT, alpha=-2)


def knn(queries, points, k):
    return _scores(queries, points).topk(min(k, points.shape[1]), largest=False).indices


def knn_others(points, k):
    return knn(points, points, k + 1)[..., 1:]


def nearest(queries, points):
    return _scores(queries, points).min(2).indices


@torch.compiler.disable  # hundreds of iterations, which the compiler would unroll
def farthest_points(points, count):
    points, rows = points.detach(), torch.arange(len(points), device=points.device)
    chosen, gap = [torch.zeros_like(rows)], torch.full_like(points[..., 0], torch.inf)
    for _ in range(count - 1):
        gap = gap.minimum((points - points[rows, chosen[-1], None]).square().sum(2))
        chosen.append(gap.argmax(1))
    return torch.stack(chosen, 1)


def ball_query(centres, points, radius, k):
    size = points.shape[1]
    inside = _scores(centres, points) <= radius**2 - centres.detach().square().sum(2, keepdim=True)
    index = torch.arange(size, device=points.device).where(inside, size)
    index = index.topk(k, largest=False).values
    return index.where(index < size, index[..., :1])


def gather(values, index):
    offsets = values.shape[1] * torch.arange(len(index), device=index.device)
    rows = (index.flatten(1) + offsets[:, None]).flatten()
    return values.flatten(0, 1).index_select(0, rows).view(*index.shape, -1)


@contextmanager
def operations(linear, wrap=lambda function: function):
    """Within it, the models and losses use these in place of gsda's kernels."""
    searches = {f.__name__: wrap(f) for f in (knn, knn_others, nearest, ball_query)}
    others = {"farthest_points": farthest_points, "gather": gather, "product": torch.matmul}
    with mock.patch.multiple(kernels, **searches, **others), mock.patch.object(F, "linear", linear):
        yield
