"""Builds each Triton kernel for sm_90, as its wrapper would launch it, and prints its name."""

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.runtime.jit import mangle_type

from gsda.kernels import cuda
from gsda.runtime.batches import reduced_precision


def build(kernel, *args, grid, warmup, **keywords):
    given = dict(zip(kernel.arg_names, args, strict=False)) | keywords
    values = {p.name: given.pop(p.name, p.default) for p in kernel.params}
    constants = {key: value for key, value in values.items() if key.isupper() or value is None}
    signature = {k: "constexpr" if k in constants else mangle_type(v) for k, v in values.items()}
    source = ASTSource(kernel, signature, constants)
    assert triton.compile(source, GPUTarget("cuda", 90, 32), given).asm["cubin"]
    print(kernel.__name__)


if __name__ == "__main__":
    triton.JITFunction.run = build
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
        best, winners = cuda.linear_max(features, weight)
        cuda.linear_max_inputs(best, winners, weight, 1000)
        cuda.linear_max_weight(best, winners, features)
        level = features, (features, index), (weight, weight[0]), weight
        cuda.layers_max_inputs(*cuda.layers_max(*level), *level)
