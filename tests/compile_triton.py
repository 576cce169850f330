"""Builds each Triton kernel for sm_90, as its wrapper would launch it, and prints its name."""

from unittest import mock

import torch
import triton
from triton.backends.compiler import GPUTarget

from gsda.kernels import cuda
from gsda.runtime.batches import reduced_precision


def build_instead_of_launching(report):
    hopper, run = (
        mock.Mock(get_current_target=lambda: GPUTarget("cuda", 90, 32)),
        triton.JITFunction.run,
    )
    triton.runtime.driver.set_active(hopper)
    triton.JITFunction.run = lambda *args, **more: report(run(*args, **more | {"warmup": True}))


if __name__ == "__main__":
    built = []
    build_instead_of_launching(built.append)
    points, features = torch.rand(1, 1000, 3), torch.rand(1, 1000, 128)
    weight, index = torch.rand(128, 128), torch.zeros(1, 1000, 20, dtype=torch.long)
    cuda.nearest(points, points)
    cuda.knn(points, points, 9, True)
    cuda.farthest_points(points, 512)
    cuda.ball_query(points, points, 0.04, 32)
    cuda.scatter_sum(cuda.gather_sum(features, index), index, 1000)
    edges = cuda.relu_on_edges(features, features, index)
    cuda.relu_off_edges(edges, edges, index, 1000)
    cuda.max_off_edges(features, *cuda.max_on_edges(features, features, index, 0.2), 1000, 0.2)
    cuda.square(weight[None])
    with reduced_precision(True):
        cuda.knn(features, features, 20, False)
        cuda.linear(edges.view(-1, 128), weight, weight[0], 0)
        cuda.summary_inputs(*cuda.summary(features, weight, weight[0], 0.2), weight, 0.2)
        best, winners = cuda.linear_max(features, weight)
        cuda.linear_max_inputs(best, winners, weight, 1000)
        cuda.linear_max_weight(best, winners, features)
        level = features, (features, index), [(weight, weight[0])], weight
        cuda.layers_max_inputs(*cuda.layers_max(*level), *level)
        own = [(weight[None, :3, :3], None), (weight[:, :3], weight[0]), (weight[None], None)]
        chain = points, (None, None), own, weight
        cuda.layers_max_inputs(*cuda.layers_max(*chain), *chain)
        assert "wgmma" not in built[-1].asm["ptx"], "see pooled._BACKWARD_CHAIN"
    print(*(kernel.name for kernel in built if kernel.asm["cubin"]))
