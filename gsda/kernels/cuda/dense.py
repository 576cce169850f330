"""Matrix products that take their activation, or its gradient, along.

Where precision may be reduced, values are multiplied in float16, which has TF32's mantissa at
twice its speed, and gradients in bfloat16, which has its range.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from gsda.kernels import portable
from gsda.kernels.cuda.tiles import GRADIENT, block, get, place, put, split_dot
from gsda.runtime.batches import precision_is_reduced

_FEWEST_ROWS = 4096  # cuBLAS spreads a smaller product better
_THIN = {"R": 128, "C": 128, "D": 64, "num_warps": 4, "num_stages": 2}
_DEEP = {"R": 128, "C": 256, "D": 32, "num_warps": 8, "num_stages": 3}
_SQUARE = {"R": 128, "C": 128, "D": 32, "num_warps": 8, "num_stages": 3}


@triton.jit
def _linear(
    inputs: tl.tensor,
    outputs: tl.tensor,
    matrix: tl.tensor,
    bias: tl.tensor,
    out: tl.tensor,
    rows: tl.tensor,
    depth: tl.tensor,
    columns: tl.tensor,
    slope: tl.tensor,
    R: tl.constexpr,
    C: tl.constexpr,
    D: tl.constexpr,
) -> None:
    """Given `outputs`, the activation's gradient comes first; given `bias`, itself comes last."""
    tile, c = place(columns, C)
    r, total = tile * R + tl.arange(0, R), tl.zeros((R, C), tl.float32)
    for start in range(0, depth, D):
        d = start + tl.arange(0, D)
        x, w = get(inputs, r, rows, d, depth), get(matrix, d, depth, c, columns)
        if outputs is not None:
            x = tl.where(get(outputs, r, rows, d, depth) > 0, x, slope * x)
        total = tl.dot(x.to(w.dtype), w, total)
    if bias is not None:
        total += tl.load(bias + c, c < columns)[None, :]
        total = tl.where(total > 0, total, slope * total)
    put(out, r, rows, c, columns, total)


def _product(
    inputs: Tensor, outputs: Tensor | None, matrix: Tensor, bias: Tensor | None, slope: float
) -> Tensor:
    rows, (depth, columns) = len(inputs), matrix.shape
    out, tile = inputs.new_empty(rows, columns), _THIN if depth <= 128 else _DEEP
    tile = tile | {"C": block(columns, tile["C"]), "D": block(depth, tile["D"])}
    _linear[(triton.cdiv(rows, tile["R"]) * triton.cdiv(columns, tile["C"]),)](
        inputs, outputs, matrix.contiguous(), bias, out, rows, depth, columns, float(slope), **tile
    )
    return out


def linear(rows: Tensor, weight: Tensor, bias: Tensor, slope: float) -> Tensor:
    if len(rows) < _FEWEST_ROWS or not precision_is_reduced():
        return portable.linear(rows, weight, bias, slope)
    return _product(rows, None, weight.T.half(), bias.contiguous(), slope)


def linear_inputs(grad: Tensor, outputs: Tensor, weight: Tensor, slope: float) -> Tensor:
    if len(grad) < _FEWEST_ROWS or not precision_is_reduced():
        return portable.linear_inputs(grad, outputs, weight, slope)
    return _product(grad, None if slope == 1 else outputs, weight.to(GRADIENT), None, slope)


@triton.jit
def _square(
    matrices: tl.tensor,
    out: tl.tensor,
    size: tl.tensor,
    R: tl.constexpr,
    C: tl.constexpr,
    D: tl.constexpr,
) -> None:
    start = tl.program_id(2).to(tl.int64) * size * size
    r, c = tl.program_id(0) * R + tl.arange(0, R), tl.program_id(1) * C + tl.arange(0, C)
    if tl.program_id(0) * R < (tl.program_id(1) + 1) * C:
        total = tl.zeros((R, C), tl.float32)
        for first in range(0, size, D):
            d = first + tl.arange(0, D)
            a, b = get(matrices + start, r, size, d, size), get(matrices + start, d, size, c, size)
            # Matrix units round their sums towards zero, so the long sum is kept out of them.
            total += split_dot(1024 * a, 1024 * b, tl.zeros_like(total))
        upper = (r[:, None] <= c[None, :]) & (c < size)[None, :]
        tl.store(out + start + r[:, None] * size + c[None, :], total / 1024**2, upper)
        tl.store(out + start + c[None, :] * size + r[:, None], total / 1024**2, upper)


def square(matrices: Tensor) -> Tensor:
    out, (batch, size, _) = torch.empty_like(matrices), matrices.shape
    grid = triton.cdiv(size, _SQUARE["R"]), triton.cdiv(size, _SQUARE["C"]), batch
    _square[grid](matrices, out, size, **_SQUARE)
    return out
