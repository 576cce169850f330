"""The baseline's operations: plain batched PyTorch, written as a careful practitioner would."""

from unittest import mock

import torch

from gsda import kernels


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


def operations(wrap=lambda function: function):
    """A context in which the models and losses use these in place of gsda's kernels."""
    searches = {f.__name__: wrap(f) for f in (knn, knn_others, nearest, ball_query)}
    return mock.patch.multiple(
        kernels, **searches, farthest_points=farthest_points, gather=gather, product=torch.matmul
    )
