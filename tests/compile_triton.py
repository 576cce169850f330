"""Builds each Triton kernel for sm_90, as its wrapper would launch it, and prints its name."""

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from gsda.kernels import cuda
from gsda.runtime.batches import reduced_precision

TYPES = {torch.float32: "*fp32", torch.float16: "*fp16", torch.int32: "*i32", torch.int64: "*i64"}


def build(kernel, *args, grid, warmup, **keywords):
    constants = {key: value for key, value in keywords.items() if key.isupper()}
    options = {key: value for key, value in keywords.items() if not key.isupper()}
    kinds = [
        TYPES[a.dtype] if torch.is_tensor(a) else {int: "i32", float: "fp32"}[type(a)] for a in args
    ]
    signature = dict(zip(kernel.arg_names, kinds + ["constexpr"] * len(constants), strict=True))
    source = ASTSource(kernel, signature, constants)
    assert triton.compile(source, GPUTarget("cuda", 90, 32), options).asm["cubin"]
    print(kernel.__name__)


if __name__ == "__main__":
    triton.JITFunction.run = build
    points, features, weight = (
        torch.rand(1, 1000, 3),
        torch.rand(1, 1000, 128),
        torch.rand(1024, 128),
    )
    cuda.nearest(points, points)
    cuda.knn(points, points, 9, True)
    cuda.knn(features, features, 20, False)
    cuda.farthest_points(points, 512)
    cuda.ball_query(points, points, 0.04, 32)
    cuda.gather_max(features, torch.zeros(1, 1000, 20, dtype=torch.long))
    with reduced_precision(True):
        best, winners = cuda.linear_max(features, weight)
        cuda.linear_max_inputs(best, winners, weight, 1000)
