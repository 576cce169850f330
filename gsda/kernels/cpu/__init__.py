"""The kernels for a CPU, in Numba."""

from gsda.kernels.cpu.dense import (
    linear,
    linear_inputs,
    linear_max,
    linear_max_inputs,
    linear_max_weight,
)
from gsda.kernels.cpu.neighbours import ball_query, farthest_points, knn, nearest
from gsda.kernels.cpu.pooling import (
    gather_max,
    gather_sum,
    relu_off_edges,
    relu_on_edges,
    scatter_sum,
    scatter_winners,
)
from gsda.kernels.cpu.thin import product

__all__ = [
    "ball_query",
    "farthest_points",
    "gather_max",
    "gather_sum",
    "knn",
    "linear",
    "linear_inputs",
    "linear_max",
    "linear_max_inputs",
    "linear_max_weight",
    "nearest",
    "product",
    "relu_off_edges",
    "relu_on_edges",
    "scatter_sum",
    "scatter_winners",
]
