"""The kernels for a CPU, in Numba."""

from gsda.kernels.cpu.dense import linear, linear_inputs
from gsda.kernels.cpu.nearest import nearest
from gsda.kernels.cpu.neighbours import ball_query, farthest_points, knn
from gsda.kernels.cpu.outer import linear_weight, outer
from gsda.kernels.cpu.pooled import (
    fits,
    layers_max,
    layers_max_inputs,
    linear_max,
    linear_max_inputs,
    linear_max_weight,
)
from gsda.kernels.cpu.pooling import (
    cloud_max,
    gather_sum,
    max_off_edges,
    max_on_edges,
    relu_off_edges,
    relu_on_edges,
    scatter_sum,
)
from gsda.kernels.cpu.thin import product
from gsda.kernels.portable import square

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
]
