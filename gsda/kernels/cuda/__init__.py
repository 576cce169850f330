"""The kernels for CUDA, in Triton."""

from gsda.kernels.cuda.dense import linear, linear_inputs, square
from gsda.kernels.cuda.neighbours import ball_query, farthest_points, knn, nearest
from gsda.kernels.cuda.pooled import (
    fits,
    layers_max,
    layers_max_inputs,
    linear_max,
    linear_max_inputs,
    linear_max_weight,
)
from gsda.kernels.cuda.pooling import (
    gather_sum,
    max_off_edges,
    max_on_edges,
    relu_off_edges,
    relu_on_edges,
    scatter_sum,
)
from gsda.kernels.cuda.summary import summary, summary_inputs
from gsda.kernels.portable import cloud_max, linear_weight, outer, product

__all__ = [
    "ball_query",
    "cloud_max",
    "farthest_points",
    "fits",
    "gather_sum",
    "knn",
    "layers_max",
    "layers_max_inputs",
    "linear",
    "linear_inputs",
    "linear_max",
    "linear_max_inputs",
    "linear_max_weight",
    "linear_weight",
    "max_off_edges",
    "max_on_edges",
    "nearest",
    "outer",
    "product",
    "relu_off_edges",
    "relu_on_edges",
    "scatter_sum",
    "square",
    "summary",
    "summary_inputs",
]
